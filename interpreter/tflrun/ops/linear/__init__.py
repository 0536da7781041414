"""Operators that slide windows or multiply matrices."""
