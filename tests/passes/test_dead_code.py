import numpy as np

from tests.support.graphs import operators
from tflparse import Builder
from tflrun import load_model
from tflrun.passes.dead_code import drop_dead_code
from tflrun.prepare.kernel import GraphKey


def test_before_and_after():
    b = Builder()
    x, i = b.input([4]), b.input([1], "INT32")
    b.add("SLICE", x, [0], i)  # unread, but it checks its bounds
    head, tail = b.add("SLICE", x, [0], i), b.add("SLICE", x, b.add("ADD", i, [1]), [-1])
    b.output(b.add("CONCATENATION", head, b.add("NEG", [2.0]), tail), tail)
    runtime = load_model(b.build(), backend="numpy").runtime
    graph = runtime.prepare(GraphKey(0, ((x, (4,)), (i, (1,))), counters=frozenset([i])))
    assert operators(graph) == ["SLICE", "SLICE", "ADD", "SLICE", "NEG", "CONCATENATION"]
    assert operators(drop_dead_code(graph)) == ["SLICE", "ADD", "SLICE", "CONCATENATION"]
    results = runtime.call(graph, [np.float32([1, 2, 3, 4]), np.int32([2])])
    assert [y.tolist() for y in results] == [[1, 2, -2, 4], [4]]
