"""Edited copies of a language model's decode step, on which its layers are measured."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tflparse import ir
from tflparse.edit.indices import store
from tflrun.model import Model, load_model
from tflrun.prepare import Array
from tflrun.tools.generation.decoder import Decoder
from tflrun.tools.generation.signatures import ROLES

_NARROW = "INT8", "UINT8", "INT4", "UINT4", "INT2"
_PRODUCTS = "FULLY_CONNECTED", "BATCH_MATMUL"


def _editable(decoder: Decoder) -> tuple[ir.Model, ir.Signature, ir.Subgraph]:
    model = copy.copy(decoder.model.ir)
    signature = copy.deepcopy(decoder.signatures.decode.signature)
    model.signatures, model.subgraphs, model.buffers = [signature], [*model.subgraphs], [*model.buffers]
    graph = model.subgraphs[signature.subgraph] = copy.copy(model.subgraphs[signature.subgraph])
    graph.tensors = list(map(copy.copy, graph.tensors))
    return model, signature, graph


def frozen_step(decoder: Decoder, token: int) -> tuple[Model, list[Array]]:
    """The next step, with its position and masks built in, since exports take those in different ways."""
    model, signature, graph = _editable(decoder)
    inputs = []
    for port, value in zip(
        decoder.model.signatures["decode"].inputs, decoder.next_inputs(token), strict=True
    ):
        if ROLES[port.name] in ("tokens", "embeddings", "per_layer_embeddings") or value.dtype != port.dtype:
            inputs.append(value)
        else:
            store(model, graph.tensors[signature.inputs.pop(port.name)], value.tobytes())
            graph.inputs = tuple(index for index in graph.inputs if index != port.index)
    options: dict[str, Any] = decoder.model.options | {"backend": "numpy"}  # for a few calls
    frozen = load_model(model, **options)
    frozen.state = decoder.model.state
    return frozen, inputs


def with_error_inputs(decoder: Decoder, tensors: Iterable[int]) -> Model:
    """The step, with one more input for each of these tensors, which is added to it."""
    model, _, graph = _editable(decoder)

    def new(like: int, is_real: bool = True) -> int:
        tensor = graph.tensors[like]
        graph.tensors.append(ir.Tensor(shape=tensor.shape) if is_real else replace(tensor, name=""))
        return len(graph.tensors) - 1

    def converted(source: int, result: int) -> ir.Operator:
        is_stepped = ["INT" in graph.tensors[index].type for index in (source, result)]
        name = "DEQUANTIZE" if is_stepped[0] else "QUANTIZE" if is_stepped[1] else "CAST"
        return ir.Operator(name, (source,), (result,))

    errors = {index: new(index) for index in tensors}
    graph.inputs += tuple(errors.values())
    operators, graph.operators = graph.operators, []
    for operator in map(copy.copy, operators):
        types = [graph.tensors[index].type for index in operator.inputs[:2]]
        if operator.name in _PRODUCTS and types[0] == "FLOAT32" and types[1] in _NARROW:
            # Such a layer rounds its input. Any error would flip those roundings, and seem to cost more.
            source, weights, *rest = operator.inputs
            operator.inputs = source, new(weights), *rest
            graph.operators.append(converted(weights, operator.inputs[1]))
        graph.operators.append(operator)
        clean = {index: new(index, is_real=False) for index in operator.outputs if index in errors}
        operator.outputs = tuple(clean.get(index, index) for index in operator.outputs)
        for index, own in clean.items():
            if graph.tensors[index].type == "FLOAT32":
                graph.operators.append(ir.Operator("ADD", (own, errors[index]), (index,)))
            else:
                real, total = new(index), new(index)
                added = ir.Operator("ADD", (real, errors[index]), (total,))
                graph.operators += converted(own, real), added, converted(total, index)
    return load_model(model, **decoder.model.options)
