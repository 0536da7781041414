"""Cuts a part out of a model together with data to test it on: what flows into it in a call, and out."""

import copy
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tflparse import InputError, ir
from tflparse.arguments import checked
from tflparse.edit.extraction import Keys, cut
from tflparse.names import TensorId, UnknownTensor
from tflrun.model import Model, Source, load_model, loaded
from tflrun.prepare import Array, Shape
from tflrun.tools.io.npy import storable
from tflrun.tools.io.ports import Port, Ports
from tflrun.tools.running.outputs import array_keys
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
) -> Case:
    """The part that `tflparse.edit.extract` gives, with its inputs and expected outputs.

    The whole model, or its `signature`, is called on `values` as by `invoke`, from its initial state. The
    part declares the shapes of that call. A `subgraph` that it calls gives the values of its first run.
    """
    whole = loaded(source)
    if whole is source:
        whole = copy.copy(whole)
        whole.reset()
    entry = whole.entry(signature)
    part, subgraph, origins = cut(whole.ir, inputs, outputs, subgraph or entry.signature.subgraph, operators)
    graph = part.subgraphs[0]
    written = (index for operator in graph.operators for index in operator.outputs if index >= 0)
    wanted = {index: (subgraph, origins[index]) for index in (*graph.inputs, *graph.outputs, *written)}
    first: dict[TensorId, Record] = {}
    for record in entry.trace(*values, quantize=quantize, match=list(wanted.values())).records:
        first.setdefault(record.tensor, record)
    if not first:
        raise InputError(f"subgraph {subgraph} does not run in this call; choose another signature or input")
    seen = {index: first[tensor].value for index, tensor in wanted.items() if tensor in first}
    for index, value in seen.items():
        _declare(graph.tensors[index], value.shape)

    running = load_model(part, **{name: x for name, x in whole.options.items() if name != "carry"})
    takes, gives = Ports(running, "input"), Ports(running, "output")
    seen = {port.index: port.tensor.value for port in takes.all if port.tensor.is_constant} | seen
    if missing := [port for port in takes.required if port.index not in seen]:
        raise InputError(f"the call gives no value to the part's {takes.listing(missing)}")
    fed = {port.index: storable(seen[port.index]) for port in takes.all if port.index in seen}
    results = {port.index: storable(x) for port, x in zip(gives.all, running.invoke(fed), strict=True)}
    _warn_of_differences(gives, results, seen)
    return Case(part, _by_key(takes, gives, fed), _by_key(gives, takes, results))


def _declare(tensor: ir.Tensor, shape: Shape) -> None:
    """Dynamic sizes stay so."""
    if tensor.shape != shape:
        stated = tensor.shape_signature or tensor.shape
        sizes = tuple(-1 if old < 0 else new for old, new in zip(stated, shape, strict=False))
        tensor.shape, tensor.shape_signature = (
            shape,
            sizes if -1 in sizes and len(stated) == len(shape) else None,
        )
    tensor.has_rank |= not shape


def _warn_of_differences(ports: Ports, results: Mapping[int, Array], seen: Mapping[int, Array]) -> None:
    def differs(got: Array, want: Array) -> bool:
        if (
            got.dtype.kind in "fc" and got.shape == want.shape
        ):  # a cut changes what is fused, and so last bits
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
