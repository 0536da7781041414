"""Integer arithmetic as the reference kernels and the other targets do it."""

from typing import Any

import numpy as np


def least(array: np.ndarray[Any, Any]) -> Any:
    """`array.min().item()`, several times faster on the short vectors that every layer has."""
    return array.item(array.argmin())


def greatest(array: np.ndarray[Any, Any]) -> Any:
    return array.item(array.argmax())
