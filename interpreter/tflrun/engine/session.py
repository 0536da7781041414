"""A loaded model's subgraphs, state and limits: the runtime that its operators see."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tflparse import LimitError, Limits, ValidationError, ir
from tflparse.limits import DEFAULT_LIMITS, enforce
from tflrun.engine.backend import Backend
from tflrun.engine.plan import Observer
from tflrun.engine.routine import Routine
from tflrun.prepare import registry
from tflrun.prepare.state import State

_BYTES_PER_WORK_LIMIT = 4096  # `Limits.work` is for a model of this size; larger ones get more, in proportion
_MEMORY_PER_BYTE = 16  # and this much memory on top of `Limits.total_bytes`, for expanded weights


class Call(threading.local):
    """This thread's call in progress."""

    work = 0
    depth = 0
    observer: Observer | None = None
    is_repeat = False  # of an earlier call, whose backend it must keep

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


class Session:
    def __init__(
        self,
        model: ir.Model,
        backend: str = "numpy",
        threads: int = 1,
        target: str = "reference",
        custom_ops: Mapping[str, Callable[..., Any]] | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self.model = model
        self.format = model.format
        self.target = target
        self.limits = limits
        self.state = State()
        self.call = Call()
        self.backend = Backend(backend, threads, self.state, limits)
        self._routines: dict[int, Routine] = {}
        self._custom: dict[str, registry.Definition] = {}
        if custom_ops:
            from tflrun.engine.custom import custom_definitions

            self._custom = custom_definitions(custom_ops)
        # A model made in memory has no file; an operator takes at least this much of one.
        operators = sum(len(subgraph.operators) for subgraph in model.subgraphs)
        size = max(
            model.source_bytes,
            sum(map(len, {id(data): data for data in model.buffers}.values())) + 4 * operators,
        )
        self._allowed_work = limits.work * max(size, _BYTES_PER_WORK_LIMIT) // _BYTES_PER_WORK_LIMIT
        self._allowed_bytes = limits.total_bytes + _MEMORY_PER_BYTE * size

    def definition(self, name: str) -> registry.Definition | None:
        return self._custom.get(name) or registry.find(name)

    def subgraph(self, index: int) -> Routine:
        if index not in self._routines:
            if not 0 <= index < len(self.model.subgraphs):
                raise ValidationError(
                    f"there is no subgraph {index}: the model has {len(self.model.subgraphs)}"
                )
            self._routines.setdefault(index, Routine(self, index))
        return self._routines[index]

    def spend(self, work: int = 0, bytes: int = 0) -> None:
        self.call.work += work
        if self.call.work > self._allowed_work:
            enforce("work", self.call.work, self._allowed_work, "steps of work in one call")
        if bytes > self._allowed_bytes:
            enforce("total_bytes", bytes, self._allowed_bytes, "bytes of tensors alive at once")

    def nested(self) -> Call:
        """The context for preparing or running a subgraph."""
        enforce("subgraph_depth", self.call.depth, self.limits.subgraph_depth, "depth of subgraph calls")
        return self.call

    @contextmanager
    def entered(self, observer: Observer | None = None) -> Iterator[None]:
        """The context of one request from outside: a fresh budget, and IEEE arithmetic without warnings."""
        call = self.call
        outer = call.work, call.observer
        call.work, call.observer = 0, observer
        try:
            with np.errstate(all="ignore"):
                yield
        except MemoryError:
            raise LimitError("the process ran out of memory") from None
        finally:
            call.work, call.observer = outer
