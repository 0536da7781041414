"""The custom operators of other projects, where they belong to no other family."""
