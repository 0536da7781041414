"""Odd tensors and absurd numbers give element-wise operators a result or a TflError, and nothing else."""

import contextlib
import dataclasses
import warnings

import numpy as np
import pytest

from tests.support.oracle import assert_same, random_values, rounds
from tests.support.pointwise import RECIPES, random_model
from tflparse import TflError, ir
from tflrun import load_model
from tflrun.prepare.registry import find
from tflrun.targets import TARGETS

ABSURD_SCALES = (0.0, -1.0, 1e-45, 1e-20, 1e-9, 1e9, 1e20, 3e38, np.inf, np.nan)
ABSURD_INTEGERS = (-(2**31), -65536, -1, 0, 300, 65536, 2**31 - 1)


def some_model(rng, name):
    """One of a type that has integer arithmetic, where the operator takes any."""
    types = [type for type in ("INT8", "UINT8", "INT16", "FLOAT32") if type in find(name).types]
    return random_model(rng, name, str(rng.choice(types or find(name).types)))


def invoke(model, inputs, target="reference"):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "target .* is not matched")
        return load_model(model, backend="numpy", target=target).invoke(*inputs)


@pytest.mark.parametrize("name", RECIPES)
def test_absurd_scales_zero_points_and_options(name):
    for rng in rounds(name):
        model, *inputs = some_model(rng, name)
        graph = model.subgraphs[0]
        for quantization in filter(None, (tensor.quantization for tensor in graph.tensors)):
            if rng.random() < 0.4:
                quantization.scale = (float(rng.choice(ABSURD_SCALES)),) * len(quantization.scale)
            if rng.random() < 0.3:
                quantization.zero_point = (int(rng.choice(ABSURD_INTEGERS)),)
        options = graph.operators[0].options
        for key, value in options.items():
            if type(value) in (int, float) and rng.random() < 0.4:
                options[key] = rng.choice(ABSURD_INTEGERS if type(value) is int else ABSURD_SCALES).item()
        with contextlib.suppress(TflError):
            invoke(model, inputs, str(rng.choice(TARGETS)))


@pytest.mark.parametrize("name", RECIPES)
def test_empty_tensors_and_scalars(name):
    for rng in rounds(name):
        model, *inputs = some_model(rng, name)
        shape = [(), (0,), (0, 3), (2, 0), (1, 0, 2, 3), (1, 2, 2, 0)][rng.integers(6)]
        graph = model.subgraphs[0]
        for index in graph.inputs:
            graph.tensors[index].shape = shape
        graph.tensors[graph.outputs[0]].shape = ()
        with contextlib.suppress(TflError):
            invoke(model, [random_values(rng, shape, x.dtype) for x in inputs], str(rng.choice(TARGETS)))


@pytest.mark.parametrize("name", RECIPES)
def test_an_operand_may_be_a_strided_view(name):
    for rng in rounds(name):
        model, *inputs = some_model(rng, name)
        want = list(invoke(model, inputs))
        assert_same(invoke(with_transposed_inputs(model), [x.T for x in inputs]), want, rtol=1e-5, atol=1e-5)


def with_transposed_inputs(model):
    graph, sources = model.subgraphs[0], []
    for index in graph.inputs:
        tensor = graph.tensors[index]
        order = np.arange(len(tensor.shape), dtype=np.int32)[::-1]
        model.buffers.append(order.tobytes())
        sources.append(len(graph.tensors))
        graph.tensors.append(dataclasses.replace(tensor, name="", shape=tensor.shape[::-1]))
        graph.tensors.append(ir.Tensor(type="INT32", shape=order.shape, buffer=len(model.buffers) - 1))
        graph.operators.insert(0, ir.Operator("TRANSPOSE", (sources[-1], sources[-1] + 1), (index,)))
    graph.inputs = tuple(sources)
    return model
