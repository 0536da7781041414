"""Activations that are operators of their own."""
