import math

import numpy as np
import pytest

from tflparse import InputError
from tflrun.prepare.operand import Quantization
from tflrun.tools.differences import Difference, measure

HALVES = Quantization(np.float32([0.5]), np.array([1]), 0)
EQUAL = Difference(0, None, 0, math.inf, 1, None)


@pytest.mark.parametrize(
    ("got", "want", "quantization", "expected"),
    [
        ([3.0, 0.0], [3.0, 4.0], None, (4, None, 0.5, 20 * math.log10(5 / 4), 0.6, None)),
        ([3e300, 0.0], [3e300, 4e300], None, (4e300, None, 0.5, 20 * math.log10(5 / 4), 0.6, None)),
        (np.int8([7, 1]), np.int8([7, 9]), HALVES, (4, 8, 0.5, 20 * math.log10(5 / 4), 0.6, 0)),
        (np.int8([127]), [63.1], HALVES, (0.1, 0.2, 0, 20 * math.log10(631), 1, 1)),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], None, EQUAL),
        ([np.nan, 1.0], [1.0, 1.0], None, (math.inf, None, 0.5, -math.inf, 1, None)),
        ([1.0], [0.0], None, (1, None, 1, -math.inf, 0, None)),
        ([], [], None, EQUAL),
        (np.array([b"a"], object), np.array([b"a"], object), None, EQUAL),
    ],
)
def test_figures(got, want, quantization, expected):
    assert tuple(measure(np.asarray(got), np.asarray(want), quantization)) == pytest.approx(tuple(expected))


def test_large_integers_are_told_apart():
    assert measure(np.array([2**62]), np.array([2**62 + 1]))[:3] == (1, 1, 1)


def test_shapes_must_agree():
    with pytest.raises(InputError, match=r"\[2\] cannot be compared with shape \[1\]"):
        measure(np.zeros(2), np.zeros(1))
