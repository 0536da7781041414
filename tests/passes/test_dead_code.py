from tests.support.graphs import operators, prepared
from tflparse import Builder
from tflrun.passes.dead_code import drop_dead_code


def test_before_and_after():
    b = Builder()
    x, i = b.input([4]), b.input([1], "INT32")
    b.add("SLICE", x, [0], i)  # unread, but it checks its bounds
    head, tail = b.add("SLICE", x, [0], i), b.add("SLICE", x, b.add("ADD", i, [1]), [-1])
    graph = prepared(b, b.add("CONCATENATION", head, b.add("NEG", [2.0]), tail), tail)
    assert operators(graph) == ["SLICE", "SLICE", "ADD", "SLICE", "NEG", "CONCATENATION"]
    assert operators(drop_dead_code(graph)) == ["SLICE", "ADD", "SLICE", "CONCATENATION"]
    assert [y.tolist() for y in graph.model.invoke([1, 2, 3, 4], [2])] == [[1, 2, -2, 4], [4]]
