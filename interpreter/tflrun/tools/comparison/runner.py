"""Runs the sides of a comparison, on the same real values."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tflparse import InputError
from tflrun.model import Model
from tflrun.prepare import Array
from tflrun.tensors import TensorInfo
from tflrun.tools.differences import nearest_values, real_values
from tflrun.tools.io.inputs.preparation import shaped
from tflrun.tools.io.ports import Ports
from tflrun.tools.io.traces.dumps import Dump
from tflrun.tracing import Trace

Feed = Mapping[int, Any]
_CLIPPED_SHARE = 0.05
_COARSENESS = {
    "FLOAT16": 1,
    "BFLOAT16": 1,
    "INT16": 1,
    "INT8": 2,
    "UINT8": 2,
    "INT4": 3,
    "UINT4": 3,
    "INT2": 4,
}


class Runner:
    """Traces one entry point, always from the same state."""

    def __init__(self, model: Model, signature: str | None) -> None:
        self.model = model
        self.entry = model.entry(signature)
        self.subgraph = self.entry.signature.subgraph

    def trace(self, feed: Feed, **options: Any) -> Trace:
        with self.model.runtime.state.lock:
            state = self.model.state
            try:
                return self.entry.trace(feed, quantize=True, **options)
            finally:
                self.model.state = state

    def feed(self, inputs: Sequence[Any]) -> Feed:
        """Inputs as `invoke` takes them, by tensor index."""
        return {tensor.index: value for tensor, value in self.entry.match(inputs)}

    def feed_from(self, dump: Dump) -> Feed:
        feed = {}
        for port in Ports(self.entry, "input").all:
            if values := dump.get((self.subgraph, port.index)):
                feed[port.index] = shaped(values[0], port) if values[0].ndim == 1 else values[0]
            elif not port.is_optional:
                raise InputError(f"the dump lacks {port}; give the input that the device had")
        return feed


def number_formats(model: Model) -> set[tuple[str, bool]]:
    """The types of a model's weights, and of its other tensors. Sizes and indices do not count."""
    return {
        (tensor.type, len(model.ir.data(tensor)) > 0 and len(tensor.shape) > 1)
        for graph in model.ir.subgraphs
        for tensor in graph.tensors
        if tensor.type not in ("INT32", "INT64", "BOOL")
    }


def is_coarser(model: Model, other: Model) -> bool:
    """Whether `model` is the quantised one of two twins."""

    def coarseness(model: Model) -> float:
        types = [tensor.type for graph in model.ir.subgraphs for tensor in graph.tensors]
        return sum(_COARSENESS.get(type, 0) for type in types) / max(len(types), 1)

    return number_formats(model) != number_formats(other) and coarseness(model) > coarseness(other)


def twin_inputs(one: Runner, other: Runner) -> list[tuple[TensorInfo, TensorInfo]]:
    """By name where the names agree, since converters reorder inputs, and otherwise by position."""
    ours, theirs = one.entry.inputs, other.entry.inputs
    if len(ours) != len(theirs):
        raise InputError(f"one model takes {len(ours)} inputs, and the other {len(theirs)}")
    by_name = {info.name: info for info in theirs}
    if len(by_name) == len(theirs) and by_name.keys() == {info.name for info in ours}:
        theirs = [by_name[info.name] for info in ours]
    return list(zip(ours, theirs, strict=True))


def shared_feeds(given: Feed, twins: list[tuple[TensorInfo, TensorInfo]]) -> tuple[Feed, Feed]:
    """Feeds for both sides, from the first's. Integers are the stored values of the side that takes them."""
    feeds: tuple[dict[int, Array], dict[int, Array]] = {}, {}
    for pair in twins:
        if pair[0].index in given:
            value = np.asarray(given[pair[0].index])
            owner = next((info for info in pair if info.dtype == value.dtype), pair[0])
            for feed, info in zip(feeds, pair, strict=True):
                feed[info.index] = _converted(value, owner, info)
    return feeds


def _converted(value: Array, owner: TensorInfo, receiver: TensorInfo) -> Array:
    is_real = value.dtype.kind == "f"
    is_scaled = receiver.quantization or owner.quantization
    if not is_scaled or value.dtype.kind not in "iuf" or (receiver is owner and not is_real):
        return value
    real = real_values(value, owner.quantization)
    if receiver.quantization is None:
        return real if receiver.dtype.kind == "f" else value
    stored = nearest_values(real, receiver.dtype, receiver.quantization)
    error = abs(real_values(stored, receiver.quantization) - real)
    if real.size and (clipped := np.mean(~(error <= receiver.quantization.scale.max()))) > _CLIPPED_SHARE:
        warnings.warn(
            f"{clipped:.0%} of input {receiver.name!r}, from {real.min():g} to {real.max():g}, "
            "lies outside its quantised range: the models may expect differently scaled inputs",
            stacklevel=4,
        )
    return stored
