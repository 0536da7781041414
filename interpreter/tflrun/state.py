"""The model's state as callers see it."""

import copy
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from tflparse import InputError, ir
from tflparse.arguments import checked
from tflparse.dtypes import type_name
from tflrun.engine.feeds import convert
from tflrun.prepare import Array, Operand
from tflrun.prepare.checks import fits
from tflrun.prepare.state import State
from tflrun.tensors import TensorKey, TensorNames, UnknownTensor


class StateSnapshot(Mapping[str, Array]):
    """Copies of the variables, by name. Assigning to an item sets that variable in the model too.

    Hash tables, random generators and audio buffers come along unseen, so assigning it back restores all.
    """

    def __init__(self, state: State, names: TensorNames) -> None:
        self._state = state
        self._names = names
        self._variables = {key: value.copy() for key, value in state.variables.items()}
        self._positions = {key: at for at, key in enumerate(self._variables | state.types)}
        self._objects = copy.deepcopy(state.objects)
        self._reshaped = frozenset(state.reshaped)
        self._keys: dict[str, Hashable] = {key: key for key in self._variables if isinstance(key, str)}
        tensors = [key for key in self._variables if isinstance(key, tuple)]
        taken = Counter([*self._keys, *map(names.name, tensors)])
        for key in tensors:
            name = names.name(key)
            self._keys[name if name and taken[name] == 1 else names.label(key)] = key

    def _resolve(self, key: Any) -> Hashable:
        if isinstance(key, str) and key in self._keys:
            return self._keys[key]
        if isinstance(key, Hashable) and key in self._state.types:
            return key
        try:
            return self._names.resolve(
                key, [tensor for tensor in self._variables if isinstance(tensor, tuple)]
            )
        except UnknownTensor:
            raise UnknownTensor(f"there is no variable {key!r}; the model has {list(self._keys)}") from None

    def __getitem__(self, key: Any) -> Array:
        if (variable := self._resolve(key)) not in self._variables:
            raise UnknownTensor(f"variable {key!r} has not been assigned yet")
        return self._variables[variable]

    @checked
    def __setitem__(self, key: TensorKey, value: Any) -> None:
        self.update({key: value})

    @checked
    def update(self, values: Mapping[Any, Any]) -> None:
        """Set several variables, or none if one does not fit."""
        with self._state.lock:
            checked = {self._resolve(key): self._checked(key, value) for key, value in values.items()}
            for key, value in checked.items():
                if key not in self._variables:
                    self._keys[str(key)] = key
                self._variables[key] = value.copy()
                self._state.assign(key, value)

    def _checked(self, key: Any, value: Any) -> Array:
        variable = self._resolve(key)
        shape, type = self._state.shape(variable), self._state.types.get(variable)
        type = type or type_name(np.asarray(self._variables.get(variable, value)).dtype)
        tensor = ir.Tensor(str(key), type, shape or ())
        array = convert(value, Operand(self._positions.get(variable, 0), tensor, type, tensor.shape, None))
        if shape is not None and not fits(array.shape, shape):
            raise InputError(f"variable {key!r} has shape {list(shape)}, not {list(array.shape)}")
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is cut loose from the model."""
        return SavedState, (dict(self), self._objects, self._reshaped)


class SavedState(dict[str, Array]):
    def __init__(
        self,
        variables: Mapping[str, Array],
        objects: dict[Hashable, Any],
        reshaped: frozenset[Hashable] = frozenset(),
    ) -> None:
        super().__init__(variables)
        self._objects, self._reshaped = objects, reshaped

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedState, (dict(self), self._objects, self._reshaped)


def restore_state(current: StateSnapshot, values: Mapping[Any, Any]) -> None:
    if not isinstance(values, StateSnapshot | SavedState):
        current.update(values)
        return
    state, kept = current._state, {current._resolve(key) for key in values}
    state.reshaped |= values._reshaped  # its calls gave them other shapes, as this model's may
    current.update(values)
    state.restore({key: value for key, value in state.variables.items() if key in kept}, values._objects)
