"""Compiled arithmetic on plain integers and truth values, and changes of type."""

import numpy as np
import pytest

from tests.support.cases import Case, Fed
from tests.support.native import assert_native_matches_numpy
from tests.support.oracle import rounds
from tests.support.pointwise import BYTES, random_model

TYPES = ["FLOAT32", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL"]
BINARY = "ADD SUB MUL MAXIMUM MINIMUM EQUAL NOT_EQUAL LESS GREATER_EQUAL"
EDGES = [np.nan, np.inf, -np.inf, -0.0, -0.9, 127.5, 128, -129, 256, 2**31, -(2**31), 2**63, -(2**63), 3e9]


def anything(rng, type, *shape):
    """Of every magnitude, with the extremes."""
    if type == "BOOL":
        return Fed(rng.random(shape) < 0.5)
    if type == "FLOAT32":
        return Fed(np.resize(np.float32([*EDGES, *rng.normal(0, 100, 9)]), shape))
    limits = np.iinfo(type.lower())
    values = rng.integers(limits.min, limits.max, shape) >> rng.integers(0, limits.bits, shape)
    values.flat[:2] = [limits.min, limits.max][: values.size]
    return Fed(values.astype(type.lower()))


def check(name, *operands, type):
    model, inputs = Case(name, *operands, outputs=[{"type": type}]).build()
    assert_native_matches_numpy(model, *inputs, rtol=0, atol=0)


@pytest.mark.parametrize("type", ["INT32", "INT64"])
@pytest.mark.parametrize("name", BINARY.split())
def test_two_operands(name, type):
    rng = np.random.default_rng(list(name.encode()))
    width, result = rng.integers(1, 70), "BOOL" if name == "LESS" or "EQUAL" in name else type
    check(name, anything(rng, type, 3, width), anything(rng, type, width), type=result)


@pytest.mark.parametrize("type", ["INT8", "INT32", "INT64"])
@pytest.mark.parametrize("name", ["FLOOR_DIV", "FLOOR_MOD"])
@pytest.mark.parametrize("divisor", [1, 48])
def test_division_by_a_constant(name, type, divisor):
    check(name, anything(np.random.default_rng(0), type, 37), np.array(divisor, type.lower()), type=type)


@pytest.mark.parametrize(("name", "count"), [("LOGICAL_AND", 2), ("LOGICAL_OR", 2), ("LOGICAL_NOT", 1)])
def test_logic(name, count):
    rng = np.random.default_rng(0)
    check(name, *(anything(rng, "BOOL", 37) for _ in range(count)), type="BOOL")


@pytest.mark.parametrize("type", TYPES)
def test_select(type):
    rng = np.random.default_rng(0)
    check(
        "SELECT_V2",
        anything(rng, "BOOL", 3, 1),
        anything(rng, type, 3, 21),
        anything(rng, type, 21),
        type=type,
    )


@pytest.mark.parametrize("source", TYPES)
@pytest.mark.parametrize("target", TYPES)
def test_cast(source, target):
    check("CAST", anything(np.random.default_rng(0), source, 37), type=target)


@pytest.mark.parametrize("target", ["INT8", "INT16", "INT32"])
@pytest.mark.parametrize("source", ["INT16", "INT32"])
def test_requantize(source, target):
    for rng in rounds(f"compiled requantize {source} {target}"):
        x = Fed(anything(rng, source, rng.integers(1, 70)).array, scale=2 ** rng.uniform(-12, 4))
        output = {"type": target, "scale": 0.3, "zero_point": 0 if target == "INT16" else -7}
        model, inputs = Case("QUANTIZE", x, outputs=[output]).build()
        assert_native_matches_numpy(model, *inputs)


@pytest.mark.parametrize("type", BYTES)
def test_quantized_prelu(type):
    for rng in rounds(f"compiled PRELU {type}"):
        assert_native_matches_numpy(*random_model(rng, "PRELU", type))


@pytest.mark.parametrize("type", BYTES)
def test_softmax_to_int16(type):
    for rng in rounds(f"compiled softmax {type} to int16"):
        x = Fed(anything(rng, type, 3, rng.integers(1, 70)).array, scale=rng.uniform(0.01, 0.3))
        output = {"type": "INT16", "scale": 2.0**-16, "zero_point": -32768}
        model, inputs = Case("SOFTMAX", x, outputs=[output]).build()
        assert_native_matches_numpy(model, *inputs)
