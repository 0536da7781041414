"""Convolutions over three spatial axes."""
