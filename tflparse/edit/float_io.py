"""Removing the conversions from and to floats at a quantised model's ends."""

import warnings
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np

from tflparse.arguments import checked
from tflparse.dtypes import integer_range
from tflparse.edit import indices
from tflparse.edit.descriptions import edited_metadata
from tflparse.errors import UnsupportedError
from tflparse.formats.schema import Document
from tflparse.ir import Model, Operator, Subgraph, Tensor
from tflparse.references import MEMORY_PLAN, callees

_IGNORE_VALUES = ("SHAPE", "RANK")
_PIXELS = np.array([0, 255])  # the darkest and the brightest


@checked
def strip_float_io(model: Model) -> Model:
    """The model without the QUANTIZE of each float input and the DEQUANTIZE to each float output.

    Those ends keep their names and places, and become the integers inside. All others stay as they are.
    """
    edited = indices.tidy_copy(model)
    called = {callee for graph in model.subgraphs for op in graph.operators for callee in callees(op)}
    entries = {0, *(signature.subgraph for signature in model.signatures)} - called
    is_changed = False
    for number, graph in enumerate(edited.subgraphs):
        if number in entries and (moved := _strip_inputs(edited, graph) | _strip_outputs(edited, graph)):
            _move_ends(edited, number, moved)
            is_changed = True
    if is_changed:
        _update_metadata(edited, model)
    indices.drop_unused_buffers(edited)
    return edited


def _converts(model: Model, graph: Subgraph, operator: Operator, name: str) -> bool:
    """Whether it is a QUANTIZE or DEQUANTIZE between floats and integers that a caller could exchange."""
    operands = indices.present((*operator.inputs, *operator.outputs))
    if operator.name != name or not len(operator.inputs) == len(operator.outputs) == len(operands) - 1 == 1:
        return False
    real, stored = (graph.tensors[index] for index in operands[:: 1 if name == "QUANTIZE" else -1])
    return (
        real.type in ("FLOAT32", "FLOAT16", "BFLOAT16")
        and stored.type in ("INT8", "UINT8", "INT16")
        and bool(stored.quantization and stored.quantization.scale)
        and not any(x.is_variable or indices.is_stored(model, x) for x in (real, stored))
    )


def _number_format(tensor: Tensor) -> object:
    stated = tensor.quantization
    return stated and (tensor.type, stated.scale, stated.zero_point, stated.quantized_dimension)


def _strip_inputs(model: Model, graph: Subgraph) -> dict[int, int]:
    """An input takes the type that all its readers convert it to. Gives the tensors that it replaces."""
    readers: defaultdict[int, list[Operator]] = defaultdict(list)
    for operator in graph.operators:
        for index in () if operator.name in _IGNORE_VALUES else operator.inputs:
            readers[index].append(operator)
    moved: dict[int, int] = {}
    for index in sorted(set(graph.inputs) - set(graph.outputs)):
        if all(_converts(model, graph, operator, "QUANTIZE") for operator in readers[index]):
            results = [operator.outputs[0] for operator in readers[index]]
            if len({_number_format(graph.tensors[result]) for result in results}) == 1:
                end, inner = graph.tensors[index], graph.tensors[results[0]]
                end.type, end.quantization = inner.type, inner.quantization
                moved |= dict.fromkeys(results, index)
    graph.operators = [op for op in graph.operators if not moved.keys() & set(op.outputs)]
    for operator in graph.operators:
        operator.inputs = tuple(moved.get(index, index) for index in operator.inputs)
    return moved


def _strip_outputs(model: Model, graph: Subgraph) -> dict[int, int]:
    """An output gives way to the integers that it is made from. Gives them, by the output."""
    read = {index for operator in graph.operators for index in operator.inputs}
    named, moved, kept = {*graph.inputs, *graph.outputs}, {}, []
    for operator in graph.operators:
        if _converts(model, graph, operator, "DEQUANTIZE") and operator.outputs[0] in graph.outputs:
            (inner,), (index,) = operator.inputs, operator.outputs
            moved[index] = inner
            if inner not in named:
                named.add(inner)
                end, stored = graph.tensors[index], graph.tensors[inner]
                graph.tensors[inner] = replace(end, type=stored.type, quantization=stored.quantization)
                end.name = stored.name
            if index not in read:
                continue
        kept.append(operator)
    graph.operators = kept
    return moved


def _move_ends(model: Model, subgraph: int, moved: dict[int, int]) -> None:
    graph = model.subgraphs[subgraph]
    graph.outputs = tuple(moved.get(index, index) for index in graph.outputs)
    for signature in model.signatures:
        if signature.subgraph == subgraph:
            signature.outputs = {name: moved.get(index, index) for name, index in signature.outputs.items()}
    indices.drop_unused_tensors(model, subgraph)


def _update_metadata(edited: Model, before: Model) -> None:
    """Normalisation and thresholds are about real values, and stay true. Statistics are of stored ones."""
    if any(entry.name == MEMORY_PLAN for entry in edited.metadata):
        raise UnsupportedError(
            "the model's memory is already planned, as by Vela; strip its original instead"
        )
    # It holds indices of operators. Without it, LiteRT keeps those with side effects in their order.
    edited.metadata = [entry for entry in edited.metadata if entry.name != "model_control_dependencies"]
    with edited_metadata(edited) as document:
        subgraphs = document.get("subgraph_metadata") or ()
        for described, new, old in zip(subgraphs, edited.subgraphs, before.subgraphs, strict=False):
            for side in "input", "output":
                ends = described[f"{side}_tensor_metadata"] or ()
                for end, now, was in zip(
                    ends, getattr(new, f"{side}s"), getattr(old, f"{side}s"), strict=False
                ):
                    if new.tensors[now].type != old.tensors[was].type:
                        _restate(end, new.tensors[now])


def _restate(described: Document, tensor: Tensor) -> None:
    stated = tensor.quantization
    assert stated
    if len(stated.scale) > 1:
        described["stats"] = None
        return

    def stored(real: object) -> np.ndarray:
        steps = np.rint(np.divide(np.array(real, float), stated.scale[0])) + sum(stated.zero_point[:1])
        return np.clip(steps, *integer_range(tensor.type))

    with np.errstate(all="ignore"):
        if stats := described["stats"]:
            described["stats"] = {name: x and stored(x).tolist() for name, x in stats.items()}
        for unit in described["process_units"] or ():
            if tensor.type == "UINT8" and unit["options_type"] == "NormalizationOptions" and unit["options"]:
                pairs = product(unit["options"]["mean"] or [0], unit["options"]["std"] or [1])
                if any(
                    abs(stored(np.divide(_PIXELS - mean, std)) - _PIXELS).max() > 1 for mean, std in pairs
                ):
                    warnings.warn(
                        f"input {tensor.name!r} is now uint8, which apps feed pixels as they are, but its "
                        "scale does not normalise them as the metadata says; give a picture's mean and std",
                        stacklevel=2,
                    )
