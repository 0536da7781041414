"""Operators that call subgraphs or keep variables."""
