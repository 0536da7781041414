"""Copying a model, and keeping its indices right while parts of it come and go."""

import copy
import re
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real

from tflparse.errors import InputError, UnsupportedError, ValidationError
from tflparse.ir import Model, Operator, Subgraph, Tensor
from tflparse.names import TensorId, TensorKey, TensorNames
from tflparse.references import TABLE_FIELDS, callee_options, callees, reachable


def tidy_copy(model: Model) -> Model:
    """A copy whose indices can all be followed, and in which buffer 0 alone means "no data"."""
    _check_references(model)
    if any(entry.name == "COMPRESSION_METADATA" for entry in model.metadata):
        raise UnsupportedError("a model compressed for TFLite Micro cannot be edited; edit its original")
    tidy = copy.deepcopy(model)  # which shares the weights
    drop_unused_buffers(tidy)
    return tidy


def store(model: Model, tensor: Tensor, data: bytes) -> None:
    """Give a tensor a buffer of its own, since others may share its old one."""
    tensor.buffer = len(model.buffers)
    model.buffers.append(data)


def is_stored(model: Model, tensor: Tensor) -> bool:
    return bool(len(model.data(tensor)) or tensor.sparsity or "external_buffer" in tensor.extra)


def describe(graph: Subgraph, index: int) -> str:
    return f"#{index} {graph.tensors[index].name!r}"


def find_subgraph(model: Model, subgraph: int) -> Subgraph:
    if not 0 <= subgraph < len(model.subgraphs):
        raise InputError(f"there is no subgraph {subgraph}: the model has {len(model.subgraphs)}")
    return model.subgraphs[subgraph]


def find_tensors(model: Model, subgraph: int, keys: Iterable[TensorKey]) -> list[TensorId]:
    """From subgraph 0, the default, a key may lead anywhere. Any other subgraph must hold them all."""
    names, tensors = TensorNames(model, subgraph), []
    for key in keys:
        find_subgraph(model, subgraph)
        tensor = _resolve(names, key)
        if subgraph not in (0, tensor[0]):
            raise InputError(
                f"tensor {names.label(tensor)} {names.name(tensor)!r} is not in subgraph {subgraph}"
            )
        tensors.append(tensor)
    return tensors


def _resolve(names: TensorNames, key: TensorKey) -> TensorId:
    """In an edit any number is an index, and so is "#12", even if another tensor has that for its name."""
    if isinstance(key, Real) or (isinstance(key, str) and re.fullmatch(r"#[0-9]{1,18}", key)):
        tensor = names.entry, int(key[1:] if isinstance(key, str) else key)
        if tensor in names.by_id:
            return tensor
    return names.resolve(key)


def _check_references(model: Model) -> None:
    for number, graph in enumerate(model.subgraphs):
        operands = [i for operator in graph.operators for i in tensors_of(operator)]
        operands += [i for tensor in graph.tensors for i in _companions(tensor).values()]
        for index in (*graph.inputs, *graph.outputs, *operands):
            if not 0 <= index < len(graph.tensors):
                raise ValidationError(f"subgraph {number} uses tensor {index}, but has {len(graph.tensors)}")
        for operator in graph.operators:
            for callee in callees(operator):
                if not 0 <= callee < len(model.subgraphs):
                    raise ValidationError(f"{operator.label} calls subgraph {callee}, which does not exist")


def present(indices: Iterable[int]) -> list[int]:
    """Without the omitted operands."""
    return [index for index in indices if index != -1]


def tensors_of(operator: Operator) -> list[int]:
    return present((*operator.inputs, *operator.outputs, *operator.intermediates))


def _companions(tensor: Tensor) -> dict[str, int]:
    details = tensor.quantization.details if tensor.quantization else {}
    return {name: details[name] for name in TABLE_FIELDS if details.get(name, -1) != -1}


def drop_unused_tensors(model: Model, subgraph: int) -> list[int]:
    """Gives the index that each remaining tensor had."""
    graph = model.subgraphs[subgraph]
    used = [*graph.inputs, *graph.outputs, *(i for operator in graph.operators for i in tensors_of(operator))]
    kept = reachable(used, lambda index: _companions(graph.tensors[index]).values())
    numbers = {old: new for new, old in enumerate(sorted(kept))}

    def renumber(indices: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(numbers.get(index, -1) for index in indices)

    graph.tensors = [graph.tensors[index] for index in numbers]
    graph.inputs, graph.outputs = renumber(graph.inputs), renumber(graph.outputs)
    for tensor in graph.tensors:
        if tensor.quantization:
            moved = {name: numbers[index] for name, index in _companions(tensor).items()}
            tensor.quantization = replace(tensor.quantization, details=tensor.quantization.details | moved)
    for operator in graph.operators:
        operator.inputs, operator.outputs = renumber(operator.inputs), renumber(operator.outputs)
        operator.intermediates = renumber(operator.intermediates)
    for signature in (each for each in model.signatures if each.subgraph == subgraph):
        signature.inputs = {name: numbers[i] for name, i in signature.inputs.items() if i in numbers}
        signature.outputs = {name: numbers[i] for name, i in signature.outputs.items() if i in numbers}
    return list(numbers)


def drop_unused_subgraphs(model: Model, entry: int) -> None:
    """Keep `entry`, as the first subgraph, and those that it calls."""

    def called_by(number: int) -> Iterable[int]:
        return (callee for operator in model.subgraphs[number].operators for callee in callees(operator))

    order = [entry, *sorted(reachable([entry], called_by) - {entry})]
    numbers = {old: new for new, old in enumerate(order)}
    model.subgraphs = [model.subgraphs[number] for number in order]
    model.signatures = [
        replace(s, subgraph=numbers[s.subgraph]) for s in model.signatures if s.subgraph in numbers
    ]
    for operator in (operator for graph in model.subgraphs for operator in graph.operators):
        for name, value in callee_options(operator).items():
            moved = tuple(numbers[n] for n in value) if isinstance(value, tuple) else numbers[value]
            operator.options[name] = moved


def drop_unused_buffers(model: Model) -> None:
    """Buffer 0 becomes the empty one, as runtimes expect."""
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    listed = model.extra.get("metadata_buffer", ())
    used = {*(tensor.buffer for tensor in tensors), *(entry.buffer for entry in model.metadata), *listed}
    kept = [index for index, data in enumerate(model.buffers) if index in used and len(data)]
    numbers = {old: new for new, old in enumerate(kept, 1)}
    model.buffers = [b"", *(model.buffers[index] for index in kept)]
    model.outside_buffers = ()  # it is no longer the file that was read
    for tensor in tensors:
        tensor.buffer = numbers.get(tensor.buffer, 0)
    for entry in model.metadata:
        entry.buffer = numbers.get(entry.buffer, 0)
    if listed:
        model.extra["metadata_buffer"] = tuple(numbers.get(index, 0) for index in listed)
