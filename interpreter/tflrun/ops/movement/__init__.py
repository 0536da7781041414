"""Operators that move or resample elements, and that most networks use."""
