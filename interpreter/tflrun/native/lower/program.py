"""A graph, lowered to a list of calls on buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tflparse import TflError
from tflrun.native.codegen.emit import Generator
from tflrun.native.cpu import Cpu
from tflrun.native.lower.registry import lowering_of
from tflrun.native.lower.status import STATUS_BYTES
from tflrun.prepare import Array, Operand
from tflrun.prepare.graph import Graph
from tflrun.prepare.memory import Slabs, aligned_zeros
from tflrun.prepare.node import Node
from tflrun.prepare.weights import WeightStore

B = TypeVar("B", bound="Buffer")
_CACHED_BYTES = 8 << 20


class VariableRef(NamedTuple):
    key: Hashable  # in the model's state
    tensor: Operand  # gives its shape and type
    must_exist: bool  # whether it is read


class Buffer:
    """Memory that calls work on. Unless it is a constant or a variable it is in the arena, from the first
    call that names it to the last, and holds anything until written."""

    def __init__(self, size: int, data: Array | None = None, variable: VariableRef | None = None) -> None:
        self.size = size
        self.data = data
        self.variable = variable
        self.is_shared = False  # through the model's weight store

    @staticmethod
    def like(tensor: Operand, variable: VariableRef | None = None) -> Buffer:
        return Buffer(tensor.size * tensor.dtype.itemsize, None, variable)

    @staticmethod
    def of(array: Array) -> Buffer:
        """A constant: a copy of the array in C order. Pass a transposed view to pack weights in one pass."""
        data = aligned_zeros(array.shape, array.dtype)
        data[...] = array
        return Buffer.over(data)

    @staticmethod
    def over(array: Array) -> Buffer:
        """A constant that is copied only if it is not in C order. So it has only the array's own slack."""
        return Buffer(array.nbytes, np.ascontiguousarray(array))


Argument = Buffer | Operand | np.ndarray  # a tensor stands for its buffer, and an array for a constant
Viewer = Callable[[Buffer, Operand], Array]  # of the memory in which a run has stopped


class Origin(NamedTuple):
    """What it takes to explain why a run has stopped at a call."""

    nodes: tuple[Node, ...] = ()  # the one that it is part of, then the branches and loops around that
    raise_fault: Callable[[Viewer], object] = lambda _: None

    def explain(self, error: TflError) -> TflError:
        for node in self.nodes:
            error = node.explain(error)
        return error


class KernelCall(NamedTuple):
    generator: Generator
    spec: Hashable
    buffers: tuple[Buffer, ...]
    parts: int
    cycles: int
    scratch: int
    origin: Origin = Origin()


class Program:
    """Collects the calls while the nodes are lowered in order."""

    def __init__(self, cpu: Cpu, threads: int, weights: WeightStore) -> None:
        self.cpu = cpu
        self.threads = threads  # may guide how work is cut into parts, never the order of a sum
        self.calls: list[KernelCall] = []
        self.status = Buffer(STATUS_BYTES)
        self.jumps = False  # whether any call does
        self.buffers: dict[int, Buffer] = {}  # of the graph that is being lowered, by operand id
        self.derived: dict[Hashable, tuple[Buffer, ...]] = {}  # from a value, for all the nodes that need it
        self.read_only: set[Buffer] = set()  # needed later than the graph that is being lowered knows
        self._origin = Origin()
        self._weights = weights
        self._slabs, self._packed_bytes = Slabs(), 0

    def lower(self, graph: Graph, inputs: Sequence[Buffer]) -> list[Buffer]:
        """Add the calls that run the graph on these buffers, and give those of its outputs."""
        outer = self.buffers, self.derived, self._origin
        self.buffers = {x.id: buffer for x, buffer in zip(graph.inputs, inputs, strict=True)}
        self.derived, around = {}, self._origin.nodes
        for node in graph.nodes:
            self._origin = Origin((node, *around))
            lowering_of(node).lower(self, node, node.form)
        results = [self.buffer(x) for x in graph.outputs]
        self.buffers, self.derived, self._origin = outer
        return results

    def buffer(self, x: Argument) -> Buffer:
        """That of a tensor has its elements in plain layout: its own type, in C order."""
        if not isinstance(x, Operand):
            return x if isinstance(x, Buffer) else Buffer.of(x)
        if x.constant:  # its id does not tell it from its widened twin
            return self.shared(lambda: Buffer.of(x.value), "plain", x.constant)
        if x.id not in self.buffers:
            self.buffers[x.id] = Buffer.like(x)
        return self.buffers[x.id]

    def shared(self, make: Callable[[], B], layout: str, *sources: Hashable | Array) -> B:
        """A constant that is made once for the model. `sources` are all else that its bytes depend on."""
        key = (x.tobytes() if isinstance(x, np.ndarray) else x for x in sources)
        buffer = self._weights.get((layout, self.cpu, *key), make)
        buffer.is_shared = True
        return buffer

    def room_for_weights(self, shape: Sequence[int]) -> Array:
        """Zero bytes. Those of a model that outgrows the caches go on huge pages."""
        self._packed_bytes += math.prod(shape)
        return (
            self._slabs.zeros(shape) if self._packed_bytes > _CACHED_BYTES else aligned_zeros(shape, np.uint8)
        )

    def variable(self, key: Hashable, tensor: Operand, must_exist: bool) -> Buffer:
        """A variable of the model's state, shaped and typed like the tensor."""
        return Buffer.like(tensor, VariableRef(key, tensor, must_exist))

    def state(self, node: Node, tensor: Operand) -> Buffer:
        """A variable tensor that the node updates in place."""
        return self.variable((node.op.place[0], tensor.index), tensor, must_exist=True)

    def on_fault(self, raise_fault: Callable[[Viewer], object]) -> None:
        """Say what to raise if one of this node's calls stops the run, since compiled code cannot."""
        self._origin = self._origin._replace(raise_fault=raise_fault)

    def fault_flag(self, node: Node, checked: Operand) -> Buffer:
        """A byte that a call sets to 1, before it ends safely, if its argument `checked` holds a bad value.

        The run stops there. The node's NumPy kernel is given that operand, and raises the error.
        """
        buffer = self.buffer(checked)

        def run_in_numpy(view: Viewer) -> None:
            arrays = [
                view(buffer, x) if x.id == checked.id else np.zeros(x.shape, x.dtype) for x in node.operands
            ]
            with np.errstate(all="ignore"):
                node.kernel.run(*arrays)

        self.on_fault(run_in_numpy)
        return self.status

    def call(
        self,
        generator: Generator,
        spec: Hashable,
        *arguments: Argument,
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
        buffers = tuple(map(self.buffer, arguments))
        self.calls.append(KernelCall(generator, spec, buffers, parts, cycles, scratch, self._origin))
