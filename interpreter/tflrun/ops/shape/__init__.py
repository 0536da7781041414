"""Operators that reshape, cut, join, pad, repeat or rearrange tensors."""
