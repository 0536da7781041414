"""A run of operators, lowered to a list of calls on buffers."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tflrun.native.cpu import Cpu
from tflrun.native.emit import Function
from tflrun.prepare import Array, Operand
from tflrun.prepare.node import Node

ALIGNMENT = 64
# Code may read this many bytes past the end of any buffer, and discard them. It never writes there.
SLACK = 256

Generator = Callable[[Function, Any], None]
Lower = TypeVar("Lower", bound=Callable[..., None])


def aligned_zeros(shape: int | Sequence[int], dtype: Any) -> Array:
    """An array that compiled code may use: aligned, with slack behind it."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT + SLACK, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # far quicker than `raw.ctypes.data`
    return np.ndarray(shape, dtype, raw, -address % ALIGNMENT)


class Variable(NamedTuple):
    key: Hashable  # in the model's state
    tensor: Operand  # gives its shape and type
    must_exist: bool  # whether it is read before it is written


class Buffer:
    """Memory that calls work on. Unless it is a constant or a variable it is in the arena, from the first
    call that names it to the last, and holds anything until written."""

    def __init__(self, size: int, data: Array | None = None, variable: Variable | None = None) -> None:
        self.size = size
        self.data = data
        self.variable = variable  # exact in size, so without slack


class Call(NamedTuple):
    generator: Generator
    spec: Hashable
    buffers: tuple[Buffer, ...]
    parts: int
    cycles: int
    scratch: int


class Lowering(NamedTuple):
    lower: Callable[[Program, Node, Any], None]
    accepts: Callable[[Node, Any], bool]
    may_fault: bool


LOWERINGS: dict[type, Lowering] = {}


def lowers(
    *forms: type, accepts: Callable[[Node, Any], bool] = lambda *_: True, may_fault: bool = False
) -> Callable[[Lower], Lower]:
    """Register `lower(program, node, form)` for the nodes that `accepts(node, form)` agrees to.

    Only nodes with static shapes, no empty tensor and no variable tensor as output are offered.
    A lowering that uses `Program.fault_flag` must say `may_fault`.
    """

    def register(lower: Lower) -> Lower:
        LOWERINGS.update(dict.fromkeys(forms, Lowering(lower, accepts, may_fault)))
        return lower

    return register


class Program:
    """Collects the calls while the nodes are lowered in order, and answers questions about their graph."""

    def __init__(self, nodes: Sequence[Node], results: set[int], cpu: Cpu, threads: int) -> None:
        self.nodes = nodes
        self.results = results  # tensors that are needed after the run, in plain layout
        self.cpu = cpu
        self.threads = threads  # may guide how work is cut into parts, never the order of a sum
        self.calls: list[Call] = []
        self.buffers: dict[int, Buffer] = {}
        self.variables: dict[Hashable, Buffer] = {}
        self.shared: dict[Hashable, Any] = {}  # what one lowering has made and others may use again
        self.fault = Buffer(1)
        self.checks: list[tuple[Node, Buffer, Operand]] = []
        self.lasting: set[Buffer] = set()  # beside variables, what must not change after a fault
        self._lowered: set[tuple[int, int]] = set()
        self._producers = {output.index: node for node in nodes for output in node.outputs}
        self._consumers: dict[int, list[Node]] = {}
        for node in nodes:
            for index in {operand.index for operand in node.inputs if operand}:
                self._consumers.setdefault(index, []).append(node)

    def lower(self) -> None:
        for node in self.nodes:
            if node.op.place not in self._lowered:
                form = node.kernel.form
                LOWERINGS[type(form)].lower(self, node, form)
                self.absorb(node)

    def producer(self, tensor: Operand) -> Node | None:
        return self._producers.get(tensor.index)

    def consumers(self, tensor: Operand) -> list[Node]:
        return self._consumers.get(tensor.index, [])

    def sole_consumer(self, tensor: Operand) -> Node | None:
        """The one node that needs this tensor, if nothing else does, in the run or after it."""
        consumers = self.consumers(tensor)
        return consumers[0] if len(consumers) == 1 and tensor.index not in self.results else None

    def is_ready(self, tensor: Operand) -> bool:
        """Whether a call added now could read the tensor."""
        producer = self.producer(tensor)
        return producer is None or producer.op.place in self._lowered

    def absorb(self, node: Node) -> None:
        """Fuse: the calls being added do a later node's work too, so it is not lowered itself."""
        self._lowered.add(node.op.place)

    def tensor(self, tensor: Operand) -> Buffer:
        """The tensor's elements in plain layout: its own type, in C order."""
        if tensor.index not in self.buffers:
            size = tensor.size * tensor.dtype.itemsize
            self.buffers[tensor.index] = self.constant(tensor.value) if tensor.is_constant else Buffer(size)
        return self.buffers[tensor.index]

    def variable(self, key: Hashable, tensor: Operand, must_exist: bool) -> Buffer:
        """A variable of the model's state, shaped and typed like the tensor."""
        size = tensor.size * tensor.dtype.itemsize
        return self.variables.setdefault(key, Buffer(size, variable=Variable(key, tensor, must_exist)))

    def state(self, node: Node, tensor: Operand) -> Buffer:
        """A variable tensor that the node updates in place."""
        return self.variable((node.op.place[0], tensor.index), tensor, must_exist=True)

    def fault_flag(self, node: Node, checked: Operand) -> Buffer:
        """A byte that the node's code sets, before it carries on safely, if `checked` holds a bad value.

        After the run, the node's NumPy kernel is given that operand, and raises the error. Meanwhile,
        calls that touch a variable are passed over.
        """
        self.checks.append((node, self.tensor(checked), checked))
        return self.fault

    def constant(self, array: Array) -> Buffer:
        """A copy of the array in C order. Pass a transposed view to pack weights in one pass."""
        data = aligned_zeros(array.shape, array.dtype)
        data[...] = array
        return Buffer(data.nbytes, data)

    def call(
        self,
        generator: Generator,
        spec: Hashable,
        *buffers: Buffer,
        parts: int = 1,
        cycles: int = 0,
        scratch: int = 0,
    ) -> None:
        """Add a call of the function that `generator(f, spec)` writes.

        The generator is a module-level function that depends on nothing but `f.cpu` and `spec`, plain data
        whose repr is complete: the two key the code cache, and on a hit the generator never runs.

        parts:   pieces of the work that threads may do in any order and grouping, with the same result.
        cycles:  a rough cost, to tell whether threads pay.
        scratch: bytes that each thread needs at `f.scratch`.
        """
        if self.checks and any(buffer.variable or buffer in self.lasting for buffer in buffers):
            spec, buffers = (generator.__module__, generator.__name__, spec), (self.fault, *buffers)
            generator = _unless_faulted
        self.calls.append(Call(generator, spec, buffers, parts, cycles, scratch))


def _unless_faulted(f: Function, wrapped: tuple[str, str, Any]) -> None:
    module, name, spec = wrapped
    with f.when(f.argument("i8").load().compare("eq", 0)):
        getattr(sys.modules[module], name)(f, spec)
