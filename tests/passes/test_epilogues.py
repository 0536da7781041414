import numpy as np
import pytest

from tests.support.graphs import assert_fuses, assert_unchanged, convolve, prepared
from tflparse import Builder
from tflrun.passes.fusion import fuse_epilogues
from tflrun.passes.widening import expand_widened


def test_a_layer_takes_a_padded_residual_and_a_clamp():
    b = Builder()
    x = b.input([1, 5, 6, 3])
    y = convolve(b, x, (8, 3, 3, 3))
    shortcut = b.add("PAD", b.add("TANH", x), [[0, 0], [0, 0], [0, 0], [0, 5]])
    graph = prepared(b, b.add("RELU6", b.add("RELU", b.add("ADD", shortcut, y))))
    assert_fuses(fuse_epilogues, graph, "TANH", "CONV_2D+PAD+ADD+RELU", "RELU6")


def test_only_one_of_two_layers_takes_their_sum():
    b = Builder()
    x, weights = b.input([3, 4]), np.arange(16, dtype=np.float32).reshape(4, 4)
    first, second = (b.add("FULLY_CONNECTED", x, w, None) for w in (weights, -weights.T))
    graph = prepared(b, b.add("ADD", first, second))
    assert_fuses(fuse_epilogues, graph, "FULLY_CONNECTED", "FULLY_CONNECTED+ADD")


@pytest.mark.parametrize("case", ["broadcasts", "widens", "doubles", "needed elsewhere"])
def test_other_sums_stay(case):
    b = Builder()
    y = convolve(b, x := b.input([1, 5, 6, 3]), (3, 1, 1, 3))
    others = {"broadcasts": b.input([3]), "widens": b.input([1, 5, 6, 3], "FLOAT16"), "doubles": y}
    graph = prepared(b, b.add("ADD", y, others.get(case, x)), *[y] * (case == "needed elsewhere"))
    assert_unchanged(fuse_epilogues, expand_widened(graph))
