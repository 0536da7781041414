"""Single edits to other people's networks. `TFLRUN_VERDICT_SEEDS` sets how often each is made."""

import copy
import os

import numpy as np
import pytest

import tflparse
from tests.support.corpus import case, cases
from tests.support.edits import EDITS, NAMINGS, check_edit, lines, shuffle

SEEDS = int(os.environ.get("TFLRUN_VERDICT_SEEDS", 0))
FEW = ["mlperf_kws_int8", "tflm_mnist_lstm_int8", "tflm_person_detect_vela"]
MANY = [each.name for each in cases("models") if each.expect != "error"]
MOST_OPERATORS = 120  # a larger network gets a quarter of the edits for each seed


@pytest.mark.parametrize("name", MANY if SEEDS else FEW)
def test_each_edit_is_named_and_nothing_else(name):
    model = tflparse.parse(case("models", name).model)
    assert lines(model, shuffle(copy.deepcopy(model), np.random.default_rng(0))) == []
    is_large = sum(len(graph.operators) for graph in model.subgraphs) > MOST_OPERATORS
    edits = list(enumerate(EDITS))
    made = [
        check_edit(model, edit, NAMINGS[(seed + number) % len(NAMINGS)], 100 * seed + number)
        for seed in range(SEEDS or 1)
        for number, edit in (edits[(seed + len(name)) % 4 :: 4] if is_large else edits)
    ]
    assert sum(made) >= len(made) / 3
