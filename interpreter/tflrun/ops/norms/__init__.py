"""Normalisations and position encoding."""
