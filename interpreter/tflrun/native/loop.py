"""A WHILE whose values stay in one arena from the first round to the last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tflrun.native.cpu import Cpu
from tflrun.native.kernels.copying import copy_all
from tflrun.native.program import Buffer, Program
from tflrun.native.rewrite import program_of
from tflrun.native.run import CompiledRun
from tflrun.prepare import Array, Operand
from tflrun.prepare.node import Node


class Part(NamedTuple):
    """The body or the condition."""

    nodes: list[Node]
    inputs: list[Operand]
    outputs: list[Operand]


def lower_round(body: Part, condition: Part, cpu: Cpu, threads: int) -> tuple[Program, Operand]:
    """A program that runs the body, then the condition, and replaces its own inputs. Also its verdict."""
    program, test = (program_of(part.nodes, part.outputs, cpu, threads) for part in (body, condition))
    carried = [program.tensor(tensor) for tensor in body.inputs]
    program.lower()
    results = [program.tensor(tensor) for tensor in body.outputs]

    test.calls, test.checks, test.fault = program.calls, program.checks, program.fault
    test.buffers = {tensor.index: buffer for tensor, buffer in zip(condition.inputs, results, strict=True)}
    test.lower()
    answer = condition.outputs[0]
    verdict = Operand(-1, answer.tensor, answer.type, (), None, None)
    copy_all(program, verdict, test.tensor(answer), program.tensor(verdict))

    moves = []
    for tensor, source, target in zip(body.inputs, results, carried, strict=True):
        if source is not target and source in carried:  # values that change places
            spare = Buffer(source.size)
            copy_all(program, tensor, source, spare)
            moves.append((tensor, spare, target))
        elif source is not target:
            moves.append((tensor, source, target))
    program.lasting.update(carried)
    for move in moves:
        copy_all(program, *move)
    return program, verdict


class CompiledLoop(CompiledRun):
    """The program of `lower_round`. Its outputs are its inputs and then the verdict."""

    def repeat(self, arrays: Sequence[Array], rounds: int) -> tuple[list[Array], int, bool]:
        """The condition holds for the arrays. Gives the values, the rounds taken, and whether it holds."""
        workspace = self._filled(arrays)
        *values, verdict = workspace.outputs
        run, fault, holds = workspace.run, workspace.fault, verdict.reshape(1).data
        taken, holds[0] = 0, True
        while holds[0] and taken < rounds:
            run()
            if fault[0]:
                self._raise_fault(workspace)
            taken += 1
        results = [view.copy() for view in values], taken, bool(holds[0])
        self._idle.append(workspace)
        return results
