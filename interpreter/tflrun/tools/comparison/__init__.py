"""Finds the layer where two models, two targets or a device disagree."""
