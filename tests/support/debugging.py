"""Models for the tests of traces and comparisons."""

import copy

import numpy as np

import tflparse
from tests.support import corpus
from tests.support.corpus import FIXTURES
from tflrun import load_model

FLOAT, INT8 = (str(FIXTURES / f"digits_{type}.tflite") for type in ("float", "int8"))
DIGIT, DIGIT_INT8 = (str(FIXTURES / name) for name in ("digit.npy", "digit_int8.npy"))
HOSTILE_NAMES = ["../../escape", "*/ int x; /*\n#include <evil>", "<script>alert(1)</script>\x1b[2J\udcff"]


def doubling_loop(endless=False):
    """Doubles `x` three times, or for ever. The body is subgraph 2, and its tensor "doubled" is #4."""
    main = tflparse.Builder()
    condition, body = main.subgraph("condition"), main.subgraph("body")
    count, _ = condition.input([1], "INT32"), condition.input([2])
    condition.output(condition.add("LESS", count, [3], type="BOOL"))
    count, value = body.input([1], "INT32"), body.input([2])
    body.output(body.add("ADD", count, [0 if endless else 1]), body.add("ADD", value, value, name="doubled"))
    x = main.input([2], name="x")
    results = [main.tensor([1], "INT32"), main.tensor([2], name="y")]
    main.operator(
        "WHILE", [[0], x], results, cond_subgraph_index=condition.index, body_subgraph_index=body.index
    )
    main.output(results[1])
    return main.build()


def with_hostile_names():
    builder = tflparse.Builder()
    tensor = builder.input([2], name=HOSTILE_NAMES[0])
    for name in HOSTILE_NAMES[1:]:
        tensor = builder.add("NEG", tensor, name=name)
    builder.output(tensor)
    return builder.build()


def with_scale_times(model, index, factor, channels=slice(None)):
    damaged = copy.deepcopy(model)
    quantization = damaged.subgraphs[0].tensors[index].quantization
    scale = np.float32(quantization.scale)
    scale[channels] *= factor
    quantization.scale = tuple(scale.tolist())
    return damaged


def load(source, **options):
    return load_model(source, backend="numpy", **options)


def mlperf(float_name, int8_name):
    original, twin = (corpus.case("models", f"mlperf_{name}") for name in (float_name, int8_name))
    return load(original.model), tflparse.parse(twin.model), original.runs[0].inputs[0]
