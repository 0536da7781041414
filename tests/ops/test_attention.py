"""Circle's ROPE and ATTENTION."""

import numpy as np
import pytest

from tests.support.oracle import (
    assert_same,
    random_values,
    rounds,
)
from tests.support.pointwise import assert_circle_operator_equals, run_operator
from tflparse import Builder, ExecutionError
from tflrun import load_model


@pytest.mark.parametrize("mode", ["GPT_NEOX", "GPT_J"])
def test_rope(mode):
    for rng in rounds(mode):
        batch, heads, steps, half = rng.integers(1, 6, 4).tolist()
        x = random_values(rng, [batch, heads, steps, 2 * half])
        sin, cos = random_values(rng, [2, 1, 1, steps, 2 * half])
        # A quarter turn of each pair, as a matrix.
        factors = np.float32([[0, 1], [-1, 0]]), np.eye(half, dtype=np.float32)
        turn = np.kron(*factors[:: 1 if mode == "GPT_NEOX" else -1])

        def builtins(b, x, sin, cos, turn=turn):
            return b.add("ADD", b.add("MUL", x, cos), b.add("MUL", b.add("BATCH_MATMUL", x, turn), sin))

        assert_circle_operator_equals(builtins, "ROPE", x, sin, cos, mode=mode)


@pytest.mark.parametrize(("mode", "turned"), [("GPT_NEOX", [-3, -4, 1, 2]), ("GPT_J", [-2, 1, -4, 3])])
def test_rope_uses_the_angle_of_each_position(mode, turned):
    x = np.float32([[[[1, 2, 3, 4], [1, 2, 3, 4]]]])
    sin = np.float32([[[[0] * 4, [1] * 4]]])
    assert run_operator("ROPE", x, sin, 1 - sin, format="circle", mode=mode).tolist() == [
        [[[1, 2, 3, 4], turned]]
    ]


def test_attention_remembers_earlier_positions():
    """With zero queries and identity projections, each output is the mean of the inputs so far."""
    b = Builder("circle")
    x, position = b.input((1, 1, 4)), b.input((1,), "INT64")
    eye, ones = np.eye(4, dtype=np.float32), np.ones((1, 1, 2), np.float32)
    caches = [b.variable((1, 3, 2, 2)) for _ in range(2)]
    mask = np.zeros((1, 1, 1, 3), np.float32)
    b.output(b.add("ATTENTION", x, 0 * eye, eye, eye, eye, ones, 0 * ones, mask, *caches, position))
    model = load_model(b.build(), backend="numpy")
    tokens = np.arange(12, dtype=np.float32).reshape(3, 1, 1, 4)
    for step, token in enumerate(tokens):
        assert_same(model.invoke(token, np.array([step]))[0], tokens[: step + 1].mean(0), 1e-6)
    with pytest.raises(ExecutionError, match="position 3 is outside"):
        model.invoke(tokens[0], np.array([3]))
