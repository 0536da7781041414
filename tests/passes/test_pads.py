import numpy as np
import pytest

from tests.support.graphs import assert_fuses, assert_unchanged, convolve, prepared
from tflparse import Builder
from tflrun.passes.fusion import fuse_pads

ROWS_AND_COLUMNS = [[0, 0], [2, 0], [1, 3], [0, 0]]


@pytest.mark.parametrize(("name", "shape"), [("CONV_2D", (4, 3, 3, 5)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 5))])
def test_the_window_takes_the_padding(name, shape):
    b = Builder()
    y = convolve(b, b.add("PAD", b.input([1, 6, 7, 5]), ROWS_AND_COLUMNS), shape, name)
    window = assert_fuses(fuse_pads, prepared(b, y), f"PAD+{name}").nodes[0].form.window
    assert (window.before, window.after) == ((3, 2), (1, 4))


@pytest.mark.parametrize(
    ("paddings", "value", "is_output"),
    [
        (ROWS_AND_COLUMNS, 1.0, False),
        (ROWS_AND_COLUMNS, -0.0, False),
        (ROWS_AND_COLUMNS, 0.0, True),
        ([[1, 0], [1, 1], [1, 1], [0, 0]], 0.0, False),
    ],
    ids=["not zero", "minus zero", "needed elsewhere", "pads the batch"],
)
def test_other_pads_stay(paddings, value, is_output):
    b = Builder()
    padded = b.add("PADV2", b.input([1, 6, 7, 5]), paddings, np.float32(value))
    assert_unchanged(fuse_pads, prepared(b, convolve(b, padded, (4, 3, 3, 5)), *[padded] * is_output))
