"""Branches, loops and variables for any model, and seeded models that nest them and may fail."""

import numpy as np

from tests.support.cases import ints
from tflparse import Builder

WIDTH = 11


def subgraph(b, fill, *kinds):
    """`fill(builder, *inputs)` gives the outputs. Each kind is a shape and a type."""
    inner = b.subgraph()
    inner.output(*fill(inner, *(inner.input(*kind) for kind in kinds)))
    return inner.index


def branch(b, condition, values, kinds, then, otherwise):
    outputs = [b.tensor(*kind) for kind in kinds]
    indices = {
        f"{name}_subgraph_index": subgraph(b, fill, *kinds)
        for name, fill in (("then", then), ("else", otherwise))
    }
    b.operator("IF", [condition, *values], outputs, **indices)
    return outputs


def loop(b, values, kinds, condition, body):
    """A WHILE. Both functions are as for `subgraph`."""
    indices = {
        "cond_subgraph_index": subgraph(b, condition, *kinds),
        "body_subgraph_index": subgraph(b, body, *kinds),
    }
    outputs = [b.tensor(*kind) for kind in kinds]
    b.operator("WHILE", values, outputs, **indices)
    return outputs


def repeat(b, times, values, kinds, fill):
    """A loop that counts down."""
    return loop(
        b,
        [times, *values],
        [([], "INT32"), *kinds],
        lambda c, left, *_: [c.add("GREATER", left, ints(0), type="BOOL", shape=[])],
        lambda c, left, *rest: [c.add("SUB", left, ints(1), shape=[]), *fill(c, *rest)],
    )[1:]


def handle(b, name):
    return b.add("VAR_HANDLE", type="RESOURCE", shape=[], shared_name=name, container="")


def read(b, name, shape=None, type="FLOAT32"):
    return b.add("READ_VARIABLE", handle(b, name), type=type, shape=shape)


def assign(b, name, value):
    b.operator("ASSIGN_VARIABLE", [handle(b, name), value], [])


def initialize(*callers, **values):
    """Each caller gets a CALL_ONCE of one new subgraph, which gives variables their first values."""
    start = callers[0].subgraph()
    for name, value in values.items():
        assign(start, name, value)
    for b in callers:
        b.operator("CALL_ONCE", [], [], init_subgraph_index=start.index)


ROWS = [([WIDTH], "INT32")] * 3


def random_program(rng):
    """It takes three rows of integers, and gives three. Only the variable "early" always has a value."""

    def below(b, row, bound):
        element = b.add("GATHER", row, ints(int(rng.integers(WIDTH))), shape=[])
        return b.add("FLOOR_MOD", element, ints(bound), shape=[])

    def steps(depth):
        def fill(b, *rows):
            rows, earlier = list(rows), [b.constant(rng.integers(0, 9, WIDTH, np.int32))]
            for _ in range(rng.integers(0 if depth else 3, 5)):
                rng.shuffle(rows) if rng.random() < 0.3 else None
                earlier += rows
                if rng.random() < 0.3:  # so that a value is passed twice, or needed after an update
                    rows[rng.integers(3)] = earlier[rng.integers(len(earlier))]
                x, y, z = rows
                match rng.choice(10 if depth < 3 else 6):
                    case 0 | 1:
                        rows[0] = b.add("FLOOR_MOD", b.add("ADD", x, y), ints(1009))
                    case 2:
                        at = b.add("RESHAPE", below(b, z, WIDTH), [1], shape=[1])
                        rows[0] = b.add("DYNAMIC_UPDATE_SLICE", x, b.add("SLICE", y, [3], [2]), at)
                    case 3:  # one index in twelve is out of range
                        rows[0] = b.add("ADD", x, b.add("GATHER", y, below(b, z, WIDTH + 1), shape=[]))
                    case 4:
                        rows[0] = read(b, "late" if rng.random() < 0.2 else "early", *ROWS[0])
                    case 5:
                        assign(b, rng.choice(["early", "late"]), x)
                    case 6:
                        is_even = b.add("EQUAL", below(b, x, 2), ints(0), type="BOOL", shape=[])
                        rows = branch(b, is_even, rows, ROWS, steps(depth + 1), steps(depth + 1))
                    case 7:
                        ways = [subgraph(b, steps(depth + 1), *ROWS) for _ in range(3)]
                        index, outputs = b.add("SUB", below(b, x, 5), ints(1)), [b.tensor(*k) for k in ROWS]
                        b.operator("STABLEHLO_CASE", [index, *rows], outputs, branch_subgraph_indices=ways)
                        rows = outputs
                    case 8:
                        rows = repeat(b, below(b, x, 4), rows, ROWS, steps(depth + 1))
                    case 9:
                        body, outputs = subgraph(b, steps(depth + 1), *ROWS), [b.tensor(*k) for k in ROWS]
                        b.operator("CALL", rows, outputs, subgraph=body)
                        rows = outputs
            return rows

        return fill

    b = Builder()
    initialize(b, early=np.arange(WIDTH, dtype=np.int32))
    b.output(*steps(0)(b, *(b.input(*kind) for kind in ROWS)))
    return b.build()
