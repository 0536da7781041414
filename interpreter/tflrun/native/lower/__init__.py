"""Lowerings turn forms into kernel calls. Those of `forms/x.py` are in `x/`, each beside its generator."""
