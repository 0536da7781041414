"""Small models that would cost minutes or gigabytes, were it not for the limits."""

import numpy as np

from tests.support.control import assign
from tflparse import Builder, ir


def loop(step, shape=(1,), type="FLOAT32", rounds=None, levels=1, **details):
    """WHILE loops, one inside the other, around `step(builder, x)`. Without `rounds` they never end."""
    main = graph = Builder()
    x = main.input(shape, type, **details)
    for _ in range(levels):
        condition, body = main.subgraph(), main.subgraph()
        count = condition.input([1], "INT32")
        condition.input(shape, type, **details)
        condition.output(condition.add("GREATER", count, [0], type="BOOL"))
        outputs = [graph.tensor([1], "INT32"), graph.tensor(shape, type, **details)]
        indices = {"cond_subgraph_index": condition.index, "body_subgraph_index": body.index}
        graph.operator("WHILE", [[rounds or 1], x], outputs, **indices)
        graph.output(outputs[1])
        body.output(body.add("SUB", body.input([1], "INT32"), [1 if rounds else 0]))
        graph, x = body, body.input(shape, type, **details)
    graph.output(step(graph, x))
    return main.build()


def chain(name, length, *operands, **options):
    """A step that applies an operator again and again."""

    def step(b, x):
        constants = [b.constant(operand) for operand in operands]
        for _ in range(length):
            x = b.add(name, x, *constants, name="", **options)
        return x

    return step


def call(b, x, index):
    return b.add("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=index)


def branch(b, x, index):
    """A call that is never inlined."""
    return b.add("IF", [True], x, like=x, then_subgraph_index=index, else_subgraph_index=index)


def call_tree(depth, branches=2, between=lambda b, x, branch: x, shape=(1,), call=call):
    """Each subgraph calls the next one several times."""
    main = Builder()
    for graph in [main, *(main.subgraph() for _ in range(depth))]:
        x = graph.input(shape, name="")
        for number in range(branches if graph.index < depth else 0):
            x = call(graph, between(graph, x, number), graph.index + 1)
        graph.output(graph.add("NEG", x, name=""))
    return main.build()


def recursion():
    b = Builder()
    b.output(call(b, b.input([1]), 0))
    return b.build()


def many(count, make):
    """The outputs of `make(builder, x)`, all alive at once. `x` is one float."""
    b = Builder()
    x = b.input([1])
    b.output(*(make(b, x) for _ in range(count)))
    return b.build()


def spread(b, x, size):
    return b.add("BROADCAST_TO", x, [size])


def ones(b, shape):
    return b.add("FILL", shape, np.float32(1), type="FLOAT32")


def sparse_zeros(b, size):
    row = ir.SparseDimension("SPARSE_CSR", 0, (0, 1), (0,))
    return b.tensor([size], data=bytes(4), sparsity=ir.Sparsity((0,), (), (row,)))


def assigned(b, x, size):
    assign(b, str(b.tensor()), spread(b, x, size))
    return x


def sized_by_data(b, x, size):
    """A tensor whose shape only the run decides."""
    return ones(b, b.add("ADD", _zero(b, x), [size]))


def first(b, x):
    return b.add("SLICE", x, [0], [1])


# Ways to have memory, each for a tensor of `size` floats.
HOARDS = {
    "outputs": spread,
    "folded constants": lambda b, x, size: b.add("GATHER", ones(b, [size]), _zero(b, x)),
    "sparse constants": lambda b, x, size: b.add("GATHER", sparse_zeros(b, size), _zero(b, x)),
    "variable tensors": lambda b, x, size: first(b, b.variable([size])),
    "resource variables": assigned,
    "shapes from data": sized_by_data,
}


def _zero(b, x):
    return b.add("CAST", b.add("SUB", x, x), type="INT32")
