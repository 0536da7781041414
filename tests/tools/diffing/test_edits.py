"""A single edit is one line, however the models are named and numbered, and the work is linear."""

import copy
import os
import sys

import numpy as np
import pytest

import tflparse
from tests.support import control
from tests.support.corpus import FIXTURES
from tests.support.edits import EDITS, NAMINGS, check_edit, lines, shuffle, with_names
from tests.support.hard_diffs import HARD_DIFFS, chain, wired
from tflrun import diff_models

DIGITS = tflparse.parse(FIXTURES / "digits_int8.tflite")
SIZES = (300, 6000) if os.environ.get("TFLRUN_VERDICT_SEEDS") else (50, 150)


def like_blocks():
    """Residual blocks that nothing but their place tells apart."""
    b = tflparse.Builder()
    x = b.input([1, 4], "INT8", scale=0.5)
    for _ in range(4):
        y = b.add("FULLY_CONNECTED", x, np.eye(4, dtype=np.int8), shape=[1, 4])
        x = b.add("ADD", x, b.add("RELU", y, shape=[1, 4]), shape=[1, 4])
    b.output(x)
    return b.build()


def assorted():
    b = tflparse.Builder()
    x, condition = b.input([control.WIDTH], "INT32"), b.input([], "BOOL")
    control.assign(b, "v", b.add("CUSTOM:Mine", x, factor=2))
    (y,) = control.branch(
        b,
        condition,
        [control.read(b, "v")],
        control.ROWS[:1],
        lambda c, row: [c.add("ABS", row)],
        lambda c, row: [c.add("SQUARE", c.add("ABS", row))],
    )
    b.output(y, b.add("SUM", y, [0], shape=[]))
    b.signature("main", {"x": x}, {"y": y})
    b.metadata("note", b"kept")
    return b.build()


MODELS = DIGITS, like_blocks(), assorted()


@pytest.mark.parametrize("edit", EDITS)
def test_a_single_edit_is_named_and_nothing_else(edit):
    """Each way of naming meets each edit, on the next of the models that has a place for it."""
    made = [
        any(check_edit(MODELS[(seed + turn) % 3], edit, naming, seed + 5 * turn) for turn in range(30))
        for seed, naming in enumerate(NAMINGS[: 1 if edit == "rename" else None])
    ]
    assert all(made)


@pytest.mark.parametrize("naming", NAMINGS)
def test_another_numbering_is_no_change(naming):
    for seed, model in enumerate([*MODELS, HARD_DIFFS["two unrelated random graphs"](60)[0]]):
        rng = np.random.default_rng(seed)
        first, second = copy.deepcopy(model), shuffle(copy.deepcopy(model), rng)
        assert first != second
        with_names(naming, first, second, rng)
        assert lines(first, second, naming) == []


def told(first, second):
    return [(change.action, change.text.split()[2].rstrip(":")) for change in lines(first, second)]


def test_many_edits_among_like_layers_are_a_line_each():
    plain = chain(["RELU"] * 30)
    assert told(plain, chain((["RELU"] * 6 + ["TANH"]) * 5)) == [("added", "TANH")] * 5
    assert told(plain, chain((["RELU"] * 5 + ["TANH"]) * 5)) == [("changed", "RELU")] * 5
    wrapped = chain(["TRANSPOSE", "CONV_2D", "TRANSPOSE", "RELU"] * 4)
    assert told(wrapped, chain(["CONV_2D", "RELU"] * 4)) == [("removed", "TRANSPOSE")] * 8


def test_a_fusion_is_its_operators_and_no_wiring():
    apart = wired([("ABS", [0]), ("LOGISTIC", [1]), ("MUL", [1, 2]), ("NEG", [3])])
    fused = chain(["ABS", "HARD_SWISH", "NEG"])
    assert sorted(told(apart, fused)) == [
        ("added", "HARD_SWISH"),
        ("removed", "LOGISTIC"),
        ("removed", "MUL"),
    ]


def lines_run(first, second):
    """Of Python, in any module."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        assert not diff_models(first, second).same
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize("case", HARD_DIFFS)
def test_the_work_is_linear(case):
    diff_models(*HARD_DIFFS[case](10))  # fills the caches
    small, large = (lines_run(*HARD_DIFFS[case](count)) for count in SIZES)
    assert large / SIZES[1] < 1.12 * small / SIZES[0]
