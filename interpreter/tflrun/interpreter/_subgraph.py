"""One subgraph's tensors, as memory that callers resize, write and read between calls."""

import copy
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tflparse import TflError, ir
from tflparse.dtypes import numpy_dtype
from tflparse.limits import enforce
from tflparse.values import read_constant
from tflrun.engine.feeds import to_strings
from tflrun.entry import EntryPoint
from tflrun.interpreter._calls import Caller
from tflrun.interpreter._errors import also_as, error_as, raised_as
from tflrun.prepare import Array, Shape
from tflrun.prepare.types import FLOAT8


class SubgraphMemory:
    """An input's array is never written to once a call has had it, so remembering the call takes no copy."""

    def __init__(self, caller: Caller, number: int) -> None:
        self._caller = caller
        self._number = number
        self.graph = caller.ir.subgraphs[number]
        self.tensors = list(self.graph.tensors)  # as the file declares them
        self._produced = {index for operator in self.graph.operators for index in operator.outputs}
        self._entry: EntryPoint | None = None  # from the first allocation on
        self._shapes: dict[int, Shape | None] = {}  # where not as declared; None if only a call tells
        self._resized: set[int] = set()  # since the last allocation
        self._inputs: dict[int, Array] = {}
        self._takes_all = False  # whether those are the subgraph's inputs, in order
        self._input_bytes = 0
        self._outputs: Sequence[Array] = ()  # of the last call
        self._positions = {index: position for position, index in enumerate(self.graph.outputs)}
        self._plain: dict[int, int] = {}  # the same, of those outputs that `read` gives as they are
        self._written: dict[int, Array] = {}  # since then, in the place of results
        self._views: dict[int, weakref.ref[Array]] = {}

    def tensor(self, index: int) -> ir.Tensor:
        if not 0 <= index < len(self.tensors):
            message = f"Invalid tensor index {index}: subgraph {self._number} has {len(self.tensors)} tensors"
            raise error_as(ValueError, message)
        return self.tensors[index]

    def _label(self, index: int) -> str:
        return f"tensor #{index} {self.tensors[index].name!r}"

    def _is_constant(self, index: int) -> bool:
        tensor = self.tensors[index]
        return bool(self._caller.ir.data(tensor)) and not tensor.is_variable and index not in self._produced

    def _is_allocated(self, index: int) -> bool:
        return self._entry is not None and index not in self._resized

    def shape(self, index: int) -> Shape:
        declared = self.tensor(index).shape
        shape = self._shapes.get(index, declared)
        if shape is None:
            value = self._result(index)
            return declared if value is None else value.shape
        return shape

    def resize(self, index: int, shape: Shape, strict: bool) -> None:
        if index not in self.graph.inputs:
            message = f"Cannot resize tensor #{index}: the inputs are {list(self.graph.inputs)}"
            raise error_as(RuntimeError, message)
        tensor = self.tensor(index)
        if min(shape, default=0) < 0:
            raise error_as(
                RuntimeError, f"Cannot resize {self._label(index)} to {list(shape)}: a size is negative"
            )
        allowed = tensor.shape_signature or self.shape(index)
        if strict and (len(allowed) != len(shape) or _with_open_sizes(allowed, shape) != allowed):
            raise error_as(
                RuntimeError,
                f"Cannot resize {self._label(index)} to {list(shape)}: strict resizing only allows mutating "
                f"unknown dimensions, identified by -1 in {list(allowed)}",
            )
        if shape == self.shape(index):
            return
        self._shapes[index] = shape
        self._resized.add(index)
        self._inputs.pop(index, None)
        self._views.pop(index, None)
        # A model that is loaded from now on must not be refused for a declared shape that it will never see.
        self.graph.tensors[index] = opened = copy.copy(tensor)
        opened.shape = tensor.shape if len(tensor.shape) == len(shape) else (1,) * len(shape)
        opened.shape_signature = _with_open_sizes(opened.shape, shape)

    def allocate(self) -> None:
        if self._entry and not self._resized:
            return
        with raised_as(RuntimeError):
            entry = self._caller.entry(self._number)
            fed = {
                index: self.shape(index)
                for index in self.graph.inputs
                if not self.tensors[index].is_variable and not self._is_constant(index)
            }
            self._shapes = {index: shape for (_, index), shape in entry.infer_shapes(fed).items()}
            entry.warm_up(fed, self._caller.traces_at_once)
            self._inputs = {index: self._zeros(index) for index in fed} | self._inputs
            self._entry, self._resized, self._outputs, self._written = entry, set(), (), {}
            self._takes_all = list(self._inputs) == list(self.graph.inputs)
            self._input_bytes = sum(x.nbytes for x in self._inputs.values())
            plain = (x for x in entry.output_operands if not x.is_variable and x.type not in FLOAT8)
            self._plain = {
                x.index: self._positions[x.index] for x in plain if x.index not in self.graph.inputs
            }
            self._caller.forget(self._number)
            self.reset_variables()

    def reset_variables(self) -> None:
        if self._entry:
            self._caller.note_reset()
            with self._entry.runtime.budget.request():
                self._entry.runtime.create_variables(self._number, anew=True)

    def _zeros(self, index: int) -> Array:
        dtype, shape = numpy_dtype(self.tensors[index].type), self.shape(index)
        # No operator vouches for the declared shape of a tensor that nothing computes.
        size = np.prod(np.maximum(shape, 1), dtype=object) * dtype.itemsize
        enforce("tensor_bytes", size, self._caller.limits.tensor_bytes, f"bytes of {self._label(index)}")
        shape = tuple(max(size, 0) for size in shape)
        return np.full(shape, b"", object) if dtype.hasobject else np.zeros(shape, dtype)

    def invoke(self, releases_views: bool) -> None:
        """Here, in `replace` and in `copy`, each call would show in the time of a small model."""
        if self._views and releases_views:
            self.release_views()
        if self._entry is None or self._resized:
            message = "Invoke called on model that is not ready: call allocate_tensors() first"
            raise error_as(RuntimeError, message)
        inputs = self._inputs
        if self._views:
            inputs = {index: array.copy() for index, array in inputs.items()}
        arguments = tuple(inputs.values()) if self._takes_all else (inputs.copy(),)
        try:
            self._outputs = self._caller.call(self._number, self._entry, arguments, self._input_bytes)
        except TflError as error:
            raise also_as(RuntimeError, error) from error.__cause__
        if self._written:
            self._written = {}

    def _held(self, index: int) -> Array | None:
        if index in self._positions and self._outputs and index not in self._written:
            return self._outputs[self._positions[index]]
        return self._written.get(index)

    def _result(self, index: int) -> Array | None:
        if (value := self._held(index)) is not None:
            return value
        with raised_as(RuntimeError):
            return self._caller.computed(self._number, index)

    def copy(self, index: int) -> Any:
        is_plain = index in self._plain and self._outputs and not self._written
        value = self._outputs[self._plain[index]] if is_plain else self.read(index)
        return value.copy() if value.ndim else unwrapped(value.copy())

    def read(self, index: int) -> Array:
        """The tensor's own array, in the type that its details give."""
        tensor = self.tensor(index)
        value = self._inputs.get(index)
        if value is None and not tensor.is_variable:
            value = self._held(index)
        if value is None:
            value = self._find(index)
        return value.view(np.int8) if tensor.type in FLOAT8 else value

    def _find(self, index: int) -> Array:
        tensor = self.tensors[index]
        if self._is_constant(index):
            with raised_as(ValueError):
                return read_constant(self._caller.ir, tensor, self._caller.limits)
        if tensor.is_variable and self._entry:
            return self._entry.runtime.state.variables[self._number, index]
        if index not in self._resized and (value := self._result(index)) is not None:
            return value
        if not self._is_allocated(index):
            message = f"Tensor data is null: {self._label(index)} has none. Run allocate_tensors() first"
            raise error_as(ValueError, message)
        with raised_as(ValueError):
            return self._written.setdefault(index, self._zeros(index))

    def replace(self, index: int, value: Any) -> bool:
        """Write an input if the value is just like the one that it has, which takes no more checks."""
        held = self._inputs.get(index)
        if held is None or type(value) is not np.ndarray or self._views:
            return False
        if value.shape != held.shape or value.dtype is not held.dtype or held.dtype.hasobject:
            return False
        self._inputs[index] = value.copy()
        return True

    def write(self, index: int, value: Any) -> None:
        tensor = self.tensor(index)
        array = self._checked(index, tensor, value)
        if self._is_constant(index) and index not in self.graph.inputs:
            raise error_as(ValueError, f"Cannot set tensor: {self._label(index)} is a constant")
        if not self._is_allocated(index) and tensor.type != "STRING":
            message = f"Cannot set tensor: {self._label(index)} is unallocated. Call allocate_tensors() first"
            raise error_as(ValueError, message)
        if index in self._views or (tensor.is_variable and self._entry):
            self._exposed(index).view(array.dtype)[...] = array
        else:
            (self._inputs if index in self.graph.inputs else self._written)[index] = array.copy()

    def _checked(self, index: int, tensor: ir.Tensor, value: Any) -> Array:
        try:
            given = np.asarray(value)
        except ValueError as error:
            raise error_as(ValueError, f"Cannot set tensor: the value is not an array: {error}") from None
        with raised_as(ValueError):
            array = _strings(value, given) if tensor.type == "STRING" else _typed(given, tensor.type)
        if array is None:
            raise error_as(
                ValueError,
                f"Cannot set tensor: Got value of type {given.dtype.name.upper()} but expected type "
                f"{tensor.type} for {self._label(index)}",
            )
        if array.shape != self.shape(index):
            raise error_as(
                ValueError,
                f"Cannot set tensor: Dimension mismatch. Got {list(array.shape)} but expected "
                f"{list(self.shape(index))} for {self._label(index)}",
            )
        return array

    def view(self, index: int) -> Array:
        if index in self._inputs and index not in self._views:
            self._inputs[index] = self._inputs[index].copy()
        if (view := self._views[index]() if index in self._views else None) is None:
            # Slices of this keep it alive, where those of a plain view would refer straight to its base.
            view = as_strided(self._exposed(index))
            self._views[index] = weakref.ref(view)
        return view

    def _exposed(self, index: int) -> Array:
        """For the user to write to."""
        if self.tensor(index).is_variable:
            self._caller.checkpoint_each_call()
        return self.read(index)

    def release_views(self) -> None:
        if held := [self._label(index) for index, view in self._views.items() if view() is not None]:
            raise error_as(
                RuntimeError,
                f"There is at least 1 reference to internal data: an array or slice of {', '.join(held)}. "
                "Hold only the function that tensor() returns",
            )
        self._views.clear()


def unwrapped(array: Array) -> Any:
    """LiteRT gives a number of rank 0 as a NumPy scalar."""
    return array if array.ndim or array.dtype.hasobject else array[()]


def _strings(value: Any, array: Array) -> Array | None:
    """As in LiteRT, a scalar gives all its bytes, where others lose their padding. b"" has the size 1."""
    is_whole = array.dtype.kind == "S" and not array.ndim and array.nbytes > 1
    return to_strings(array.tobytes() if is_whole else value)


def _typed(array: Array, type: str) -> Array | None:
    """The array as the tensor holds it; None if it is of another type."""
    dtype = numpy_dtype(type)
    if type in FLOAT8 and array.dtype in (np.int8, np.uint8):
        return array.view(dtype)
    return array if array.dtype == dtype else None


def _with_open_sizes(declared: Shape, shape: Shape) -> Shape:
    return tuple(size if size == other else -1 for size, other in zip(declared, shape, strict=True))
