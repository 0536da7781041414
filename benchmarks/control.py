"""Small models in which branches and loops are much of the work."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import Case

import tflparse
from tests.support.control import assign, branch, loop, read
from tflparse import Builder

ROW, ROUNDS = [1, 128], 100


def _layer(b: Builder, x: int) -> int:
    weights = np.random.default_rng(b.index).normal(0, 0.1, ROW[1:] * 2).astype(np.float32)
    return b.add("TANH", b.add("FULLY_CONNECTED", x, weights, None, shape=ROW), shape=ROW)


def _branch(b: Builder, x: int) -> int:
    is_high = b.add("GREATER", b.add("SUM", x, [0, 1], shape=[]), np.float32(0), type="BOOL", shape=[])
    return branch(b, is_high, [x], [(ROW,)], *[lambda c, x: [_layer(c, x)]] * 2)[0]


def _accumulate(b: Builder, x: int) -> int:
    assign(b, "total", total := b.add("ADD", read(b, "total", ROW), _layer(b, x), shape=ROW))
    return total


def _loop(b: Builder, x: int, step: Any) -> int:
    return loop(
        b,
        [[0], x],
        [([1], "INT32"), (ROW,)],
        lambda c, count, _: [c.add("LESS", count, [ROUNDS], type="BOOL", shape=[1])],
        lambda c, count, x: [c.add("ADD", count, [1], shape=[1]), step(c, x)],
    )[1]


def _loop_with_state(b: Builder, x: int) -> int:
    assign(b, "total", x)
    return _loop(b, x, _accumulate)


RECIPES = {
    "branch": _branch,
    "loop": lambda b, x: _loop(b, x, _layer),
    "loop_with_state": _loop_with_state,
    "branch_in_a_loop": lambda b, x: _loop(b, x, _branch),
}


def control_cases(folder: Path) -> Iterator[Case]:
    """Seeded models, which it writes to the folder."""
    for name, recipe in RECIPES.items():
        b = Builder()
        b.output(recipe(b, b.input(ROW)))
        tflparse.save(b.build(), path := folder / f"{name}.tflite")
        yield Case(name, path, [np.random.default_rng(0).standard_normal(ROW, np.float32)])
