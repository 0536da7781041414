"""One round of a WHILE."""

from tflrun.native.lower import Buffer, Program
from tflrun.native.lower.movement.copying import copy_all
from tflrun.prepare.graph import Graph


def lower_round(program: Program, body: Graph, condition: Graph, carried: list[Buffer]) -> Buffer:
    """Run the body, then the condition, and replace the carried values. Gives the condition's verdict."""
    results = program.lower(body, carried)
    program.read_only.update(results)
    (answer,) = program.lower(condition, results)
    verdict = Buffer(answer.size)
    copy_all(program, condition.outputs[0], answer, verdict)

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
    return verdict
