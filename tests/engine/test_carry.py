import copy
import pickle
import tracemalloc

import numpy as np
import pytest

from tests.support.native import backends_used, fenced
from tflparse import Builder, ExecutionError, InputError
from tflrun import load_model

backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def accumulator(shape=(2,), type="FLOAT32", result="total", **quantization):
    b = Builder()
    x, total = (b.input(shape, type, name=name, **quantization) for name in ("x", "total_in"))
    new = b.add("ADD", x, total, name="total_out")
    doubled = b.add("ADD", new, new, name="doubled")
    b.output(new, doubled)
    b.signature("step", {"x": x, "total": total}, {result: new, "doubled": doubled})
    return b.build()


def cached(rows=8, width=4, between=None, table_rows=10):
    """Two signatures that write embeddings into one cache, and one that only reads it."""
    table = np.arange(table_rows * width, dtype=np.float32).reshape(table_rows, width)
    main = Builder()
    for b, key, count in ((main, "many", 3), (main.subgraph(), "one", 1)):
        cache, ids, at = b.input([rows, width]), b.input([count], "INT32"), b.input([2], "INT32")
        new = b.add("DYNAMIC_UPDATE_SLICE", cache, b.add("GATHER", table, ids), at, shape=[rows, width])
        total = b.add("SUM", b.add(between, new) if between else new, [0])
        b.output(total, new)
        b.signature(key, {"cache": cache, "ids": ids, "at": at}, {"total": total, "cache": new})
    b = main.subgraph()
    cache = b.input([rows, width])
    b.output(top := b.add("REDUCE_MAX", cache, [0]))
    b.signature("read", {"cache": cache}, {"top": top})
    return main.build(), table


@backends
@pytest.mark.parametrize(
    ("result", "carry"),
    [("total", True), ("sum", {"total": "sum"}), ("sum", {"total_in": "total_out"}), ("sum", {1: "#2"})],
)
def test_an_output_becomes_state(backend, result, carry):
    model = load_model(accumulator(result=result), backend=backend, carry=carry)
    assert [x.name for x in model.inputs + model.outputs] == ["x", "doubled"]
    assert model.state["total"].tolist() == [0, 0]
    x = np.array([1, 2], np.float32)
    assert [model.invoke(x)["doubled"].tolist() for _ in range(3)] == [[2, 4], [4, 8], [6, 12]]
    saved = model.state
    model.state["total"] = [10, 20]
    assert model.signatures["step"].invoke({"x": x})[0].tolist() == [22, 44]
    model.state = saved
    for twin in (copy.copy(model), pickle.loads(pickle.dumps(model))):
        assert twin.invoke(x)[0].tolist() == [8, 16]
    model.reset()
    assert model.invoke(x)[0].tolist() == [2, 4]


@backends
def test_quantised_state_starts_at_its_zero_point(backend):
    model = load_model(accumulator(type="UINT8", scale=0.5, zero_point=100), backend=backend, carry=True)
    assert model.state["total"].tolist() == [100, 100]
    assert model.invoke([1.0, -2.0], quantize=True)[0].tolist() == [2, -4]


@backends
@pytest.mark.parametrize("between", [None, "CUSTOM:Same"])
def test_signatures_share_a_cache(backend, between):
    ir, table = cached(between=between)
    with fenced():
        model = load_model(ir, backend=backend, carry=True, custom_ops={"Same": lambda x: x})
        many, one, read = model.signatures.values()
        want = np.zeros((8, 4), np.float32)
        for entry, ids, at in ((many, [1, 2, 3], 0), (one, [9], 3), (one, [4], 1), (many, [5, 5, 6], 7)):
            want[min(at, 8 - len(ids)) :][: len(ids)] = table[ids]
            assert entry.invoke(ids, [at, 0])["total"].tolist() == want.sum(0).tolist()
            assert np.array_equal(model.state["cache"], want)
        assert read.invoke()["top"].tolist() == want.max(0).tolist()
        with pytest.raises(ExecutionError, match="GATHER"):
            one.invoke([10], [0, 0])
        assert np.array_equal(model.state["cache"], want)


@backends
def test_a_cache_is_updated_in_place(backend):
    ir, _ = cached(rows=1 << 18)
    model = load_model(ir, backend=backend, carry=True)
    assert set(backends_used(model, [1, 2, 3], [0, 0])) == {backend}
    tracemalloc.start()
    model.invoke([1, 2, 3], [3, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    if backend == "native":
        assert model.runtime.plan(model.runtime.declared[0]).whole.__self__.arena.size < 1000


@backends
def test_a_trace_sees_the_cache_and_moves_it_on(backend):
    ir, table = cached()
    model = load_model(ir, backend=backend, carry=True)
    model.invoke([1, 2, 3], [0, 0])
    trace = model.trace([4, 5, 6], [3, 0])
    assert np.array_equal(trace[0][:4], [*table[1:4], [0] * 4])
    assert np.array_equal(model.state["cache"][:6], table[1:7])


@backends
def test_states_may_change_places_and_be_seen_as_outputs(backend):
    b = Builder()
    first, second = b.input([2], name="a"), b.input([2], name="b")
    b.output(
        b.add("ADD", first, [1.0, 1.0], name="next"), first, b.add("RESHAPE", first, [1, 2], name="seen")
    )
    b.output(b.add("NEG", second, name="old"))
    model = load_model(b.build(), backend=backend, carry={"a": "next", "b": "a"})
    results = [model.invoke() for _ in range(3)]
    assert [(seen[0, 0], old[0]) for seen, old in results] == [(0, 0), (1, 0), (2, -1)]


@backends
def test_state_of_a_dynamic_size_may_grow(backend):
    b = Builder()
    past, x = b.input([-1], name="past"), b.input([1])
    b.output(longer := b.add("CONCATENATION", past, x, name="now"), b.add("SUM", longer, [0]))
    b.output(b.add("NEG", longer))
    model = load_model(b.build(), backend=backend, carry={"past": "now"})
    assert [x.shape for x in model.outputs] == [(), (-1,)]
    assert [model.invoke([value])[0] for value in (1.0, 2.0, 3.0)] == [1, 3, 6]
    assert model.state["past"].tolist() == [0, 1, 2, 3]


def test_state_of_a_dynamic_size_is_held_to_the_rest_of_its_shape():
    b = Builder()
    b.output(b.add("ADD", b.input([-1, 2], name="past"), b.input([1, 1]), name="now"))
    model, other = (load_model(b.build(), backend="numpy", carry={"past": "now"}) for _ in range(2))
    model.state["past"] = np.ones((3, 2))
    for shape in ([], [3], [3, 4], [1, 3, 2]):
        with pytest.raises(InputError, match=r"'past' has shape \[-1, 2\], not"):
            model.state["past"] = np.ones(shape)
    model.invoke(np.ones((4, 1, 1)))  # what a call has made can still be restored
    other.state = model.state
    assert other.state["past"].shape == (4, 3, 2)


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        (True, "nothing can be carried.*'x', 'total' and the outputs 'sum', 'doubled'"),
        ({"totl": "sum"}, "no input 'totl' to carry; did you mean 'total'"),
        ({"total": "x"}, "no output 'x' to carry; choose from 'sum', 'doubled'"),
        ({"total": "sum", 1: "doubled"}, "carried twice"),
    ],
)
def test_bad_pairs_are_refused(carry, message):
    with pytest.raises(InputError, match=message):
        load_model(accumulator(result="sum"), carry=carry)


def test_pairs_that_differ_only_in_name_are_suggested():
    b = Builder()
    x, state = b.input([3], name="x"), b.input([2], name="state_in")
    b.output(b.add("NEG", state, name="state_out", shape=[2]), b.add("NEG", x, name="y", shape=[3]))
    with pytest.raises(InputError, match=r"those that are state: x=y, state_in=state_out$"):
        load_model(b.build(), carry=True)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (lambda b, x: b.add("DEQUANTIZE", x, type="FLOAT32"), "INT8 .2. is unlike .* FLOAT32"),
        (lambda b, x: b.add("CONCATENATION", x, x), r"INT8 .2. is unlike .* INT8 \[4\]"),
        (lambda b, x: b.add("QUANTIZE", x, scale=2.0), "quantised differently"),
    ],
)
def test_unlike_tensors_are_refused(operator, message):
    b = Builder()
    b.output(operator(b, b.input([2], "INT8", scale=1.0)))
    with pytest.raises(InputError, match=message):
        load_model(b.build(), carry={0: 1})


@backends
@pytest.mark.parametrize("carry", [True, {"a": "#2", "c": "c"}])
def test_an_output_with_two_names_goes_to_both_inputs(backend, carry):
    b = Builder()
    a, c = b.input([1]), b.input([1])
    b.output(y := b.add("ADD", a, c), z := b.add("NEG", y))
    b.signature("main", {"a": a, "c": c}, {"a": y, "c": y, "z": z})
    model = load_model(b.build(), backend=backend, carry=carry)
    model.state["a"] = [1.0]
    assert [model.invoke()["z"].item() for _ in range(3)] == [-1, -2, -4]
