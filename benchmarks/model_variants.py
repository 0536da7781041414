"""Small changes to a model of one operator: those that converters and editors make, rightly or wrongly."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tflparse import ir
from tflparse.edit.indices import store
from tflparse.values import encode_constant, read_constant

Variant = tuple[str, ir.Model]
_QUANTIZED = ("INT8", "UINT8", "INT16")
_TYPES = (*_QUANTIZED, "FLOAT16", "BFLOAT16", "FLOAT64", "INT32", "INT64", "UINT16", "UINT32", "BOOL")


def variants(model: ir.Model) -> Iterator[Variant]:
    graph = model.subgraphs[0]
    operator = graph.operators[0]
    for index in dict.fromkeys(index for index in operator.inputs[:4] + operator.outputs[:1] if index >= 0):
        tensor = graph.tensors[index]
        if tensor.quantization and tensor.quantization.scale and "INT" in tensor.type:
            for name, quantization in _requantized(tensor.quantization):
                changed = copy.deepcopy(model)
                changed.subgraphs[0].tensors[index].quantization = quantization
                yield f"#{index} {name}", changed
        if model.data(tensor) and not tensor.sparsity and tensor.type in ("FLOAT32", "INT8"):
            changed = copy.deepcopy(model)
            changed.subgraphs[0].tensors[index].buffer = 0
            changed.subgraphs[0].inputs += (index,)
            yield f"#{index} as an input", changed
    if len({graph.tensors[index].shape for index in graph.outputs + graph.inputs[:1]}) == 1:
        for rank in 5, 6, 7, 9:
            changed = copy.deepcopy(model)
            for index in {*graph.outputs, *graph.inputs[:1]}:
                tensor = changed.subgraphs[0].tensors[index]
                tensor.shape, tensor.shape_signature = (1,) * (rank - len(tensor.shape)) + tensor.shape, None
            yield f"rank {rank}", changed
    if len(operator.inputs) == 3 and operator.name.endswith(("CONV_2D", "FULLY_CONNECTED")):
        for name, ending in ("no bias", ()), ("an omitted bias", (-1,)):
            changed = copy.deepcopy(model)
            changed.subgraphs[0].operators[0].inputs = operator.inputs[:2] + ending
            yield name, changed
    if "fused_activation_function" in operator.options:
        for activation in "RELU6", "TANH":
            changed = copy.deepcopy(model)
            changed.subgraphs[0].operators[0].options["fused_activation_function"] = activation
            yield activation, changed
    if graph.inputs and graph.tensors[graph.inputs[0]].type == "FLOAT32":
        yield from ((type, _retyped(model, type)) for type in _TYPES)


def _requantized(stored: ir.Quantization) -> Iterator[tuple[str, ir.Quantization | None]]:
    yield "unquantised", None
    for factor in 1.00001, 1.05, 1e-3, 1e3:
        yield f"scale x {factor}", replace(stored, scale=tuple(scale * factor for scale in stored.scale))
    moved = tuple(point + (3 if point <= 0 else -3) for point in stored.zero_point)
    yield "another zero point", replace(stored, zero_point=moved)
    if len(stored.scale) > 1:
        yield "a dead channel", replace(stored, scale=(0.0, *stored.scale[1:]))
        yield "one zero point", replace(stored, zero_point=stored.zero_point[:1])
        yield "one scale", ir.Quantization(stored.scale[:1], stored.zero_point[:1])


def _retyped(model: ir.Model, type: str) -> ir.Model:
    """With every float32 tensor of another type; narrow integers are quantised."""
    changed = copy.deepcopy(model)
    for tensor in changed.subgraphs[0].tensors:
        if tensor.type == "FLOAT32" and not tensor.sparsity:
            if changed.data(tensor):
                store(changed, tensor, encode_constant(np.ones_like(read_constant(changed, tensor)), type))
            tensor.type = type
            tensor.quantization = ir.Quantization((0.125,), (0,)) if type in _QUANTIZED else None
    return changed
