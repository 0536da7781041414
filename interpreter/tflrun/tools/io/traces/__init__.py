"""Traces on disk. docs/debugging.md describes the formats."""
