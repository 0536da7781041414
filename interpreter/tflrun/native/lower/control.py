"""Branches and loops, as jumps among a program's calls."""

from collections.abc import Sequence

import numpy as np

from tflparse.limits import enforce
from tflrun.forms.control import Block, InlineBranch, InlineLoop
from tflrun.native.codegen.emit import Function
from tflrun.native.lower import Buffer, Program, is_movable, lowers, raw_element
from tflrun.native.lower.movement.copying import copy_all
from tflrun.native.lower.status import FAULT, NEXT, PAUSE, STOP, WORK
from tflrun.prepare import Operand
from tflrun.prepare.node import Node

_UNCHARGED_WORK = 1 << 22  # that a run may do before it pauses
_COPIED_BYTES = 64  # for a step of work. A body that only swaps its values costs none of its own


class Jump:
    """A call that goes one of several ways, by a selector. One that is out of range takes the last."""

    def __init__(
        self, program: Program, ways: int = 1, selector: tuple[Buffer, Operand] | None = None, *kept: Buffer
    ) -> None:
        """The buffers that are `kept` live at least until here."""
        table = Buffer.of(np.zeros((ways, 2), np.int64))
        buffer, element = (selector[0], raw_element(selector[1])) if selector else (table, "i64")
        program.call(jump, (ways, element), program.status, table, buffer, *kept)
        program.jumps = True
        assert table.data is not None
        self._calls, self._table = program.calls, table.data

    def lands(self, way: int = 0, work: int = 0, at: int | None = None) -> None:
        """By default, at the call that is added next."""
        self._table[way] = len(self._calls) if at is None else at, min(work, 1 << 62)


def jump(f: Function, spec: tuple[int, str]) -> None:
    ways, element = spec
    status, table, selector = map(f.argument, ("i64", "i64", element))
    way = table + selector.load().to("i64", signed=False).min(ways - 1) * 2
    work = (status + WORK).load() + (way + 1).load()
    (status + NEXT).store(way.load())
    (status + WORK).store(work)
    with f.when(work.compare("sgt", _UNCHARGED_WORK)):
        (status + STOP).store(f.index(PAUSE))


def _values(tensors: Sequence[Operand]) -> list[Operand]:
    """Without the handles of variables, which are constants."""
    return list(filter(is_movable, tensors))


def _lower_beside(program: Program, block: Block, inputs: Sequence[Buffer]) -> list[Buffer]:
    """Lower a block whose inputs are needed afterwards."""
    outer = program.read_only
    program.read_only = outer | set(inputs)
    results = program.lower(block.graph, inputs)
    program.read_only = outer
    return results


@lowers(InlineBranch)
def lower_branch(program: Program, node: Node, form: InlineBranch) -> None:
    selector, *operands = _values(node.operands)
    inputs, outputs = list(map(program.buffer, operands)), _values(node.outputs)
    choice, exits = Jump(program, len(form.blocks), (program.buffer(selector), selector)), []
    for way, block in enumerate(form.blocks):
        choice.lands(way, block.work)
        for output, result in zip(outputs, _lower_beside(program, block, inputs), strict=True):
            copy_all(program, output, result, output)
        if way < len(form.blocks) - 1:
            exits.append(Jump(program))
    for leaving in exits:
        leaving.lands()


@lowers(InlineLoop)
def lower_loop(program: Program, node: Node, form: InlineLoop) -> None:
    """The condition comes after the body, so that a round takes one jump."""
    body, condition = form.body, form.condition
    carried = []
    for x, taken, given in zip(_values(node.operands), body.graph.inputs, body.graph.outputs, strict=True):
        if taken.id == given.id:  # it never changes
            carried.append(program.buffer(x))
        else:
            carried.append(Buffer.like(x))
            copy_all(program, x, x, carried[-1])
    rounds = Buffer(8)
    program.call(start_counting, None, rounds)
    entry = Jump(program)

    top = len(program.calls)
    most = form.most_rounds
    program.on_fault(lambda _: enforce("loop_iterations", most + 1, most, "iterations of the loop"))
    program.call(count_round, min(most, 1 << 62), program.status, rounds)
    copied = _replace(program, body.graph.inputs, program.lower(body.graph, carried), carried)

    entry.lands(work=condition.work)
    verdict = _lower_beside(program, condition, carried)[0], condition.graph.outputs[0]
    again = Jump(program, 2, verdict, rounds, *carried)
    again.lands(0)
    again.lands(1, body.work + copied // _COPIED_BYTES + condition.work, at=top)
    program.buffers.update(zip((x.id for x in _values(node.outputs)), carried, strict=True))


def _replace(program: Program, like: Sequence[Operand], new: Sequence[Buffer], old: Sequence[Buffer]) -> int:
    """Gives the bytes that it moves."""
    moves, olds = [], set(old)
    for tensor, source, target in zip(like, new, old, strict=True):
        if source is target:
            continue
        if source in olds:  # values that change places
            spare = Buffer(source.size)
            copy_all(program, tensor, source, spare)
            source = spare
        moves.append((tensor, source, target))
    for move in moves:
        copy_all(program, *move)
    return sum(target.size for *_, target in moves)


def start_counting(f: Function, _: None) -> None:
    f.argument("i64").store(f.index(0))


def count_round(f: Function, most: int) -> None:
    status, rounds = f.argument("i64"), f.argument("i64")
    rounds.store(count := rounds.load() + 1)
    with f.when(count.compare("sgt", most)):
        (status + STOP).store(f.index(FAULT))
