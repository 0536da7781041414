"""Convolutions and matrix products. Importing the package registers their lowerings."""

from tflrun.native.kernels.linear import convolution, matrix

__all__ = ["convolution", "matrix"]
