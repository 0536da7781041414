"""Follows MicroInterpreter::AllocateTensors, counting bytes.

Persistent data grows down from the arena's end. Its start holds working data while the kernels are prepared,
then the planner's, and at last the planned tensors and scratch.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from tflparse import ir
from tflrun.prepare.op import decode_custom_options
from tflrun.tools.checking.arena import layout
from tflrun.tools.checking.arena.kernels import KERNELS, Kernel, Needs, Node
from tflrun.tools.checking.arena.layout import ALIGNMENT, NoArena, Size, aligned, tensor_bytes
from tflrun.tools.checking.arena.planner import UNPLACED, Buffer, Life, Place, Timeline, planned_bytes
from tflrun.tools.checking.runtimes.micro import offline_plan, output_shape, unseen_constants
from tflrun.tools.checking.runtimes.micro_firmware import first_assignments, handles
from tflrun.tools.checking.structure import is_compressed
from tflrun.tools.survey.survey import Survey


class PeakOperator(NamedTuple):
    subgraph: int
    index: int  # type: ignore[assignment]
    name: str


class Arena(NamedTuple):
    """In bytes. The four parts add up to the total."""

    total: int
    tensors: int  # planned, with the gaps between them
    scratch: int  # at the peak
    persistent: int
    temporary: int  # what AllocateTensors() needs for a moment, beyond the rest
    pointer_bytes: int
    peak: list[PeakOperator]  # those at which the most tensors and scratch are alive


class _Step(NamedTuple):
    place: Place
    node: Node
    kernel: Kernel
    needs: Needs


def micro_arena(found: Survey, pointer_bytes: int) -> Arena:
    """`found` is a survey of the whole model. Raises NoArena."""
    if is_compressed(found.model):
        raise NoArena("tflrun does not read COMPRESSION_METADATA, which lists what is decompressed")
    allocator = _Allocator(found, pointer_bytes)
    steps = list(allocator.steps())
    timeline = Timeline(found.model)
    allocator.start(steps)
    allocator.prepare(steps)
    scratch = [
        Buffer(aligned(size), timeline.operators.get(step.place, Life()))
        for step in steps
        for size in step.needs.scratch
    ]
    buffers = allocator.gather(timeline, len(scratch)) + scratch
    planned = planned_bytes(buffers)
    allocator.finish(len(buffers), len(scratch))

    times = timeline.busiest(buffers)
    at_peak = sum(size for size, life, _ in scratch if times and life.first <= times[0] <= life.last)
    busy = {timeline.starts[time] for time in times}
    peak = [PeakOperator(*step.place, step.node.name) for step in steps if step.place in busy]
    persistent = aligned(planned + allocator.tail) - planned
    total = max(planned + persistent, aligned(allocator.most))
    temporary = total - planned - persistent
    return Arena(total, planned - at_peak, at_peak, persistent, temporary, pointer_bytes, peak)


class _Allocator:
    def __init__(self, found: Survey, pointer_bytes: int) -> None:
        self.tail = 0  # the persistent bytes
        self.most = 0  # in use at once, before the plan takes effect
        self._model, self._pointer_bytes = found.model, pointer_bytes
        self._handles = handles(found.model)
        self._tensors = {
            (number, index): tensor
            for number, subgraph in enumerate(found.model.subgraphs)
            for index, tensor in enumerate(subgraph.tensors)
        }
        self._shapes = {
            (op.subgraph, op.index): output_shape(op, op.output) for op in found.operators if op.output
        }

    def steps(self) -> Iterator[_Step]:
        for number, subgraph in enumerate(self._model.subgraphs):
            for index, operator in enumerate(subgraph.operators):
                try:
                    yield self._step((number, index), operator)
                except NoArena as reason:
                    where = f"subgraph {number}, " * bool(number) + f"operator {index} ({operator.label})"
                    raise NoArena(f"{where}: {reason}") from None

    def _step(self, place: Place, operator: ir.Operator) -> _Step:
        is_custom = operator.name == "CUSTOM"
        if operator.label not in KERNELS and not is_custom:
            raise NoArena("TFLite Micro has no such operator")
        options = decode_custom_options(operator) if is_custom else operator.options
        inputs, outputs = (
            [None if index == -1 else self._tensor((place[0], index)) for index in side]
            for side in (operator.inputs, operator.outputs)
        )
        options = options if isinstance(options, dict) else {}
        node = Node(self._model, operator.label, options, inputs, outputs, self._pointer_bytes)
        kernel = KERNELS.get(operator.label, Kernel())
        needs = kernel.needs(node)
        if place in self._shapes and self._shapes[place] != node.output().shape:
            reshaped = dataclasses.replace(node.output(), shape=self._shapes[place])
            self._tensors[place[0], operator.outputs[0]] = reshaped
        return _Step(place, node, kernel, needs)

    def start(self, steps: list[_Step]) -> None:
        """All before the first kernel is prepared."""
        self._keep_records(layout.ALLOCATOR)
        if variables := set(self._handles.values()):
            self._keep(self._size(layout.VARIABLE_TABLE), self._size(layout.VARIABLE) * len(variables))
        self._keep_records(layout.OPTIONS_ALLOCATOR)
        self._keep_records(layout.SUBGRAPH, len(self._model.subgraphs))
        self._keep_records(layout.EVAL_TENSOR, len(self._tensors))
        self._keep_records(layout.NODE, len(steps))
        for step in steps:
            if size := self._size(step.kernel.options):
                has_pointers = isinstance(step.kernel.options, tuple)
                self._keep(size, alignment=self._pointer_bytes if has_pointers else 1 if size < 4 else 4)
        for step in steps:
            self._keep(*filter(None, [self._size(step.kernel.data)]), *step.needs.state)

    def prepare(self, steps: list[_Step]) -> None:
        """No temporary tensor's room is used again until its operator is done."""
        requests, assignments = 0, {place for name, place in first_assignments(self._model).items() if name}
        for place, node, kernel, needs in steps:
            self._keep(*needs.kept)
            if place in assignments:
                self._keep(tensor_bytes(node.input(1)))
            head = self._request_bytes(requests)
            for tensor in node.opened(kernel.opens + needs.opens):
                head = layout.after_full_tensor(head, tensor, self._pointer_bytes)
            self.most = max(self.most, head + self.tail)
            requests += len(needs.scratch)

    def gather(self, timeline: Timeline, requests: int) -> list[Buffer]:
        """Makes room for the variables, and gives the tensors that are left to plan."""
        offsets = offline_plan(self._model)
        if offsets is None:
            offsets = [UNPLACED] * len(self._tensors)
        if len(offsets) != len(self._tensors) or min(offsets, default=0) < UNPLACED:
            raise NoArena("its offline memory plan does not fit its tensors")
        self._keep_records(layout.POINTER, requests)
        buffers, unseen = [], unseen_constants(self._model)
        for (place, tensor), offset in zip(self._tensors.items(), offsets, strict=True):
            size = tensor_bytes(tensor)
            if tensor.is_variable:
                is_planned = offset != UNPLACED
                if offsets[place[1]] == UNPLACED:  # upstream forgets the earlier subgraphs' tensors here
                    self._keep(size)
            else:
                is_stored = self._model.data(tensor) and place not in unseen
                is_planned = size > 0 and not is_stored and place not in self._handles
            if is_planned:
                buffers.append(Buffer(aligned(size), timeline.tensors.get(place, Life()), offset))
        return buffers

    def finish(self, buffers: int, requests: int) -> None:
        """The planner's working data, and then the tensors behind input() and output()."""
        head = self._request_bytes(requests) + self._pointer_bytes * len(self._model.subgraphs)
        head += self._size(layout.LIFETIME) * (len(self._tensors) + requests)
        self.most = max(self.most, aligned(head) + layout.PLANNER_ENTRY * buffers + aligned(self.tail))
        main = self._model.subgraphs[0]
        for side in (main.inputs, main.outputs):
            self._keep(self._pointer_bytes * len(side))
            for index in side:
                self.tail = layout.after_full_tensor(self.tail, self._tensor((0, index)), self._pointer_bytes)

    def _tensor(self, place: Place) -> ir.Tensor:
        if place not in self._tensors:
            raise NoArena(f"there is no tensor {place[1]}")
        return self._tensors[place]

    def _size(self, size: Size) -> int:
        return layout.pick(size, self._pointer_bytes)

    def _request_bytes(self, requests: int) -> int:
        return self._size(layout.SCRATCH_REQUEST) * (requests + layout.SPARE_REQUESTS)

    def _keep(self, *sizes: int, alignment: int = ALIGNMENT) -> None:
        for size in sizes:
            self.tail = aligned(self.tail + size, alignment)

    def _keep_records(self, size: Size, count: int = 1) -> None:
        self._keep(self._size(size) * count, alignment=self._pointer_bytes)
