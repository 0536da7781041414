"""Seeded random operators give LiteRT's numbers, call after call."""

import numpy as np
import pytest

import tflrun
from tests.support.cases import Case, Fed, floats, ints, random_shape
from tests.support.oracle import assert_calls_match_litert, assert_same, random_values, rounds
from tflparse import ValidationError

FLOAT = [{"type": "FLOAT32"}]


def seeds(rng):
    seed, seed2 = rng.integers(-(2**63), 2**63, 2).tolist()
    return {"seed": seed, "seed2": seed2}


@pytest.mark.parametrize(("name", "tolerance"), [("RANDOM_UNIFORM", 0), ("RANDOM_STANDARD_NORMAL", 1e-6)])
def test_floats_match_litert(name, tolerance):
    for rng in rounds(name):
        model, _ = Case(name, random_shape(rng), outputs=FLOAT, **seeds(rng)).build()
        assert_calls_match_litert(model, [()] * 3, tolerance, tolerance)


@pytest.mark.parametrize("type", ["INT32", "INT64"])
def test_multinomial_matches_litert(type):
    for rng in rounds(f"MULTINOMIAL {type}"):
        logits = random_values(rng, random_shape(rng, 2, 2))
        logits[rng.random(logits.shape) < 0.2] = rng.choice([-np.inf, np.inf, np.nan])
        case = Case("MULTINOMIAL", Fed(logits), rng.integers(1, 12), outputs=[{"type": type}], **seeds(rng))
        model, inputs = case.build()
        assert_calls_match_litert(model, [inputs] * 3)


@pytest.mark.parametrize("type", ["UINT32", "INT32", "UINT64", "INT64"])
@pytest.mark.parametrize(("algorithm", "words"), [("DEFAULT", 2), ("PHILOX", 3), ("THREEFRY", 2)])
def test_bit_generator_matches_litert(algorithm, words, type):
    for rng in rounds(f"{algorithm} {type}"):
        outputs = [{"shape": [words]}, {"type": type, "shape": random_shape(rng)}]
        state = Fed(random_values(rng, [words], "UINT64"))
        Case(
            "STABLEHLO_RNG_BIT_GENERATOR", state, outputs=outputs, algorithm=algorithm
        ).assert_matches_litert()


def test_reset_restarts_the_stream():
    model = tflrun.load_model(Case("RANDOM_UNIFORM", [8], outputs=FLOAT, seed=1).build()[0], backend="numpy")
    first, second = model.invoke()[0], model.invoke()[0]
    model.reset()
    assert_same(model.invoke()[0], first)
    assert (first != second).all()


def test_without_a_seed_each_model_differs():
    case = Case("RANDOM_UNIFORM", [8], outputs=FLOAT)
    assert case.values() != case.values()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("RANDOM_UNIFORM", [-1], outputs=FLOAT), "negative size"),
        (Case("MULTINOMIAL", Fed(floats([[1]])), -1, outputs=[{"type": "INT32"}]), "cannot draw -1"),
        (
            Case("STABLEHLO_RNG_BIT_GENERATOR", Fed(ints([1], np.uint64)), outputs=[{}, {}]),
            r"must have shape \[2\]",
        ),
    ],
)
def test_refused_at_load(case, message):
    with pytest.raises(ValidationError, match=message):
        tflrun.load_model(case.build()[0], backend="numpy")
