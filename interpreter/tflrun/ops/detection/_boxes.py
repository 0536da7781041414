"""Box geometry. Boxes are float32 `[4, count]`: top, left, bottom, right."""

import numpy as np

from tflrun.prepare import Array


def overlaps(a: Array, b: Array) -> Array:
    """Intersection over union of each box in `a` (rows) with each in `b` (columns); 0 without an area."""
    a, b = a[:, :, None], b[:, None, :]
    area_a, area_b = _area(a[2:] - a[:2]), _area(b[2:] - b[:2])
    shared = _area(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return np.where(shared == 0, shared, shared / (area_a + area_b - shared))


def _area(sides: Array) -> Array:
    return sides[0] * sides[1]
