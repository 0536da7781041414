"""The quantisation debugger's probe."""

import numpy as np
import pytest

from tests.support.oracle import assert_matches_litert, random_values, rounds
from tflparse import Builder, ExecutionError
from tflrun import load_model


def verifier(type, zero_point=0, **options):
    b = Builder()
    x = b.input((2, 3), type, scale=0.3, zero_point=zero_point)
    b.output(b.add("CUSTOM:NumericVerify", x, b.input((2, 3)), type="FLOAT32", **options))
    return b.build()


@pytest.mark.parametrize(("type", "zero_point"), [("INT8", -3), ("UINT8", 120), ("INT16", 0)])
def test_numeric_verify_gives_the_error(type, zero_point):
    for rng in rounds(f"verify {type}"):
        ir = verifier(type, zero_point, tolerance=1.0, log_if_failed=False)
        assert_matches_litert(ir, random_values(rng, (2, 3), type), random_values(rng, (2, 3)))


def test_numeric_verify_enforces_its_tolerance_in_steps():
    model, x = (
        load_model(verifier("INT8", tolerance=2.0, log_if_failed=True), backend="numpy"),
        np.zeros((2, 3), np.int8),
    )
    assert model.invoke(x, np.full((2, 3), 0.5, np.float32))[0].max() == -0.5
    with pytest.raises(ExecutionError, match="3 steps from its reference"):
        model.invoke(x, np.full((2, 3), 0.9, np.float32))
