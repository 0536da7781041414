"""The rarer operators that make, repeat or rearrange elements."""
