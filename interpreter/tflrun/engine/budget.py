"""Holds a loaded model, and each call of it, to the limits on work and memory."""

from __future__ import annotations

import gc
import time
import weakref
from _thread import _local  # threading.local, without the time that importing threading takes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from tflparse import LimitError, Limits, ir
from tflparse.limits import enforce

if TYPE_CHECKING:
    from tflrun.engine.plan import Observer

_SMALL_MODEL_BYTES = 4096  # `Limits.work` is for a model of this size; larger ones get more, in proportion
_SMALL_INPUT = 1 << 20  # and as much again for this many input elements beyond those that the model declares
_MEMORY_PER_BYTE = 64  # on top of `Limits.total_bytes`, for expanded weights
_OPERATOR_BYTES = 100  # what an operator and its output take in a file
_DEEPEST = 64  # whatever the limit says, so that Python's own stack holds

# Steps are estimates, which a model can be built to beat, so the clock is read as well.
_SECONDS_PER_STEP = 7e-9
_SPARE_SECONDS = 1.0
_STEPS_PER_READING = 1 << 17


class Call(_local):
    """This thread's call in progress."""

    work = 0
    allowed_work = 0  # until a request has been entered
    next_reading = 0  # of the clock, in steps of work
    deadline: float | None = None  # in the thread's CPU time. A short call never starts the clock
    bytes = 0  # of the subgraphs that are running
    depth = 0
    observer: Observer | None = None
    is_repeat = False  # of an earlier call, whose backend it must keep

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


class Budget:
    def __init__(self, model: ir.Model, limits: Limits) -> None:
        self.limits = limits
        self.call = Call()
        size = _size_of(model)
        self._allowed_work = limits.work * max(size, _SMALL_MODEL_BYTES) // _SMALL_MODEL_BYTES
        self._allowed_bytes = limits.total_bytes + _MEMORY_PER_BYTE * size
        self._kept: dict[int, weakref.ref[Any]] = {}
        self._kept_bytes = 0

    def spend(self, work: int = 0, bytes: int = 0) -> None:
        call = self.call
        if work and call.allowed_work:
            call.work += work
            if call.work > call.next_reading:
                enforce("work", call.work, call.allowed_work, "steps of work in one call")
                self.read_clock()
                call.next_reading = min(call.work + _STEPS_PER_READING, call.allowed_work)
        if bytes and bytes + call.bytes + self._kept_bytes > self._allowed_bytes:
            if bytes + call.bytes <= self._allowed_bytes:
                self.forget_plans()
                gc.collect()
            needed = bytes + call.bytes + self._kept_bytes
            enforce("total_bytes", needed, self._allowed_bytes, "bytes of tensors alive at once")

    def read_clock(self, start: bool = True) -> None:
        call = self.call
        if call.deadline is None:
            if start and call.allowed_work:
                call.deadline = time.thread_time() + _seconds(call)
        elif time.thread_time() > call.deadline:
            raise LimitError(
                f"one call is over the {_seconds(call):.1f} s of CPU time that its limit of "
                f"{call.allowed_work:,} steps of work stands for (Limits.work)"
            )

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For the user's own code, which may take as long as it likes."""
        started = time.thread_time()
        yield
        if self.call.deadline is not None:
            self.call.deadline += time.thread_time() - started

    def keep(self, owner: object, bytes: int) -> None:
        while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
            owner = owner.base
        key = id(owner)

        def release(_: object) -> None:
            del self._kept[key]
            self._kept_bytes -= bytes

        if key not in self._kept:
            self.spend(bytes=bytes)
            self._kept[key] = weakref.ref(owner, release)
            self._kept_bytes += bytes

    def forget_plans(self) -> None:
        """Let go of the memory that is kept only to save time."""

    def nested(self) -> Call:
        """The context for preparing or running a subgraph."""
        allowed = min(self.limits.subgraph_depth, _DEEPEST)
        enforce("subgraph_depth", self.call.depth, allowed, "depth of subgraph calls")
        return self.call

    @contextmanager
    def entered(self, observer: Observer | None = None, runs: bool = False, added: int = 0) -> Iterator[None]:
        """The context of a request from outside, with IEEE arithmetic and no warnings.

        Unless it is part of another it has a fresh budget: a quarter if it only prepares, and more if it
        `runs` on `added` elements beyond the declared inputs.
        """
        call = self.call
        outer = call.allowed_work, call.observer
        if not call.allowed_work:
            allowed = self._allowed_work + self.limits.work * added // _SMALL_INPUT
            call.allowed_work = max(allowed if runs else allowed // 4, 1)
            call.work, call.next_reading, call.deadline = 0, min(_STEPS_PER_READING, call.allowed_work), None
        call.observer = observer
        try:
            with np.errstate(all="ignore"):
                yield
        except MemoryError:
            raise LimitError("the process ran out of memory") from None
        finally:
            call.allowed_work, call.observer = outer


def _seconds(call: Call) -> float:
    return _SPARE_SECONDS + _SECONDS_PER_STEP * call.allowed_work


def _size_of(model: ir.Model) -> int:
    """The bytes of its file, or of the file that it would make. What a file shares counts only once."""
    if model.source_bytes:
        return max(model.source_bytes, sum(len(data) for data in model.buffers if isinstance(data, bytes)))
    operators = sum(len(subgraph.operators) for subgraph in model.subgraphs)
    return sum(map(len, model.buffers)) + _OPERATOR_BYTES * operators
