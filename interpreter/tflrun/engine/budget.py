"""Holds a loaded model, and each call of it, to the limits on work and memory."""

import time
import weakref
from _thread import _local  # threading.local, without the time that importing threading takes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from tflparse import LimitError, Limits, ir
from tflparse.limits import enforce, exceeded
from tflrun.engine.observers import Observer
from tflrun.prepare import Array

T = TypeVar("T")
_OUT_OF_MEMORY = "the process ran out of memory"
_SMALL_MODEL_BYTES = 4096  # `Limits.work` is for a model of this size; larger ones get more, in proportion
_SMALL_INPUT = 1 << 20  # and as much again for this many input elements beyond those that the model declares
# Those that it declares count a quarter, up to a 4K frame: the file can ask for them, as with random inputs.
_DECLARED_SHARE, _MOST_DECLARED = 4, 1 << 25
_MEMORY_PER_BYTE = 64  # on top of `Limits.total_bytes`, for expanded weights
_OPERATOR_BYTES = 100  # what an operator and its output take in a file
_LARGE_BYTES = 1 << 14  # smaller arrays are not worth counting
_DEEPEST = 64  # whatever the limit says, so that Python's own stack holds

# Steps are estimates, which a model can be built to beat, so the clock is read as well.
_SECONDS_PER_STEP = 7e-9
_SPARE_SECONDS = 1.0
_STEPS_PER_READING = 1 << 17


class Budget(_local):
    """What the calling thread's request may still spend.

    Each thread has its own attributes, made from the same arguments: so `held`, the owners of the memory
    that outlasts a request, and `held_bytes`, their one total, are shared.
    """

    observer: Observer | None = None
    running_bytes = 0  # of the graphs that are running
    _depth = 0
    _work = 0
    _allowed_work = 0  # until a request has been entered
    _next_reading = 0  # of the clock, in steps of work
    _deadline: float | None = None  # in the thread's CPU time. A short call never starts the clock

    def __init__(
        self,
        limits: Limits,
        size: int,
        make_room: Callable[[], Callable[[], None] | None],
        held: dict[int, weakref.ref[Any]],
        held_bytes: list[int],
    ) -> None:
        """`make_room` is a weak method that lets go of the memory which is kept only to save time."""
        self.limits = limits
        self.work_for_a_call = limits.work * max(size, _SMALL_MODEL_BYTES) // _SMALL_MODEL_BYTES
        self._allowed_bytes = limits.total_bytes + _MEMORY_PER_BYTE * size
        self._allowed_depth = min(limits.subgraph_depth, _DEEPEST)
        self._make_room, self._held, self._held_bytes = make_room, held, held_bytes

    def spend(self, work: int = 0, bytes: int = 0) -> None:
        if work and self._allowed_work:
            self._work += work
            if self._work > self._next_reading:
                enforce("work", self._work, self._allowed_work, "steps of work in one call")
                self.read_clock()
                self._next_reading = min(self._work + _STEPS_PER_READING, self._allowed_work)
        if bytes and (needed := bytes + self.running_bytes) + self._held_bytes[0] > self._allowed_bytes:
            if needed <= self._allowed_bytes and (make_room := self._make_room()):
                make_room()
            needed += self._held_bytes[0]
            enforce("total_bytes", needed, self._allowed_bytes, "bytes of tensors alive at once")

    def hold(self, owner: object, bytes: int) -> None:
        """Claim memory for as long as `owner` lives, once."""
        while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
            owner = owner.base
        key, held, total = id(owner), self._held, self._held_bytes

        def release(_: object) -> None:
            del held[key]
            total[0] -= bytes

        if key not in held:
            self.spend(bytes=bytes)
            if held.setdefault(key, claim := weakref.ref(owner, release)) is claim:  # or another thread's
                total[0] += bytes

    def keep(self, results: Sequence[object], operands: Sequence[Array | None]) -> None:
        """Hold the large arrays among the results, except those that are views of the operands."""
        for result in results:
            if not isinstance(result, np.ndarray) or result.nbytes < _LARGE_BYTES:
                continue
            if not any(x is not None and np.may_share_memory(result, x) for x in operands):
                self.hold(result, result.nbytes)

    def read_clock(self, start: bool = True) -> None:
        seconds = _SPARE_SECONDS + _SECONDS_PER_STEP * self._allowed_work
        if self._deadline is None:
            if start and self._allowed_work:
                self._deadline = time.thread_time() + seconds
        elif self._allowed_work and time.thread_time() > self._deadline:
            limit = f"its limit of {self._allowed_work:,} steps of work"
            raise exceeded(
                "work", f"one call is over the {seconds:.1f} s of CPU time that {limit} stands for"
            )

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For the user's own code, which may take as long as it likes, and for what is bounded otherwise."""
        started = time.thread_time()
        try:
            yield
        finally:
            if self._deadline is not None:
                self._deadline += time.thread_time() - started

    def allows_depth(self, below: int) -> bool:
        """For a subgraph that is entered from here, and whose own calls nest this deep."""
        return self._depth + below <= self._allowed_depth

    def __enter__(self) -> None:
        """The context for preparing or running a subgraph."""
        if self._depth > (allowed := self._allowed_depth):
            enforce("subgraph_depth", self._depth, allowed, f"depth of subgraph calls, never over {_DEEPEST}")
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1

    @contextmanager
    def request(self, observer: Observer | None = None, runs: bool = False, added: int = 0) -> Iterator[None]:
        """The context of a request from outside, with IEEE arithmetic and no warnings.

        Unless it is part of another it has a fresh budget: a quarter if it only prepares, and more if it
        `runs` on `added` elements.
        """
        allowed = self.allowance(added)
        outer = self._allowed_work, self.observer
        try:
            self._open(allowed if runs else max(allowed // 4, 1), 0, observer)
            with np.errstate(all="ignore"):
                yield
        except MemoryError:
            raise LimitError(_OUT_OF_MEMORY) from None
        finally:
            self._allowed_work, self.observer = outer

    def metered(self, allowed: int, spent: int, run: Callable[..., T], arguments: Sequence[Any]) -> T:
        """A request that repeats another, in a fraction of the time. It leaves NumPy's settings alone."""
        outer = self._allowed_work, self.observer
        try:
            self._open(allowed, spent, None)
            return run(*arguments)
        except MemoryError:
            raise LimitError(_OUT_OF_MEMORY) from None
        finally:
            self._allowed_work, self.observer = outer

    def allowance(self, added: int) -> int:
        return max(self.work_for_a_call + self.limits.work * added // _SMALL_INPUT, 1)

    def _open(self, allowed: int, spent: int, observer: Observer | None) -> None:
        if self._allowed_work:
            self._work += spent
        else:
            self._depth = 0  # an interrupt may have kept the last request from counting down
            self._allowed_work, self._work, self._deadline = allowed, spent, None
            self._next_reading = allowed if allowed < _STEPS_PER_READING else _STEPS_PER_READING
        self.observer = observer


def added_elements(fed: int, declared: int) -> int:
    """How many of a call's input elements earn it more work."""
    return max(fed - declared, 0) + min(fed, declared, _MOST_DECLARED) // _DECLARED_SHARE


def size_of(model: ir.Model) -> int:
    """The bytes of its file, or of the file that it would make. What a file shares counts only once."""
    if model.source_bytes:
        return max(model.source_bytes, sum(len(data) for data in model.buffers if isinstance(data, bytes)))
    operators = sum(len(subgraph.operators) for subgraph in model.subgraphs)
    return sum(map(len, model.buffers)) + _OPERATOR_BYTES * operators
