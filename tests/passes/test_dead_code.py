from tests.support.graphs import operators, prepared
from tflparse import Builder
from tflrun.passes.dead_code import drop_dead_code


def test_before_and_after():
    b = Builder()
    x, size = b.input([4]), b.input([1], "INT32")
    b.add("SLICE", x, [0], size)
    b.add("GATHER", x, size)  # unread too, but it checks its index
    b.output(b.add("MUL", x, b.add("NEG", [2.0])), b.add("SLICE", x, [1], size))
    graph = prepared(b)
    model = graph.model
    assert operators(graph) == ["SLICE", "GATHER", "NEG", "MUL", "SLICE"]
    assert operators(drop_dead_code(graph)) == ["GATHER", "MUL", "SLICE"]
    assert [y.tolist() for y in model.invoke([1, 2, 3, 4], [2])] == [[-2, -4, -6, -8], [2, 3]]
