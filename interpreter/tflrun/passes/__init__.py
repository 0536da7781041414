"""Rewrites of the prepared graph."""
