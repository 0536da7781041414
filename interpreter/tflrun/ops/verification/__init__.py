"""Operators that a converter inserts to check its own work."""
