"""Files that hold a model, or belong to one: zip archives, packages and external weights."""
