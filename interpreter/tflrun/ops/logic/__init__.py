"""Comparisons, Boolean logic and operations on bits."""
