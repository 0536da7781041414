"""Loads a model, ready to run."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

import tflparse
from tflparse import InputError, Limits, ir
from tflparse.arguments import check_choice, checked
from tflparse.errors import NoSingleModel
from tflparse.limits import DEFAULT_LIMITS, check_limits
from tflparse.names import TensorKey, UnknownSignature
from tflrun.engine.backend import BACKENDS
from tflrun.engine.calls import needed_subgraphs
from tflrun.engine.collector import collection_paused
from tflrun.engine.loading import LoadedRuntime
from tflrun.engine.support import unmatched_operators
from tflrun.entry import EntryPoint
from tflrun.prepare.state import Checkpoint
from tflrun.state import StateSnapshot, restore_state

T = TypeVar("T")
Source = str | os.PathLike[str] | bytes | bytearray | memoryview | ir.Model


class Signatures(dict[str, EntryPoint]):
    def __missing__(self, key: str) -> EntryPoint:
        raise UnknownSignature(f"there is no signature {key!r}; the model has {list(self)}")


class Model(EntryPoint):
    """A loaded model. Its own `invoke` runs subgraph 0; `signatures` has the named entry points."""

    def __init__(
        self, model: ir.Model, options: dict[str, Any], runtime: LoadedRuntime | None = None
    ) -> None:
        self.options = options
        runtime = runtime or LoadedRuntime(model, options)
        main = next((s for s in model.signatures if s.subgraph == 0), ir.Signature())
        super().__init__(runtime, main)
        self.signatures = Signatures({s.key: EntryPoint(runtime, s) for s in model.signatures})

    @property
    def state(self) -> StateSnapshot:
        """A copy of the state. Assign one back to return to it, or assign to its items to set variables."""
        runtime = self.runtime
        with runtime.state.lock, runtime.budget.request(runs=True):
            for subgraph in needed_subgraphs(runtime.model, runtime.declared):
                runtime.create_variables(subgraph)
            for graph in runtime.declared.values():
                runtime.initialize(graph)
            return StateSnapshot(runtime.state, self.names)

    @state.setter
    def state(self, values: Mapping[Any, Any]) -> None:
        with self.runtime.state.lock:
            restore_state(self.state, values)

    def reset(self) -> None:
        """Return to the state of a model just loaded."""
        with self.runtime.state.lock:
            self.runtime.state.clear()

    def close(self) -> None:
        """Free the model's memory and files now, for its signatures too. Dropping it does the same."""
        with self._runtime.state.lock:
            self._runtime.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def entry(self, signature: str | None) -> EntryPoint:
        return self if signature is None else self.signatures[signature]

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.ir, self.options, self.runtime)

    def __copy__(self) -> Model:
        return Model(self.ir, self.options, copy.copy(self.runtime))

    def __setstate__(self, saved: Checkpoint) -> None:
        """For the first release's pickles, which hold no runtime."""
        self.runtime.state.restore(*saved)


@checked
def load_model(
    source: Source,
    *,
    backend: str = "auto",
    threads: int = 1,
    target: str = "reference",
    custom_ops: Mapping[str, Callable[..., Any]] | None = None,
    limits: Limits = DEFAULT_LIMITS,
    format: str | None = None,
    member: str | None = None,
    carry: bool | Mapping[TensorKey, TensorKey] = False,
) -> Model:
    """Read and validate a model, from a path, its bytes or its IR.

    backend:    "numpy", "native" (compiled), or "auto", which compiles for regular shapes.
    threads:    how many may share a large compiled layer. It never changes a result.
    target:     whose integer arithmetic to reproduce: "reference", "xnnpack", "optimized", "optimized_arm64",
                "micro" or "micro_single_rounding".
    custom_ops: operators by name, as functions `f(*arrays, **options)`.
    format:     "tflite" or "circle", for JSON, which does not say.
    member:     which model of a bundle (.litertlm or .task), if it has several.
    carry:      keep what is fed back as state: outputs by the inputs that they go to, or True for namesakes.
    """
    check_choice("backend", backend, BACKENDS)
    if target != "reference":
        from tflrun.targets import TARGETS

        check_choice("target", target, TARGETS)
    if not isinstance(threads, int | np.integer) or threads < 1:
        raise InputError(f"threads must be a whole number from 1, not {threads!r}")
    check_limits(limits)
    options = {
        "backend": backend,
        "threads": int(threads),
        "target": target,
        "custom_ops": dict(custom_ops or {}),
        "limits": limits,
    }
    if not isinstance(carry, Mapping) and carry not in (True, False, None):
        raise InputError(f"carry must be True, or a mapping from inputs to outputs, not {carry!r}")
    if carry:
        options["carry"] = dict(carry) if isinstance(carry, Mapping) else True
    with collection_paused():
        if isinstance(source, ir.Model):
            check_member(source, member)
            # Operators are prepared as shapes arrive, so later edits to a caller's IR must not reach them.
            model = Model(detached(source), options)
        else:
            model = Model(tflparse.parse(source, format=format, limits=limits, member=member), options)
        unmatched = unmatched_operators(model.runtime) if target != "reference" else []
    if unmatched:
        warnings.warn(
            f"target {target!r} is not matched for {', '.join(unmatched)}: "
            "the reference kernels are used there, and may give other integers",
            stacklevel=3,
        )
    return model


def check_member(model: ir.Model, member: str | None) -> None:
    """For a model that has been read already."""
    if member not in (None, model.bundle and model.bundle.chosen):
        raise InputError(f"member {member!r} can be chosen only from a bundle's path or bytes, not a model")


def loaded(source: Model | Source, member: str | None = None) -> Model:
    if not isinstance(source, Model):
        return load_model(source, member=member)
    check_member(source.ir, member)
    return source


def read_pair(
    read: Callable[[Model | Source, str | None], T],
    first: Model | Source,
    second: Model | Source,
    member: str | None,
) -> tuple[T, T]:
    """`member` serves each that needs one, or else the first."""
    if member is None:
        return read(first, None), read(second, None)
    try:
        other = read(second, None)
    except NoSingleModel:
        other = read(second, member)
        with suppress(NoSingleModel):
            return read(first, None), other
    return read(first, member), other


def detached(model: ir.Model) -> ir.Model:
    """A copy that later edits do not reach, with tuples where an earlier one left lists or arrays."""
    twin = copy.copy(model)
    twin.buffers = list(model.buffers)
    twin.signatures = copy.deepcopy(model.signatures)
    twin.subgraphs = list(map(_own_fields, model.subgraphs))
    for subgraph in twin.subgraphs:
        subgraph.tensors = list(map(_own_fields, subgraph.tensors))
        subgraph.operators = list(map(_own_fields, subgraph.operators))
        for tensor in subgraph.tensors:
            tensor.quantization = tensor.quantization and _own_fields(tensor.quantization)
    return twin


def _own_fields(part: T) -> T:
    part = copy.copy(part)
    for name, value in vars(part).items():
        if isinstance(value, dict):
            setattr(part, name, {key: _frozen(item) for key, item in value.items()})
        elif isinstance(value, list | np.ndarray):
            setattr(part, name, _frozen(value if isinstance(value, list) else value.ravel()))
    return part


def _frozen(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(value) if isinstance(value, list) else value
