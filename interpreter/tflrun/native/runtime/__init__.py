"""Runs compiled code: its memory, its table of calls and its threads."""
