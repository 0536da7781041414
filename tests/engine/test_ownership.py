"""What a model holds, how often, and when it lets go."""

import gc
import sys
import tracemalloc
import weakref
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tflparse
import tflrun
from tests.support import hostile
from tests.support.corpus import FIXTURES
from tests.support.platforms import WINDOWS
from tflparse import Builder, ExecutionError, InputError
from tflrun import load_model
from tflrun.engine import runtime

on_both_backends = pytest.mark.parametrize("backend", ["numpy", "native"])
DIGITS, DIGIT = FIXTURES / "digits_int8.tflite", np.load(FIXTURES / "digit_int8.npy")


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def traced_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def stateful():
    b = Builder()
    b.operator("ADD", [total := b.variable([1]), b.add("CUSTOM:Mine", b.input([1]))], [total])
    b.output(b.add("GATHER", total, b.add("CAST", total, type="INT32")))
    return b.build()


def quantized_gelu():
    b = Builder()
    b.output(b.add("GELU", b.input([1], "INT8", scale=0.1)))
    return b.build()


MODELS = {
    "network": lambda: tflparse.parse(DIGITS),
    "loop": lambda: hostile.loop(hostile.chain("ADD", 2, [1.0]), rounds=3),
    "calls": lambda: hostile.call_tree(3),
    "branches": lambda: hostile.call_tree(2, call=hostile.branch),
    "late shapes": lambda: hostile.many(1, lambda b, x: hostile.sized_by_data(b, x, 4)),
    "folded": lambda: hostile.many(1, lambda b, x: b.add("ADD", x, hostile.ones(b, [1 << 16]))),
    "a table from the C library": quantized_gelu,
    "state, a custom operator and an error": stateful,
}


@on_both_backends
@pytest.mark.parametrize("kind", MODELS)
def test_a_dropped_model_leaves_no_cycle(kind, backend, no_collector):
    def use():
        model = load_model(MODELS[kind](), backend=backend, threads=2, custom_ops={"Mine": np.abs})
        inputs = [np.ones(x.shape, x.dtype) for x in model.inputs]
        for run in (model.invoke, model.invoke, model.trace):
            try:
                run(*inputs)
            except ExecutionError:
                assert "error" in kind
        assert model.outputs and model.infer_shapes() and model.state is not None
        return weakref.ref(model.runtime), weakref.ref(model.ir)

    use()  # importing leaves cycles of its own
    gc.collect()
    assert [alive() for alive in use()] == [None, None]
    assert gc.collect() == 0


TOOLS = {
    "random_inputs": tflrun.random_inputs,
    "read_input": lambda model: tflrun.read_input(model, FIXTURES / "digit.png"),
    "benchmark": lambda model: tflrun.benchmark(model.ir, runs=1),
    "evaluate": lambda model: tflrun.evaluate(model, DIGIT, [6]),
    "compare": lambda model: tflrun.compare(model, model, DIGIT),
    "inspect_model": tflrun.inspect_model,
    "check_model": tflrun.check_model,
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_keeps_no_model_alive(tool, no_collector):
    model = load_model(DIGITS)
    TOOLS[tool](model)
    alive = weakref.ref(model.ir)
    del model
    assert alive() is None


def is_mapped(path):
    if WINDOWS:  # which cuts no mapped file short
        with suppress(OSError):
            path.write_bytes(path.read_bytes())
            return False
        return True
    return str(path) in Path("/proc/self/maps").read_text("utf-8")


@pytest.mark.skipif(sys.platform == "darwin", reason="this system does not list mapped files")
@on_both_backends
@pytest.mark.parametrize("how", ["dropped", "closed", "dropped interpreter"])
def test_the_file_is_let_go_at_once(how, backend, tmp_path, no_collector, monkeypatch):
    monkeypatch.setattr("tflparse.files._MAP_FROM_BYTES", 0)
    tflparse.save(two_signatures("FLOAT32"), path := tmp_path / "model.tflite")
    x = np.ones((1, 512), np.float32)
    if how == "dropped interpreter":
        model = tflrun.Interpreter(path, backend=backend)
        kept = model.get_signature_runner("decode")(x=x)
    else:
        model = load_model(path, backend=backend)
        kept = model.signatures["decode"].invoke(x), model.inputs, model.infer_shapes(), model.state
    assert is_mapped(path)
    if how == "closed":
        model.close()
    else:
        del model
    assert kept and not is_mapped(path)


def test_a_closed_model_says_so():
    with load_model(DIGITS) as model:
        (signature,) = model.signatures.values()
        for entry in (model, signature):
            scores = entry.invoke(DIGIT)[0]
    model.close()
    assert scores.argmax() == 6
    for use in (model.invoke, signature.invoke, model.trace, lambda _: model.state, lambda _: model.ir):
        with pytest.raises(InputError, match="has been closed"):
            use(DIGIT)


def test_a_model_is_closed_though_a_traceback_holds_its_plan():
    b = Builder()
    b.output(b.add("GATHER", [1.0, 2.0], b.input([1], "INT32")))
    with pytest.raises(ExecutionError) as caught, load_model(b.build(), backend="native") as model:
        model.invoke(np.int32([1]))
        model.invoke(np.int32([2]))
    with pytest.raises(InputError, match="has been closed"):
        model.invoke(np.int32([1]))
    assert caught.value.operator == 0


def test_a_signature_outlives_its_model(no_collector):
    (signature,) = load_model(DIGITS).signatures.values()
    assert signature.invoke(np.repeat(DIGIT, 3, 0))[0].argmax(1).tolist() == [6] * 3


def two_signatures(kind):
    """One layer of 512 by 512, whose buffer two subgraphs share."""
    b, buffer = Builder(), None
    weights = np.random.default_rng(0).integers(-127, 128, (512, 512))
    for key, graph, rows in (("prefill", b, 100), ("decode", b.subgraph(), 1)):
        details = {"type": "INT8", "scale": 0.5} if kind == "INT8" else {}
        x = graph.input([rows, 512], name="x", **details)
        if kind.startswith("FLOAT"):
            w = stored = graph.constant(weights.astype(kind.lower()))
        else:
            w = stored = graph.constant(weights.astype(np.int8), scale=0.5)
        if kind == "FLOAT16":
            w = graph.add("DEQUANTIZE", stored, type="FLOAT32")
        graph.output(y := graph.add("FULLY_CONNECTED", x, w, None, **details))
        graph.signature(key, {"x": x}, {"y": y})
    ir = b.build()
    for subgraph in ir.subgraphs:
        buffer = subgraph.tensors[stored].buffer = buffer or subgraph.tensors[stored].buffer
    return ir


@pytest.mark.parametrize("backend", ["numpy", "native", "auto"])
@pytest.mark.parametrize("kind", ["FLOAT32", "FLOAT16", "INT8", "DYNAMIC"])
def test_weights_are_held_once_for_all_shapes_and_signatures(kind, backend, traced_bytes):
    def call_all(model, sizes):
        for entry in model.signatures.values():
            for rows in sizes:
                entry.invoke(np.ones((rows, 512), entry.inputs[0].dtype))

    sizes = [1, 2, 3, 5, 8, 13, 21, 66]
    call_all(load_model(two_signatures(kind), backend=backend), sizes)  # imports, and compiles
    model = load_model(two_signatures(kind), backend=backend)
    model.invoke(np.ones((1, 512), model.inputs[0].dtype))
    with_weights = len(large_blocks())
    call_all(model, sizes)
    # Compiled code keeps float16 narrow, so the one float32 copy comes only with the first shape for NumPy.
    assert len(large_blocks()) == with_weights + ((kind, backend) == ("FLOAT16", "auto"))


def large_blocks():
    """Those of the size of the weights, in bytes or wider. An arena is no multiple of that."""
    return [x for x in tracemalloc.take_snapshot().traces if x.size >= 1 << 18 and x.size % (1 << 18) < 6000]


def test_like_operators_with_other_scales_share_nothing():
    b = Builder()
    x = b.input([2], "INT8", scale=0.5)
    b.output(
        *(
            b.add("LOGISTIC", b.add("QUANTIZE", x, scale=s), scale=1 / 256, zero_point=-128)
            for s in (0.5, 0.25)
        )
    )
    first, second = load_model(b.build(), backend="numpy").invoke([1, 2])
    assert first.tolist() == second.tolist() == [31, 59]


def test_the_graphs_that_were_used_last_are_kept():
    b = Builder()
    b.output(b.add("NEG", b.input([1])))
    model = load_model(b.build(), backend="numpy")
    with mock.patch.object(runtime, "prepare_graph", wraps=runtime.prepare_graph) as prepare:
        for size in range(3, 30):
            model.invoke(np.ones(2))
            model.invoke(np.ones(size))
        assert prepare.call_count == 1 + 27
        for size, count in ((29 - 6, 28), (1, 28), (3, 29)):
            model.invoke(np.ones(size))
            assert prepare.call_count == count


def test_a_hot_plan_is_kept_while_another_entry_point_sees_new_shapes():
    b = Builder()
    b.output(y := b.add("NEG", x := b.input([1])))
    b.signature("other", {"x": x}, {"y": y})
    model = load_model(b.build(), backend="native")
    with mock.patch.object(runtime, "prepare_graph", wraps=runtime.prepare_graph) as prepare:
        for size in range(3, 23):
            model.invoke(np.ones(2, np.float32))
            model.signatures["other"].invoke(np.ones(size, np.float32))
    assert prepare.call_count == 1 + 20


def test_a_long_chain_of_folded_constants_is_freed(no_collector):
    b = Builder()
    b.output(b.add("ADD", b.input([1]), hostile.chain("NEG", 3000)(b, b.constant([1.0]))))
    model = load_model(b.build(), backend="numpy")
    alive = weakref.ref(model.runtime.tensor(0, 1).constant)
    assert model.invoke([1])[0] == 2
    del model
    assert alive() is None


def test_a_refused_shape_leaves_no_cycle(no_collector):
    model = load_model(DIGITS, backend="numpy")
    with suppress(InputError):
        model.invoke(np.zeros((1, 8, 8, 1, 1), np.int8))
        pytest.fail("five axes do not suit the model")
    alive = weakref.ref(model.runtime)
    del model
    assert alive() is None
