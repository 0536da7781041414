"""Cutting a runnable model out of a larger one."""

import copy
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from tflparse.arguments import checked, whole
from tflparse.edit import indices
from tflparse.edit.indices import describe, present
from tflparse.edit.resources import Resource, StateFlow
from tflparse.edit.tensors import lacks_shape, require_shape
from tflparse.errors import InputError
from tflparse.ir import Model, Operator, Subgraph
from tflparse.listing import listed
from tflparse.names import TensorKey, find_signature
from tflparse.references import MEMORY_PLAN, callees, reachable

HANDLE_TYPES = ("RESOURCE", "VARIANT")
# Other entries describe the old inputs and outputs, or hold indices of tensors and operators.
_LASTING_METADATA = ("min_runtime_version", "reduced_precision_support")

Keys = TensorKey | Iterable[TensorKey] | None  # a tuple lists tensors; a (subgraph, index) goes in a list


class Cut(NamedTuple):
    part: Model
    subgraph: int  # the one that it is from
    origins: list[int]  # for each tensor of the part's first subgraph, its index there


@checked
def extract(
    model: Model,
    inputs: Keys = None,
    outputs: Keys = None,
    *,
    subgraph: int = 0,
    signature: str | None = None,
    operators: int | Iterable[int] | None = None,
) -> Model:
    """The part of a model that computes `outputs` from `inputs`, with only the weights and state it needs.

    By default the outputs are the model's own, and the inputs those of the model's that they depend on.
    In their place, `operators` lists the indices of those to keep: the inputs are then what flows into them,
    and the outputs what flows out. A `signature` names the subgraph to cut from.
    """
    if signature is not None:
        named = find_signature(model, signature).subgraph
        if subgraph not in (0, named):
            raise InputError(f"signature {signature!r} is for subgraph {named}, not {subgraph}")
        subgraph = named
    part, subgraph, origins = cut(model, inputs, outputs, subgraph, operators)
    source = model.subgraphs[subgraph]
    fresh = sorted({origins[index] for index in part.subgraphs[0].inputs} - set(source.inputs))
    shapeless = [
        i for i in fresh if lacks_shape(source.tensors[i]) and not len(model.data(source.tensors[i]))
    ]
    if shapeless and operators is None:
        require_shape(source, shapeless[0])
    elif shapeless:
        names = listed([describe(source, index) for index in shapeless])
        warnings.warn(f"no shape is declared for {names}, so runtimes expect a scalar there", stacklevel=3)
    if not part.subgraphs[0].outputs:
        warnings.warn("no value flows out of these operators, so the part has no output", stacklevel=3)
    return part


def cut(
    model: Model, inputs: Keys, outputs: Keys, subgraph: int, operators: int | Iterable[int] | None
) -> Cut:
    """As `extract`, without its checks that the inputs have shapes and that there is an output."""
    is_by_tensor = inputs is not None or outputs is not None
    if is_by_tensor and operators is not None:
        raise InputError("a cut is given by its operators or by its tensors, not by both")
    part = indices.tidy_copy(model)
    starts, ends = (indices.find_tensors(model, subgraph, _each(keys)) for keys in (inputs, outputs))
    subgraph, *others = sorted({number for number, _ in starts + ends}) or [subgraph]
    if others:
        raise InputError(f"the tensors must be in one subgraph, not in {subgraph} and {others[0]}")
    graph, state = indices.find_subgraph(part, subgraph), StateFlow(part)
    if operators is not None:
        fed, resources = _keep_operators(part, graph, state, _chosen(graph, operators))
    else:
        if outputs is not None:
            graph.outputs = tuple(index for _, index in ends)
        given = None if inputs is None else tuple(index for _, index in starts)
        fed, resources = _keep_needed(part, graph, state, given)
    _make_inputs(graph, fed)
    if is_by_tensor or operators is not None:
        _mark_nameless(part, subgraph, and_namesakes=operators is not None)
    origins = _divert_writers(graph, set(fed) - set(model.subgraphs[subgraph].inputs))
    _trim_initializers(part, graph, state, resources)
    _drop_descriptions(part, subgraph)
    indices.drop_unused_subgraphs(part, subgraph)
    kept, *_ = [indices.drop_unused_tensors(part, number) for number in range(len(part.subgraphs))]
    indices.drop_unused_buffers(part)
    return Cut(part, subgraph, [origins[index] for index in kept])


def _each(keys: Keys) -> Iterable[TensorKey]:
    if keys is None:
        return []
    return keys if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


def _keep_needed(
    model: Model, graph: Subgraph, state: StateFlow, given: tuple[int, ...] | None
) -> tuple[tuple[int, ...], set[Resource]]:
    """Keep the operators that the outputs depend on. Gives the inputs, and the resources that are used."""
    if given and len(set(given)) < len(given):
        raise InputError("the same tensor is given twice as an input")
    if not graph.outputs:
        raise InputError("the extracted model needs at least one output")
    fed = graph.inputs if given is None else given
    graph.operators, resources = state.needed_operators(graph, graph.outputs, set(fed), set())
    read = {*graph.outputs, *_read_by(graph.operators)}
    _check_fed(model, graph, read, set(fed))
    return tuple(index for index in fed if given or index in read), resources


def _read_by(operators: Iterable[Operator]) -> list[int]:
    return [index for operator in operators for index in present(operator.inputs)]


def _chosen(graph: Subgraph, operators: int | Iterable[int]) -> set[int]:
    chosen = set()
    for number in operators if isinstance(operators, Iterable) else [operators]:
        if not 0 <= whole("each of operators", number) < len(graph.operators):
            raise InputError(
                f"there is no operator {number}: the subgraph has {len(graph.operators)}, numbered from 0"
            )
        chosen.add(int(number))
    if not chosen:
        raise InputError("the extracted model needs at least one operator")
    return chosen


def _keep_operators(
    model: Model, graph: Subgraph, state: StateFlow, chosen: set[int]
) -> tuple[tuple[int, ...], set[Resource]]:
    """Keep those, and what opens their resources. Gives the inputs, and those resources."""
    kept, resources = state.with_openers(graph, chosen)
    inside = [graph.operators[number] for number in sorted(kept)]
    wanted = {*graph.outputs, *_read_by(op for at, op in enumerate(graph.operators) if at not in kept)}
    read = dict.fromkeys(_read_by(inside))
    made, outputs = set(), []
    for operator in inside:
        results = present(operator.outputs)
        made.update(results)
        is_dead_end = not any(index in wanted or index in read for index in results)
        outputs += [index for index in results if index in wanted or is_dead_end]
    outputs = [index for index in outputs if graph.tensors[index].type not in HANDLE_TYPES]
    computed = {*graph.inputs, *(index for operator in graph.operators for index in operator.outputs)}
    fed = [i for i in read if i not in made and (i in computed or not _supplies_itself(model, graph, i))]
    graph.operators, graph.outputs = inside, _ordered(outputs, graph.outputs)
    return _ordered(fed, graph.inputs), resources


def _ordered(ends: list[int], former: tuple[int, ...]) -> tuple[int, ...]:
    """Those that the model had already come first, in its order."""
    kept = set(ends)
    return tuple(dict.fromkeys([*(index for index in former if index in kept), *ends]))


def _check_fed(model: Model, graph: Subgraph, read: set[int], fed: set[int]) -> None:
    """Refuse a cut that something flows past, naming the tensors that would complete it."""
    made = {index for operator in graph.operators for index in operator.outputs}
    unfed = {index for index in read - made - fed if not _supplies_itself(model, graph, index)}
    if not unfed:
        return
    consumers: defaultdict[int, list[int]] = defaultdict(list)
    for operator in graph.operators:
        for index in present(operator.inputs):
            consumers[index] += present(operator.outputs)
    below_cut = reachable(fed, consumers.__getitem__)
    starved = reachable(unfed, lambda index: set(consumers[index]) - below_cut)
    crossing = {index for index in starved if below_cut.intersection(consumers[index])}
    names = listed([describe(graph, index) for index in sorted(crossing or unfed)])
    raise InputError(
        f"the outputs also depend on {names}, which nothing feeds: add to the inputs, or cut elsewhere"
    )


def _supplies_itself(model: Model, graph: Subgraph, index: int) -> bool:
    tensor = graph.tensors[index]
    is_empty = 0 in tensor.shape and index not in graph.inputs
    return indices.is_stored(model, tensor) or tensor.is_variable or is_empty


def _make_inputs(graph: Subgraph, inputs: tuple[int, ...]) -> None:
    for index in sorted(set(inputs) - set(graph.inputs)):
        tensor = graph.tensors[index]
        if tensor.type in HANDLE_TYPES or tensor.sparsity:
            raise InputError(f"{describe(graph, index)} is a handle or is sparse, so it cannot be an input")
        tensor.buffer = 0
        tensor.extra.pop("external_buffer", None)
    graph.inputs = inputs


def _mark_nameless(model: Model, subgraph: int, and_namesakes: bool) -> None:
    """Indices change, so a tensor that its name does not identify gets the old one there: "@12", "x@1:12"."""
    uses = Counter(tensor.name for graph in model.subgraphs for tensor in graph.tensors)
    graph = model.subgraphs[subgraph]
    for index in {*graph.inputs, *graph.outputs, *(i for op in graph.operators for i in present(op.outputs))}:
        tensor = graph.tensors[index]
        if not tensor.name or (and_namesakes and uses[tensor.name] > 1):
            tensor.name += f"@{subgraph}:{index}" if subgraph else f"@{index}"


def _divert_writers(graph: Subgraph, inputs: set[int]) -> list[int]:
    """An operator that is kept for another of its outputs must write to a copy of one that is an input now.

    Gives each tensor's own index, or its original's.
    """
    origins = list(range(len(graph.tensors)))

    def diverted(index: int) -> int:
        if index not in inputs:
            return index
        origins.append(index)
        graph.tensors.append(replace(copy.deepcopy(graph.tensors[index]), name=""))
        return len(graph.tensors) - 1

    for operator in graph.operators:
        operator.outputs = tuple(map(diverted, operator.outputs))
    return origins


def _trim_initializers(model: Model, graph: Subgraph, state: StateFlow, resources: set[Resource]) -> None:
    for operator in graph.operators:
        for callee in callees(operator) if operator.name == "CALL_ONCE" else ():
            initializer = model.subgraphs[callee]
            initializer.operators, _ = state.needed_operators(
                initializer, initializer.outputs, set(), resources
            )


def _drop_descriptions(model: Model, entry: int) -> None:
    """Keep only the signatures, metadata and appended data that still belong to the part."""
    graph = model.subgraphs[entry]
    signatures, model.signatures = model.signatures, []
    for signature in signatures:
        inputs = {name: index for name, index in signature.inputs.items() if index in graph.inputs}
        outputs = {name: index for name, index in signature.outputs.items() if index in graph.outputs}
        names_all = set(inputs.values()) == set(graph.inputs) and set(outputs.values()) == set(graph.outputs)
        if signature.subgraph == entry and names_all:
            model.signatures.append(replace(signature, inputs=inputs, outputs=outputs))
    is_planned = any(found.name == MEMORY_PLAN for found in model.metadata)
    if is_planned and any(operator.custom_code == "ethos-u" for operator in graph.operators):
        warnings.warn("the part loses Vela's memory plan; cut the original, and compile that", stacklevel=5)
    model.metadata = [found for found in model.metadata if found.name in _LASTING_METADATA]
    model.packed_files = b""
    if all(operator.custom_code != "DISPATCH_OP" for operator in graph.operators):
        model.bytecode, model.bytecode_offset = b"", 0
    model.extra.pop("metadata_buffer", None)
    for each in model.subgraphs:
        for extra in (each.extra, *(operator.extra for operator in each.operators)):
            extra.pop("debug_metadata_index", None)
