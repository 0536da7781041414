"""Damaged models give a result or a `TflError`. fuzz/models.py does this at length; its findings are here."""

import random
from collections import Counter

import numpy as np
import pytest

from tests.support.corpus import FIXTURES, corpus_dir
from tests.support.model_target import TIGHT_LIMITS, Seeds, exercise
from tests.support.oracle import LiteRT
from tflparse import Builder, ValidationError
from tflrun import load_model

on_both_backends = pytest.mark.parametrize("backend", ["numpy", "native"])


@pytest.mark.parametrize("suite", ["fixtures", "ops", "litert"])
def test_mutated_models(suite):
    seeds = Seeds(FIXTURES if suite == "fixtures" else corpus_dir() / suite)
    outcomes = Counter(
        exercise(seeds.mutant(random.Random(case)), TIGHT_LIMITS, native=case % 20 == 0)
        for case in range(400)
    )
    assert outcomes["ran"] > 40 and outcomes["refused"] > 40


@on_both_backends
@pytest.mark.parametrize("is_folded", [False, True])
def test_an_input_that_an_operator_overwrites_with_another_shape(is_folded, backend):
    b = Builder()
    x, overwritten = b.input([2]), b.input([3, 3])
    b.operator("NEG", [[1.0, 2.0] if is_folded else x], [overwritten])
    b.output(b.add("ADD", overwritten, overwritten))
    model = load_model(b.build(), backend=backend)
    for _ in range(2):
        assert model.invoke([1.0, 2.0], np.zeros([3, 3]))[0].tolist() == [-2, -4]


@pytest.mark.parametrize("type", ["INT8", "UINT8"])
def test_an_optimised_product_with_a_constant_scalar(type):
    b = Builder()
    b.output(b.add("MUL", b.input([20], type, scale=1.0), b.constant([6], type, scale=0.5)))
    assert load_model(b.build(), target="optimized").invoke(range(20))[0].tolist() == list(range(0, 60, 3))


def test_a_variable_that_is_an_input_needs_a_sound_shape_of_its_own():
    b = Builder()
    b.output(b.input([-2]))
    model = b.build()
    model.subgraphs[0].tensors[0].is_variable = True
    with pytest.raises(ValidationError, match="negative size"):
        load_model(model).invoke([1.0])


@on_both_backends
@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "CONV_2D"])
def test_a_saturated_bias_wraps_the_accumulator_as_in_litert(name, backend):
    b, options = Builder(), {"stride_h": 1, "stride_w": 1} if name == "CONV_2D" else {}
    x = b.input([2, 1, 1, 1], "INT8", scale=1.0)
    weights = b.constant(np.ones([2, 1, 1, 1] if options else [2, 1], np.int8), scale=1.0)
    b.output(b.add(name, x, weights, b.constant([2**31 - 1, -(2**31)], scale=1.0), scale=2.0**25, **options))
    values = np.int8([5, -5]).reshape(2, 1, 1, 1)
    (got,) = load_model(b.build(), backend=backend).invoke(values)
    assert got.ravel().tolist() == [-64, -64, 64, 64]
    np.testing.assert_array_equal(got, LiteRT(b.build()).invoke(values)[0])
