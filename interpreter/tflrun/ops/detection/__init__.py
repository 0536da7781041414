"""Choosing among overlapping boxes."""
