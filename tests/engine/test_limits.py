"""Each limit refuses what it should, on both backends, and lets real use through."""

import itertools
import time
import tracemalloc

import numpy as np
import pytest

import tflparse
from tests.support import hostile
from tests.support.documents import binary
from tests.support.hostile import chain, loop
from tflparse import Builder, LimitError, Limits
from tflrun import Interpreter, load_model

MIB = 1 << 20
on_both_backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def run(source, backend="numpy", **limits):
    data = source if isinstance(source, bytes) else tflparse.serialize(source)
    model = load_model(data, backend=backend, limits=Limits(**limits))
    return model.invoke(*(np.full(x.shape, b"ab" if x.dtype == object else 1, x.dtype) for x in model.inputs))


def refused(limit, problem=""):
    return pytest.raises(LimitError, match=rf"{problem}.*\(Limits\.{limit}\); raise it .*--limit {limit}=")


@pytest.fixture
def peak_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.fixture
def slow_machine(monkeypatch):
    """The clock moves a second each time that it is read."""
    monkeypatch.setattr(time, "thread_time", itertools.count().__next__)


def doubled(b, x):
    return b.add("CONCATENATION", x, x)


@pytest.mark.parametrize("shape", [[2**31 - 1], [2**31 - 1] * 3, [0, 2**31 - 1, 2**31 - 1]])
@pytest.mark.parametrize("kind", ["input", "variable", "output"])
def test_a_huge_tensor_is_refused_at_load(shape, kind):
    b = Builder()
    b.output(hostile.ones(b, shape) if kind == "output" else getattr(b, kind)(shape))
    with refused("tensor_bytes"):
        load_model(b.build())


@on_both_backends
def test_a_size_from_the_data_is_checked_before_allocating(backend, peak_bytes):
    with refused("tensor_bytes"):
        run(hostile.many(1, lambda b, x: hostile.sized_by_data(b, x, 2**30)), backend)
    assert peak_bytes() < 64 * MIB


@on_both_backends
def test_total_bytes_are_checked_before_allocating(backend, peak_bytes):
    with refused("total_bytes"):
        run(hostile.many(3, lambda b, x: hostile.spread(b, x, 700 * MIB)), backend)
    assert peak_bytes() < 64 * MIB


@on_both_backends
@pytest.mark.parametrize("kind", hostile.HOARDS)
def test_memory_adds_up(kind, backend):
    model = hostile.many(8, lambda b, x: hostile.HOARDS[kind](b, x, MIB))
    assert len(run(model, backend, total_bytes=128 * MIB)) == 8
    with refused("total_bytes"):
        run(model, backend, total_bytes=20 * MIB)


@on_both_backends
def test_an_output_counts_each_time_that_it_is_listed(backend):
    model = hostile.many(1, lambda b, x: hostile.spread(b, x, MIB))
    model.subgraphs[0].outputs *= 10
    with refused("total_bytes"):
        run(model, backend, total_bytes=20 * MIB)


@on_both_backends
def test_the_memory_of_nested_calls_adds_up(backend):
    def model(depth):
        return hostile.call_tree(depth, 1, lambda b, x, _: b.add("NEG", x), [MIB], hostile.branch)

    run(model(1), backend, total_bytes=48 * MIB)
    with refused("total_bytes"):
        run(model(12), backend, total_bytes=48 * MIB)


def test_variables_made_by_a_loop_add_up():
    def assign(b, name):
        b.operator("ASSIGN_VARIABLE", [name, [1.0]], [])
        return b.add("ADD", name, [1])

    with refused("total_bytes"):
        run(loop(assign, type="INT32"), total_bytes=MIB)


@on_both_backends
def test_cached_plans_make_room(backend):
    b = Builder()
    x = b.input([-1])
    b.output(b.add("ADD", x, hostile.ones(b, b.add("SHAPE", x, type="INT32"))))
    model = load_model(b.build(), backend=backend, limits=Limits(total_bytes=24 * MIB))
    for size in range(MIB, MIB + 9):
        assert model.invoke(np.ones(size, np.float32))[0][-1] == 2


@on_both_backends
def test_subgraph_depth(backend):
    with refused("subgraph_depth"):
        run(hostile.recursion(), backend)
    with refused("subgraph_depth"):
        run(hostile.recursion(), backend, subgraph_depth=10**6)
    with refused("subgraph_depth"):
        run(hostile.call_tree(63, 1), backend)
    assert run(hostile.call_tree(63, 1), backend, subgraph_depth=64)[0] == 1


def _staircase(steps):
    """Each subgraph may call the one before, and the main one meets them all, the innermost first."""
    b = Builder()
    x, goes_on, stop = b.input([1]), b.input([1], "BOOL"), b.subgraph()
    stop.output(stop.add("ABS", stop.input([1])))
    stop.input([1], "BOOL")

    def branch(graph, x, goes_on, callee):
        indices = {"then_subgraph_index": callee.index, "else_subgraph_index": stop.index}
        return graph.add("IF", goes_on, x, goes_on, like=x, **indices)

    inner = None
    for graph in [b.subgraph() for _ in range(steps)]:
        given = graph.input([1]), graph.input([1], "BOOL")
        graph.output(graph.add("NEG", branch(graph, *given, inner) if inner else given[0]))
        x, inner = branch(b, x, goes_on, graph), graph
    b.output(x)
    return b.build()


@on_both_backends
def test_the_depth_of_a_subgraph_that_was_first_called_from_higher_up(backend):
    assert run(_staircase(5), backend, subgraph_depth=5)[0] == -1
    with refused("subgraph_depth"):
        run(_staircase(5), backend, subgraph_depth=4)
    assert load_model(_staircase(40), backend=backend).invoke([-2.0], [False])[0] == 2


@on_both_backends
def test_the_depth_of_a_subgraph_whose_shapes_the_data_decides(backend):
    def resized(graph, x, shape, callee):
        indices = {"then_subgraph_index": callee.index, "else_subgraph_index": callee.index}
        return graph.add("IF", [True], graph.add("RESHAPE", x, shape), like=x, **indices)

    b = Builder()
    leaf, inner, outer = (b.subgraph() for _ in range(3))
    leaf.output(leaf.add("NEG", leaf.input([1])))
    inner.output(hostile.branch(inner, inner.input([1]), leaf.index))
    outer.output(resized(outer, outer.input([1]), outer.input([1], "INT32"), inner))
    x, shape = b.input([1]), b.input([1], "INT32")
    indices = {"then_subgraph_index": outer.index, "else_subgraph_index": outer.index}
    b.output(resized(b, x, shape, inner), b.add("IF", [True], x, shape, like=x, **indices))
    assert run(b.build(), backend, subgraph_depth=3)[1] == -1
    with refused("subgraph_depth"):
        run(b.build(), backend, subgraph_depth=2)


@on_both_backends
def test_loop_iterations(backend):
    model = loop(chain("ADD", 1, [1.0]), rounds=50)
    assert run(model, backend, loop_iterations=50)[0] == 51
    with refused("loop_iterations"):
        run(model, backend, loop_iterations=49)


RUNAWAYS = {
    "endless loop": lambda: loop(chain("NEG", 1)),
    "nested loops": lambda: loop(chain("NEG", 1), rounds=100, levels=4),
    "large tensors": lambda: loop(chain("NEG", 1), [MIB]),
    "strings": lambda: loop(chain("REVERSE_V2", 1, [0]), [1000], "STRING"),
    "growing shapes": lambda: loop(lambda b, x: b.add("CONCATENATION", x, hostile.first(b, x))),
    "call tree": lambda: hostile.call_tree(25),
    "tree of shapes": lambda: hostile.call_tree(
        12, 3, lambda b, x, n: b.add("PAD", x, [[0, n * 3**b.index]])
    ),
    "folded constants": lambda: hostile.many(8, lambda b, x: hostile.spread(b, b.constant([1.0]), MIB)),
}


@on_both_backends
@pytest.mark.parametrize("kind", RUNAWAYS)
def test_work(kind, backend):
    with refused("work"):
        run(RUNAWAYS[kind](), backend, work=2_000_000)


@on_both_backends
@pytest.mark.parametrize("type", ["FLOAT32", "STRING"])
def test_a_loop_that_doubles_its_tensor(type, backend):
    with refused("tensor_bytes"):
        run(loop(doubled, type=type), backend, tensor_bytes=MIB)


@pytest.mark.parametrize(
    "model", [loop(chain("NEG", 1)), hostile.many(20, lambda b, x: hostile.spread(b, x, MIB))]
)
def test_the_clock_stops_what_is_slower_than_its_estimate(model, slow_machine):
    with refused("work", "8.0 s of CPU time"):
        run(model)


@pytest.mark.parametrize(
    "name, type", [("FLOOR_MOD", "FLOAT32"), ("STABLEHLO_REMAINDER", "FLOAT64"), ("DIV", "FLOAT16")]
)
def test_slow_arithmetic_is_charged_before_it_starts(name, type):
    def model(name, type):
        b = Builder()
        b.output(b.add(name, x := b.input([MIB], type), x))
        return b.build()

    run(model("DIV", "FLOAT32"), work=4 * MIB)
    with refused("work", "steps of work in one call"):
        run(model(name, type), work=4 * MIB)


def test_a_custom_operator_may_take_its_time(monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "thread_time", lambda: now[0])

    def slow(x):
        now[0] += 100
        return x

    model = load_model(loop(chain("CUSTOM:Slow", 1), [MIB], rounds=3), custom_ops={"Slow": slow})
    model.invoke(np.ones(MIB, np.float32))
    assert now == [300]


def test_signatures_share_the_budget_for_loading():
    def model(signatures):
        b = Builder()
        for graph in [b, *(b.subgraph() for _ in range(signatures - 1))]:
            graph.output(chain("NEG", 5)(graph, graph.input([1])))
            graph.signature(str(graph.index), {}, {})
        return b.build()

    load_model(model(1), limits=Limits(work=1_000_000))
    with refused("work"):
        load_model(model(4), limits=Limits(work=1_000_000))


def test_a_larger_model_may_work_more_but_not_by_sharing_its_bytes():
    model = loop(chain("NEG", 1), rounds=1000)
    model.buffers.append(bytes(100_000))
    assert run(model, work=500_000)[0] == 1
    model = tflparse.parse(tflparse.serialize(loop(chain("NEG", 1), rounds=1000)))
    model.buffers += [memoryview(bytes(1000))] * 100
    with refused("work"):
        load_model(model, limits=Limits(work=500_000)).invoke([1.0])


@on_both_backends
def test_a_larger_input_may_work_more(backend):
    def call(declared, given, length):
        b = Builder()
        b.output(chain("NEG", length)(b, b.input([declared], "INT8")))
        model = load_model(b.build(), backend=backend, limits=Limits(work=10_000_000))
        return model.invoke(np.ones(given, np.int8))[0][-1]

    assert call(1, 8 * MIB, 2) == 1
    assert call(8 * MIB, 8 * MIB, 1) == -1
    for size, length in (
        (8 * MIB, 2),
        (64 * MIB, 1),
    ):  # what the file itself declares earns less, and only so far
        with refused("work"):
            call(size, size, length)


def test_the_defaults_admit_a_4k_frame_and_a_large_vocabulary():
    b, options = Builder(), {"stride_h": 1, "stride_w": 1, "padding": "SAME"}
    x = b.add("CONV_2D", b.input([1, 2160, 3840, 1]), np.ones([64, 3, 3, 1], np.float32), None, **options)
    table = b.add("DEQUANTIZE", b.input([262144, 2560], "INT8", scale=0.5), type="FLOAT32")
    b.output(x, b.add("FULLY_CONNECTED", b.input([1, 2560]), table, None))
    assert [y.shape for y in load_model(b.build()).outputs] == [(1, 2160, 3840, 64), (1, 262144)]


def test_only_numpy_is_charged_for_its_wide_copies():
    b = Builder()
    b.output(
        b.add("SOFTMAX", b.input([1 << 15, 32], "INT8", scale=0.1), scale=1 / 256, zero_point=-128, beta=1.0)
    )
    assert (run(b.build(), "native", total_bytes=8 * MIB)[0] == -120).all()
    with refused("total_bytes"):
        run(b.build(), "numpy", total_bytes=8 * MIB)


def test_the_drop_in_takes_limits():
    content = tflparse.serialize(hostile.many(1, lambda b, x: hostile.spread(b, x, MIB)))
    Interpreter(model_content=content).allocate_tensors()
    with refused("tensor_bytes"):
        Interpreter(model_content=content, limits=Limits(tensor_bytes=MIB)).allocate_tensors()


def test_a_long_loop_runs():
    assert run(loop(chain("ADD", 1, [1.0]), rounds=100_000), "auto")[0] == 100_001


def windowed(name, *operands, **options):
    b = Builder()
    b.output(b.add(name, b.input([1, 4, 4, 1]), *operands, stride_h=1, stride_w=1, padding="SAME", **options))
    return b.build()


@on_both_backends
@pytest.mark.parametrize("name", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_a_huge_window_on_a_small_image_costs_little(name, backend):
    model = windowed(name, filter_height=2**31 - 1, filter_width=2**31 - 1)
    np.testing.assert_array_equal(run(model, backend, total_bytes=MIB)[0], np.ones([1, 4, 4, 1]))


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_a_huge_dilation_is_refused_at_load(name):
    weights = np.ones([1, 3, 3, 1], np.float32)
    with refused("total_bytes"):
        load_model(windowed(name, weights, None, dilation_h_factor=2**30, dilation_w_factor=2**30))


def test_sparse_expansion():
    with refused("expanded_bytes"):
        run(hostile.many(1, lambda b, x: b.add("ADD", x, hostile.sparse_zeros(b, 100 * MIB))))


def test_code_bytes():
    model = loop(chain("TANH", 1), [100], rounds=500)
    with refused("code_bytes"):
        run(model, "native", code_bytes=64)
    np.testing.assert_allclose(run(model, "auto", code_bytes=64)[0], run(model)[0])


def test_json_depth():
    for limits in (Limits(), Limits(json_depth=10**6)):
        with refused("json_depth"):
            tflparse.parse(b"{subgraphs:" + b"[" * 100_000, limits=limits)


@pytest.mark.parametrize(
    "make",
    [
        lambda tensors: binary({"subgraphs": [{"tensors": [{}] * tensors}]}),
        lambda tensors: b"{subgraphs: [{tensors: [" + b"{}," * tensors + b"]}]}",
    ],
    ids=["binary", "json"],
)
def test_a_file_that_is_all_structure(make):
    limits = Limits(expanded_bytes=MIB)
    assert len(tflparse.parse(make(500), limits=limits).subgraphs[0].tensors) == 500
    with refused("expanded_bytes", "so many"):
        tflparse.parse(make(5000), limits=limits)
