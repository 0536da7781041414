"""Operators that move or resample elements."""
