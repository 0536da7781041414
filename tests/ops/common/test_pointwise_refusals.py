"""Invalid models and inputs of element-wise operators and reductions get errors that name the cause."""

import numpy as np
import pytest

from tests.support.pointwise import one_operator
from tflparse import ExecutionError, ValidationError
from tflrun import load_model

FLOATS, INTS, BYTES = (np.ones((2, 3), dtype) for dtype in (np.float32, np.int32, np.int8))
IMAGE = np.ones((1, 2, 2, 3), np.float32)
SCALED = {"inputs": [{"scale": 0.5}] * 2}
CIRCLE = {"format": "circle"}

INVALID = {
    "do not broadcast": ("ADD", [FLOATS, FLOATS.T], {}),
    "must be FLOAT32 like": ("MUL", [FLOATS, INTS], {}),
    "TANH does not apply to INT32": ("ADD", [INTS, INTS], {"fused_activation_function": "TANH"}),
    "TANH has no quantised form": ("SUB", [BYTES, BYTES], {**SCALED, "fused_activation_function": "TANH"}),
    "positive and finite": ("MUL", [BYTES, BYTES], {"inputs": [{"scale": 0.0}] * 2}),
    "no quantisation scale": ("TANH", [BYTES], {}),
    "digits cut short": ("LOGISTIC", [BYTES], {**SCALED, "output": {"scale": 0.003906}}),
    "zero point -128": ("SOFTMAX", [BYTES], {**SCALED, "output": {"scale": 1 / 256}, "beta": 1.0}),
    "beta is -1": ("SOFTMAX", [BYTES], {**SCALED, "beta": -1.0}),
    "rank 1 or more": ("LOG_SOFTMAX", [np.zeros((), np.float32)], {}),
    "scale 1/128": ("L2_NORMALIZATION", [BYTES], SCALED),
    "axis 2 is out of range": ("MEAN", [FLOATS, [2]], {}),
    "axis 1 is empty": ("ARG_MAX", [FLOATS[:, :0], 1], {"output": {"type": "INT32"}, "output_type": "INT32"}),
    "must hold one value": ("CUMSUM", [FLOATS, [0, 1]], {}),
    "must be BOOL": ("LESS", [FLOATS, FLOATS], {}),
    "must have shape": ("ADD_N", [FLOATS, FLOATS[0]], {}),
    "4 scales for 2 channels": (
        "DEQUANTIZE",
        [BYTES],
        {"inputs": [{"scale": [1] * 4}], "output": {"type": "FLOAT32"}},
    ),
    "last size must be 4": ("BITCAST", [BYTES], {"output": {"type": "INT32"}}),
    "to 99 bits": ("FAKE_QUANT", [FLOATS], {"num_bits": 99, "max": 1.0}),
    "range from 1.0 to 0.0": ("FAKE_QUANT", [FLOATS], {"num_bits": 8, "min": 1.0}),
    "radius -1": ("LOCAL_RESPONSE_NORMALIZATION", [IMAGE], {"radius": -1}),
    "2 values for 3 channels": ("INSTANCE_NORM", [IMAGE, [1.0, 1.0], [0.0]], CIRCLE),
    "must be even": ("ROPE", [IMAGE, IMAGE, IMAGE], CIRCLE),
}
FAILING = {
    "DIV": ("division by zero", [INTS, 0 * INTS], {}),
    "FLOOR_MOD": ("division by zero", [INTS, 0 * INTS], {}),
    "POW": ("negative power -1", [INTS, -INTS], {}),
    "RSQRT": ("negative number", [-BYTES], SCALED),
    "SQRT": ("negative number", [-BYTES], SCALED),
}


@pytest.mark.parametrize("message", INVALID)
def test_an_invalid_model_does_not_load(message):
    name, operands, keywords = INVALID[message]
    model, *_ = one_operator(name, *operands, **keywords)
    with pytest.raises(ValidationError, match=message):
        load_model(model, backend="numpy")


@pytest.mark.parametrize("name", FAILING)
def test_an_input_without_an_integer_result_fails_the_run(name):
    message, operands, keywords = FAILING[name]
    model, *inputs = one_operator(name, *operands, **keywords)
    with pytest.raises(ExecutionError, match=message):
        load_model(model, backend="numpy").invoke(*inputs)
