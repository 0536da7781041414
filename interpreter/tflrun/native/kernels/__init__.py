"""Lowerings from forms to calls, and the generators of the functions called."""
