"""Small models in which branches and loops are much of the work."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import Case

import tflparse
from tflparse import Builder

ROW, ROUNDS = [1, 128], 100


def _layer(b: Builder, x: int) -> int:
    weights = np.random.default_rng(b.index).normal(0, 0.1, ROW[1:] * 2).astype(np.float32)
    return b.add("TANH", b.add("FULLY_CONNECTED", x, weights, None, shape=ROW), shape=ROW)


def _branch(b: Builder, x: int) -> int:
    one, other = b.subgraph(), b.subgraph()
    for branch in (one, other):
        branch.output(_layer(branch, branch.input(ROW)))
    is_high = b.add("GREATER", b.add("SUM", x, [0, 1], shape=[]), np.float32(0), type="BOOL", shape=[])
    indices = {"then_subgraph_index": one.index, "else_subgraph_index": other.index}
    return b.add("IF", is_high, x, like=x, shape=ROW, **indices)


def _accumulate(b: Builder, x: int) -> int:
    total = b.add("ADD", b.add("READ_VARIABLE", _handle(b), like=x, shape=ROW), _layer(b, x), shape=ROW)
    b.operator("ASSIGN_VARIABLE", [_handle(b), total], [])
    return total


def _handle(b: Builder) -> int:
    return b.add("VAR_HANDLE", type="RESOURCE", shape=[], shared_name="total", container="")


def _loop(b: Builder, x: int, step: Any) -> int:
    condition, body = b.subgraph(), b.subgraph()
    condition.output(condition.add("LESS", condition.input([1], "INT32"), [ROUNDS], type="BOOL", shape=[1]))
    condition.input(ROW)
    body.output(body.add("ADD", body.input([1], "INT32"), [1], shape=[1]), step(body, body.input(ROW)))
    outputs = [b.tensor([1], "INT32"), b.tensor(ROW)]
    b.operator(
        "WHILE", [[0], x], outputs, cond_subgraph_index=condition.index, body_subgraph_index=body.index
    )
    return outputs[1]


def _loop_with_state(b: Builder, x: int) -> int:
    b.operator("ASSIGN_VARIABLE", [_handle(b), x], [])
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
