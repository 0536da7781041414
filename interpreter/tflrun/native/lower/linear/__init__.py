"""Convolutions, matrix products and pooling."""
