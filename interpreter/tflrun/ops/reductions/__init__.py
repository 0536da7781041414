"""Operators that combine the elements along axes, or in segments."""
