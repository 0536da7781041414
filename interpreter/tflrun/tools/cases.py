"""Cuts a part out of a model together with data to test it on: what flows into it in a call, and out."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tflparse import InputError, UnsupportedError, ir
from tflparse.arguments import checked
from tflparse.edit.extraction import HANDLE_TYPES, Keys, cut
from tflparse.edit.resources import StateFlow
from tflparse.limits import DEFAULT_LIMITS
from tflparse.names import TensorId, UnknownTensor, find_signature
from tflrun.entry import EntryPoint
from tflrun.model import Model, Source, detached, load_model
from tflrun.prepare import Array, Shape
from tflrun.tools.io.npy import storable
from tflrun.tools.io.ports import Port, Ports
from tflrun.tools.keywords import check_load_options
from tflrun.tools.running.outputs import array_keys
from tflrun.tools.survey.survey import read_model
from tflrun.tracing import Record


class Case(NamedTuple):
    """The arrays are in the part's order, under the keys and in the types that a .npz file takes."""

    model: ir.Model
    inputs: dict[str, Array]
    outputs: dict[str, Array]


@checked
def extract_case(
    source: Model | Source,
    *values: Any,
    inputs: Keys = None,
    outputs: Keys = None,
    operators: int | Iterable[int] | None = None,
    subgraph: int = 0,
    signature: str | None = None,
    quantize: bool = False,
    **options: Any,
) -> Case:
    """The part that `tflparse.edit.extract` gives, with its inputs and expected outputs.

    The whole model, or its `signature`, is called on `values` as by `invoke`, from its initial state. The
    part declares the shapes of that call. A `subgraph` that it calls gives the values of its first run.
    In place of the values, a function may make them from the entry point. Other keywords are `load_model`'s.
    """
    check_load_options(options, extract_case)
    options = (source.options if isinstance(source, Model) else {}) | options
    format, member = options.pop("format", None), options.pop("member", None)
    model = read_model(source, format, options.get("limits", DEFAULT_LIMITS), member)
    called = None if signature is None else find_signature(model, signature)
    part, subgraph, origins = cut(
        model, inputs, outputs, subgraph or (called.subgraph if called else 0), operators
    )
    if called is None and subgraph:
        called = next((each for each in model.signatures if each.subgraph == subgraph), None)
    graph = part.subgraphs[0]
    _require_testable(graph)
    written = (index for operator in graph.operators for index in operator.outputs if index >= 0)
    wanted = {index: (subgraph, origins[index]) for index in (*graph.inputs, *graph.outputs, *written)}
    entry = _entry_point(model, called, list(wanted.values()), options)
    if len(values) == 1 and callable(values[0]):
        values = (values[0](entry),)
    first: dict[TensorId, Record] = {}
    for record in entry.trace(*values, quantize=quantize, match=list(wanted.values())).records:
        first.setdefault(record.tensor, record)
    if not first:
        raise InputError(f"subgraph {subgraph} does not run in this call; choose another signature or input")
    seen = {index: first[tensor].value for index, tensor in wanted.items() if tensor in first}
    for index, value in seen.items():
        _declare(graph.tensors[index], value.shape)

    running = load_model(part, **{name: x for name, x in options.items() if name != "carry"})
    takes, gives = Ports(running, "input"), Ports(running, "output")
    seen = {port.index: port.tensor.value for port in takes.all if port.tensor.is_constant} | seen
    if missing := [port for port in takes.required if port.index not in seen]:
        raise InputError(f"the call gives no value to the part's {takes.listing(missing)}")
    fed = {port.index: storable(seen[port.index]) for port in takes.all if port.index in seen}
    results = {port.index: storable(x) for port, x in zip(gives.all, running.invoke(fed), strict=True)}
    _warn_of_differences(gives, results, seen)
    return Case(part, _by_key(takes, gives, fed), _by_key(gives, takes, results))


def _require_testable(graph: ir.Subgraph) -> None:
    if not graph.outputs:
        raise InputError("no value flows out of these operators, so there is none to expect; add a later one")
    for tensor in (graph.tensors[index] for index in (*graph.inputs, *graph.outputs)):
        if tensor.type in HANDLE_TYPES:
            raise InputError(f"{tensor.name!r} is a handle, which no file holds; cut the subgraph's caller")


def _entry_point(
    model: ir.Model, signature: ir.Signature | None, wanted: list[TensorId], options: dict[str, Any]
) -> EntryPoint:
    """Of a model with operators that tflrun lacks, only those that lead to the wanted tensors must run."""
    key, subgraph = (signature.key, signature.subgraph) if signature else (None, 0)
    if wanted[0][0] != subgraph:
        return load_model(model, **options).entry(key)
    with suppress(UnsupportedError):
        whole = load_model(model, **options)
        if subgraph not in whole.runtime.refusals:
            return whole.entry(key)
    start = detached(model)
    graph, indices = start.subgraphs[subgraph], [index for _, index in wanted]
    graph.operators, _ = StateFlow(start).needed_operators(graph, indices, set(), set())
    graph.outputs = ()
    start.signatures = [replace(each, outputs={}) for each in start.signatures if each.subgraph == subgraph]
    return load_model(start, **options).entry(key)


def _declare(tensor: ir.Tensor, shape: Shape) -> None:
    """Dynamic sizes stay so."""
    if tensor.shape != shape:
        stated = tensor.shape_signature or tensor.shape
        sizes = tuple(-1 if old < 0 else new for old, new in zip(stated, shape, strict=False))
        tensor.shape = shape
        tensor.shape_signature = sizes if -1 in sizes and len(stated) == len(shape) else None
    tensor.has_rank |= not shape


def _warn_of_differences(ports: Ports, results: Mapping[int, Array], seen: Mapping[int, Array]) -> None:
    def differs(got: Array, want: Array) -> bool:
        # A cut changes what is fused, and so last bits.
        if got.dtype.kind in "fc" and got.shape == want.shape:
            size = abs(want[np.isfinite(want)]).max(initial=0)
            return not np.allclose(got, want, rtol=0, atol=1e-3 * size, equal_nan=True)
        return not np.array_equal(got, want)

    known = [port for port in ports.all if port.index in seen and not port.is_optional]
    if others := [port for port in known if differs(results[port.index], storable(seen[port.index]))]:
        warnings.warn(
            f"the part's {ports.listing(others)} is not what the whole model gives there, as where "
            "operators outside it change its state; the test data has the part's own values",
            stacklevel=4,
        )


def _by_key(side: Ports, opposite: Ports, arrays: Mapping[int, Array]) -> dict[str, Array]:
    """One archive serves both sides, so a key must not name another tensor on either."""

    def is_clear(key: str, port: Port) -> bool:
        named = set()
        for ports in side, opposite:
            with suppress(UnknownTensor):
                named.add((ports.side, ports.find(key).index))
        return (port.side, port.index) in named and all(index == port.index for _, index in named)

    keyed, twin_names = {}, {port.index: port.name for port in opposite.all}
    for port, name in zip(side.all, array_keys(side.all), strict=True):
        # A tensor may be named like another's index, but not like every spelling of it.
        spellings = (f"#{port.index:0{digits}}" for digits in range(1, 19))
        names = [name] * (twin_names.get(port.index, name) == name)  # what is on both sides needs one key
        if port.index in arrays:
            keyed[next(key for key in (*names, *spellings) if is_clear(key, port))] = arrays[port.index]
    return keyed
