"""What a model remembers between calls."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tflparse import ExecutionError
from tflrun.prepare.operand import Array, Operand, Shape

_VARIABLE_BYTES = 1024  # what it takes to keep one, however small


class State:
    """Variable tensors, resource variables and whatever else operators keep, shared by all signatures."""

    def __init__(self, keep: Callable[[object, int], None]) -> None:
        self._keep = keep  # counts a variable against the limit on memory
        # A variable tensor by (subgraph, index); a resource variable by its name.
        self.variables: dict[Hashable, Array] = {}
        # Hash tables, generators, ring buffers and "already called" marks. Picklable; gone after a reset.
        self.objects: dict[Hashable, Any] = {}
        # The shape that plans count on for each resource variable; None once it is seen to vary.
        self.shapes: dict[Hashable, Shape | None] = {}
        # Each resource variable that has a handle, assigned or not, with its type if an operator tells it.
        self.types: dict[Hashable, str | None] = {}
        self.plan_epoch = 0  # rises when plans that relied on `shapes` go stale
        self.storage_epoch = 0  # rises when a variable's array is replaced, not just written to

    def expect_shape(self, key: Hashable, shape: Shape | None) -> None:
        if self.shapes.setdefault(key, shape) not in (shape, None):
            self.shapes[key] = None
            self.plan_epoch += 1

    @contextmanager
    def supposing(self) -> Iterator[None]:
        """For preparing on shapes that will not run: what that says of the variables is forgotten."""
        shapes = self.shapes.copy()
        try:
            yield
        finally:
            if self.shapes != shapes:
                self.shapes = shapes
                self.plan_epoch += 1

    def assign(self, key: Hashable, value: Array) -> None:
        """Store a copy, in place where possible, since compiled code holds the address."""
        current = self.variables.get(key)
        if current is not None and current.shape == value.shape and current.dtype == value.dtype:
            current[...] = value
            return
        stored = np.empty(value.shape, value.dtype)
        self._keep(stored, stored.nbytes + _VARIABLE_BYTES)
        stored[...] = value
        self.expect_shape(key, value.shape)
        self.variables[key] = stored
        self.storage_epoch += 1

    def unreadable(self, key: Hashable, into: Operand) -> ExecutionError:
        """The error for a variable that is missing, or unlike the tensor that it is read into."""
        value = self.variables.get(key)
        if value is None:
            return ExecutionError(f"variable {key!r} is read before it is assigned")
        return ExecutionError(
            f"variable {key!r} holds {value.dtype} {list(value.shape)}, which does not suit {into}"
        )

    def clear(self) -> None:
        self.variables.clear()
        self.objects.clear()
        self.storage_epoch += 1

    def restore(self, variables: Mapping[Hashable, Array], objects: Mapping[Hashable, Any]) -> None:
        self.clear()
        for key, value in variables.items():
            self.assign(key, value)
        self.objects.update(copy.deepcopy(objects))
