"""What a model remembers between calls."""

import copy
import os
import weakref
from _thread import RLock  # threading.RLock, without the time that importing threading takes
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from tflparse import ExecutionError
from tflrun.prepare.checks import fits
from tflrun.prepare.memory import aligned_zeros
from tflrun.prepare.operand import Array, Operand, Shape

Checkpoint = tuple[dict[Hashable, Array], dict[Hashable, Any]]  # variables and objects
_VARIABLE_BYTES = 1024  # what it takes to keep one, however small


class State:
    """Variable tensors, resource variables and whatever else operators keep, shared by all signatures.

    Preparing an operator never writes to it.
    """

    def __init__(self, hold: Callable[[object, int], None]) -> None:
        self._hold = hold  # counts a variable against the limit on memory
        # A variable tensor by (subgraph, index); a resource variable by its name.
        self.variables: dict[Hashable, Array] = {}
        # Hash tables, generators, ring buffers and "already called" marks. Picklable; gone after a reset.
        self.objects: dict[Hashable, Any] = {}
        # What loading found out about the resource variables; None where the model does not settle it.
        self.usual_shapes: dict[Hashable, Shape | None] = {}
        self.open_shapes: dict[Hashable, Shape] = {}  # of what is carried, with -1 for each dynamic size
        self.types: dict[Hashable, str | None] = {}
        self.reshaped: set[Hashable] = set()  # the variables that have had several shapes
        self.epoch = 0  # rises when a variable's array is replaced, not just written to
        # Held for a whole call, or a whole look at the state. A model that keeps none makes no thread wait.
        self.lock: AbstractContextManager[Any] = nullcontext()
        self.has_lock = False

    def use_lock(self) -> None:
        self.lock, self.has_lock = RLock(), True
        _WITH_LOCKS.add(self)

    def shape(self, key: Hashable) -> Shape | None:
        """The shape that a variable must have, if there is such. Any size will do for -1."""
        if key in self.reshaped:
            return None
        if key in self.open_shapes:
            return self.open_shapes[key]
        if key in self.usual_shapes or key not in self.variables:
            return self.usual_shapes.get(key)
        return self.variables[key].shape

    def unusually_shaped(self) -> frozenset[Hashable]:
        usual, variables = self.usual_shapes, self.variables.copy()  # another thread may reset them
        return frozenset(
            [key for key in usual if key in variables and usual[key] not in (None, variables[key].shape)]
        )

    def assign(self, key: Hashable, value: Array) -> None:
        """Store a copy, in place where possible, since compiled code holds the address."""
        current = self.variables.get(key)
        if current is not None and current.shape == value.shape and current.dtype == value.dtype:
            current[...] = value
            return
        self.create(key, value.shape, value.dtype)[...] = value

    def create(self, key: Hashable, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """A new array for the variable, of zeros."""
        stored = np.full(shape, b"", dtype) if dtype.hasobject else aligned_zeros(shape, dtype)
        self._hold(stored, stored.nbytes + _VARIABLE_BYTES)
        if (wanted := self.shape(key)) is not None and not fits(shape, wanted):
            self.reshaped.add(key)
        if isinstance(key, str):
            self.types.setdefault(key, None)
        self.variables[key] = stored
        self.epoch += 1
        return stored

    def unreadable(self, key: Hashable, into: Operand) -> ExecutionError:
        """The error for a variable that is missing, or unlike the tensor that it is read into."""
        value = self.variables.get(key)
        if value is None:
            return ExecutionError(f"variable {key!r} is read before it is assigned")
        return ExecutionError(
            f"variable {key!r} holds {value.dtype} {list(value.shape)}, which does not suit {into}"
        )

    def clear(self) -> None:
        self.epoch += bool(self.variables or self.objects)
        self.variables.clear()
        self.objects.clear()

    def restore(self, variables: Mapping[Hashable, Array], objects: Mapping[Hashable, Any]) -> None:
        self.clear()
        for key, value in variables.items():
            self.assign(key, value)
        self.objects.update(copy.deepcopy(objects))

    def checkpoint(self) -> Checkpoint:
        # Operators write to variables in place, but they replace objects whole.
        return {key: value.copy() for key, value in self.variables.items()}, self.objects.copy()

    @contextmanager
    def rewound(self, checkpoint: Checkpoint) -> Iterator[None]:
        """Go back for a while, and then return to the very same arrays, of which there may be views."""
        variables, objects = self.variables.copy(), self.objects.copy()
        self.restore(*checkpoint)
        try:
            yield
        finally:
            self.clear()
            self.variables.update(variables)
            self.objects.update(objects)
            self.epoch += 1


def _renew_locks() -> None:
    """After a fork, the threads that held them are gone."""
    for state in list(_WITH_LOCKS):
        state.use_lock()


_WITH_LOCKS: weakref.WeakSet[State] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
