import numpy as np

from tests.support.graphs import prepared
from tflparse import Builder


def spliced(b, x, row, i, step=1):
    head, tail = b.add("SLICE", x, [0], i), b.add("SLICE", x, b.add("ADD", i, [step]), [-1])
    return b.add("CONCATENATION", head, row, tail)


def test_before_and_after(monkeypatch):
    b = Builder()
    b.output(b.add("NEG", spliced(b, b.input([3]), b.input([1]), b.input([1], "INT32"))))
    after = prepared(b)
    monkeypatch.setattr("tflrun.engine.preparation.SHAPING", ())
    before = prepared(b)
    assert [node.is_late for node in before.nodes] == [True, False, True, True, True]
    assert [node.is_late for node in after.nodes] == [True, False, True, False, False]
    assert repr(after.nodes[3]).endswith("CONCATENATION(%0, %1, %2) as Overwrite")


def test_one_splice_reveals_the_next():
    b = Builder()
    x, row, i = b.input([3]), b.input([1]), b.input([1], "INT32")
    b.output(y := spliced(b, spliced(b, x, row, i), b.add("NEG", row), i))
    model = prepared(b).model
    assert model.infer_shapes()[y] == (3,)
    assert model.invoke(given := np.float32([1, 2, 3]), [9], [1])[0].tolist() == [1, -9, 3]
    assert given.tolist() == [1, 2, 3]


def test_other_bounds_are_left_alone():
    b = Builder()
    b.output(y := spliced(b, b.input([3]), b.input([1]), b.input([1], "INT32"), step=2))
    model = prepared(b).model
    assert model.infer_shapes()[y] is None
    assert model.invoke([1, 2, 3], [9], [0])[0].tolist() == [9, 3]


def test_a_long_chain_of_splices_is_revealed_only_so_far():
    b = Builder()
    x, row, i = b.input([3]), b.input([1]), b.input([1], "INT32")
    for _ in range(30):
        x = spliced(b, x, row, i)
    graph = prepared(b, x)
    assert sum(node.kernel.in_place is not None for node in graph.nodes) == 8
    assert graph.model.invoke([1, 2, 3], [9], [1])[0].tolist() == [1, 9, 3]
