"""Circle's GRU."""

import numpy as np
import pytest

from tests.support.oracle import assert_same, random_values, rounds
from tests.support.pointwise import assert_circle_operator_equals
from tflparse import Builder
from tflrun import load_model


def test_gru():
    for rng in rounds("GRU"):
        steps, batch, depth, units = rng.integers(1, 6, 4).tolist()
        shapes = [steps, batch, depth], [3 * units, depth], [3 * units], [3 * units, units], [3 * units]
        arrays = [random_values(rng, shape) / 2 for shape in (*shapes, [batch, units])]

        def builtins(b, x, w, w_bias, u, u_bias, state, steps=steps):
            states = []
            for step in range(steps):
                row = b.add("GATHER", x, b.constant(step))
                given, held = thirds(b, row, w, w_bias), thirds(b, state, u, u_bias)
                keep, reset = (b.add("LOGISTIC", b.add("ADD", given[gate], held[gate])) for gate in (0, 1))
                new = b.add("TANH", b.add("ADD", given[2], b.add("MUL", reset, held[2])))
                states.append(state := b.add("ADD", new, b.add("MUL", keep, b.add("SUB", state, new))))
            return b.add("PACK", *states, values_count=steps)

        assert_circle_operator_equals(builtins, "GRU", *arrays, return_sequences=True)


def thirds(b, x, weights, bias):
    parts = [b.tensor() for _ in range(3)]
    b.operator("SPLIT", [b.constant(1), b.add("FULLY_CONNECTED", x, weights, bias)], parts, num_splits=3)
    return parts


@pytest.mark.parametrize("return_sequences", [False, True])
def test_gru_follows_its_formula_and_keeps_no_state(return_sequences):
    rng = np.random.default_rng(0)
    x, w, bw, u, bu, h = (
        rng.standard_normal(shape, np.float32) for shape in ((4, 1, 3), (6, 3), 6, (6, 2), 6, (1, 2))
    )
    b = Builder("circle")
    b.output(b.add("GRU", b.input(x.shape), w, bw, u, bu, h, return_sequences=return_sequences))
    states = [h]
    for row in x:
        a, r = np.split(row @ w.T + bw, 3, 1), np.split(states[-1] @ u.T + bu, 3, 1)
        keep, reset = (1 / (1 + np.exp(-a[gate] - r[gate])) for gate in (0, 1))
        states.append(keep * states[-1] + (1 - keep) * np.tanh(a[2] + reset * r[2]))
    model = load_model(b.build(), backend="numpy")
    for _ in range(2):
        assert_same(model.invoke(x)[0], np.array(states[1 if return_sequences else -1 :]), 1e-5, 1e-6)
