"""Pairs the outputs that are fed back with their inputs, so that the model can keep them as state."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice

import numpy as np

from tflparse import InputError
from tflparse.listing import listed
from tflparse.names import TensorKey, printable, suggestion
from tflrun.engine.calls import entry_points
from tflrun.engine.feeds import open_shape
from tflrun.prepare import Operand
from tflrun.prepare.checks import fits
from tflrun.prepare.graph import Graph
from tflrun.prepare.kernel import Carry
from tflrun.prepare.op import Services

_Ends = dict[str, dict[int, Operand]]  # by name, and then by subgraph
_TRIED = 100  # inputs, since each is held against every output


def find_carried(
    runtime: Services, pairs: bool | Mapping[TensorKey, TensorKey]
) -> tuple[dict[str, Operand], dict[int, Carry]]:
    """An input that stands for each variable, and what each entry point reads and writes."""
    inputs, outputs = (_named_ends(runtime, side) for side in ("inputs", "outputs"))
    if isinstance(pairs, Mapping):
        named = {_name(inputs, x, "input"): _name(outputs, y, "output") for x, y in pairs.items()}
        if len(named) < len(pairs):
            raise InputError(f"an input is carried twice among {', '.join(map(repr, pairs))}")
    elif not (named := {x: x for x in inputs if _comes_back(inputs[x], outputs.get(x, {}))}):
        raise InputError(
            "nothing can be carried, since no output has the name, type and shape of an input: "
            f"name the pairs, from the inputs {_listed(inputs)} and the outputs {_listed(outputs)}"
            + _likely_pairs(inputs, outputs)
        )
    variables = {name: next(iter(inputs[name].values())) for name in named}
    reads: dict[int, list[tuple[int, str]]] = {}
    writes: dict[int, list[tuple[int, str]]] = {}
    for name, first in variables.items():
        for subgraph, x in inputs[name].items():
            _check_alike(name, first, x, open_shape(first) == open_shape(x))
            reads.setdefault(subgraph, []).append((x.index, name))
        for subgraph, x in outputs[named[name]].items():
            _check_alike(name, first, x, True)  # its shape shows once the graph is prepared
            writes.setdefault(subgraph, []).append((x.index, name))
    return variables, {
        at: Carry(tuple(reads.get(at, ())), tuple(writes.get(at, ()))) for at in reads | writes
    }


def check_results(graph: Graph, variables: Mapping[str, Operand]) -> None:
    """What is fed back must have the shape that its input declares."""
    results = {x.index: x for x in graph.outputs if not x.is_dynamic}
    for index, name in graph.key.carry.writes if graph.key.carry else ():
        if x := results.get(index):
            _check_alike(name, variables[name], x, fits(x.shape, open_shape(variables[name])))


def _named_ends(runtime: Services, side: str) -> _Ends:
    """Each has its signature's names for it, or else its own. One that is not unique gives way to an index.

    An output may go to several inputs, but an input is one variable, with one name.
    """
    aliases: dict[tuple[int, int], list[str]] = {}
    for signature in runtime.model.signatures:
        for name, index in getattr(signature, side).items():
            aliases.setdefault((signature.subgraph, index), []).append(name)
    ends: _Ends = {}
    most = 1 if side == "inputs" else None
    for at in entry_points(runtime.model):
        tensors = [runtime.tensor(at, index) for index in getattr(runtime.subgraph(at), side)]
        named = {(y, x.index): x for x in tensors for y in aliases.get((at, x.index), [x.tensor.name])[:most]}
        uses = Counter(name for name, _ in named)
        for (name, _), x in named.items():
            if side == "outputs" or not (x.is_constant or x.is_variable):
                ends.setdefault(name if name and uses[name] == 1 else _label(at, x), {})[at] = x
    return ends


def _label(subgraph: int, x: Operand) -> str:
    return f"#{subgraph}:{x.index}" if subgraph else f"#{x.index}"


def _name(ends: _Ends, key: TensorKey, side: str) -> str:
    if isinstance(key, str) and key in ends:
        return key
    found = {
        name: _label(at, x)
        for name, tensors in ends.items()
        for at, x in tensors.items()
        if key in (x.tensor.name, _label(at, x), (at, x.index)) or (key, at) == (x.index, 0)
    }
    if len(set(found.values())) > 1:
        raise InputError(f"several {side}s are named {key!r}; take one of {', '.join(found.values())}")
    if not found:
        hint = suggestion(str(key), ends) or f"; choose from {_listed(ends)}"
        raise InputError(f"there is no {side} {key!r} to carry{hint}")
    return next(iter(found))


def _listed(ends: _Ends) -> str:
    return listed(map(repr, ends))


def _likely_pairs(inputs: _Ends, outputs: _Ends) -> str:
    """Where one output alone is like an input. It may be a result, though, and no state."""
    alike = {x: [y for y in outputs if _comes_back(inputs[x], outputs[y])] for x in islice(inputs, _TRIED)}
    pairs = [printable(f"{x}={found[0]}") for x, found in alike.items() if len(found) == 1]
    return f". Of these, give those that are state: {listed(pairs)}" if pairs else ""


def _comes_back(inputs: Mapping[int, Operand], outputs: Mapping[int, Operand]) -> bool:
    """An output need not declare its shape."""
    pairs = ((x, y) for x in inputs.values() for y in outputs.values())
    return any(
        x.type == y.type and (x.shape == y.shape or not (y.shape or y.tensor.has_rank)) for x, y in pairs
    )


def _check_alike(name: str, first: Operand, x: Operand, shapes_agree: bool) -> None:
    if x.type != first.type or not shapes_agree:
        raise InputError(f"{name!r} cannot be carried: input {first.describe()} is unlike {x.describe()}")
    a, b = first.quantization, x.quantization
    if a and b and not all(map(np.array_equal, a[:2], b[:2])):
        raise InputError(
            f"{name!r} cannot be carried: {first} and {x} are quantised differently, "
            "so the same integers mean other numbers"
        )
