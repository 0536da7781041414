"""`auto` chooses by the shapes alone, and compiles only in a shape's first call."""

import time
from unittest import mock

import numpy as np
import pytest

import tflparse
import tflrun
from tests.support import hostile
from tests.support.corpus import FIXTURES
from tests.support.layers import random_layer
from tests.support.native import backends_used
from tests.support.oracle import assert_same
from tflparse import Builder
from tflrun import load_model
from tflrun.engine.backend import CompiledBackend
from tflrun.native.codegen import toolchain
from tflrun.native.compiler import Compiler
from tflrun.ops.common import contractions, layer

VALUES = np.random.default_rng(0).normal(size=(64, 100)).astype(np.float32)


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFLRUN_CACHE", str(tmp_path))


@pytest.fixture
def compiles():
    with mock.patch.object(Compiler, "__init__", autospec=True, side_effect=Compiler.__init__) as spy:
        yield spy


def squash(b, rows=3):
    b.output(b.add("TANH", b.add("FULLY_CONNECTED", b.input([rows, 100]), VALUES, None)))
    return b


def test_declared_sizes_and_powers_of_two_are_compiled():
    model = load_model(squash(Builder()).build())
    compiled = [rows for rows in range(1, 20) if backends_used(model, VALUES[:rows]) == ["native"]]
    assert compiled == [1, 2, 3, 4, 8, 16]


def test_the_bits_depend_neither_on_earlier_calls_nor_on_the_cache():
    ir = squash(Builder()).build()

    def bits(sizes, backend="auto"):
        model = load_model(ir, backend=backend)
        return {(rows, model.invoke(VALUES[:rows])[0].tobytes()) for rows in sizes}

    sizes = list(range(1, 14))
    cold = bits(sizes * 2 + [5] * 300)
    assert len(cold) == len(sizes)
    assert bits(sizes, "native") != cold != bits(sizes, "numpy"), "the backends must differ to show anything"
    assert bits(sizes[::-1]) == cold


def test_changing_shapes_neither_compile_nor_push_out_compiled_ones(compiles):
    b = Builder()
    b.output(b.add("TANH", b.input([-1])))
    model = load_model(b.build())
    for size in [*range(1, 100)] * 2:
        model.invoke(np.zeros(size, np.float32))
    assert compiles.call_count == 7


def test_a_shape_never_waits_for_llvm_twice(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TFLRUN_CACHE", str(tmp_path / "file"))  # nothing can be cached
    b = Builder()
    b.output(b.add("TANH", b.input([-1])))
    model, counts = load_model(b.build()), []
    with mock.patch.object(toolchain, "compile_text", wraps=toolchain.compile_text) as llvm:
        for _ in range(2):
            for power in range(12):
                model.invoke(np.zeros(1 << power, np.float32))
            counts.append(llvm.call_count)
    assert counts[0] == counts[1] >= 12


def test_branches_and_loops_are_compiled_with_their_caller(compiles):
    b = Builder()
    one, other = squash(b.subgraph()), b.subgraph()
    other.output(other.add("FULLY_CONNECTED", other.input([3, 100]), -VALUES, None))
    b.output(
        b.add(
            "IF",
            b.input([1], "BOOL"),
            b.input([3, 100]),
            type="FLOAT32",
            then_subgraph_index=one.index,
            else_subgraph_index=other.index,
        )
    )
    model = load_model(b.build())
    model.invoke([True], VALUES[:3])
    assert compiles.call_count == 1
    model.invoke([False], VALUES[:3])
    assert compiles.call_count == 1


@pytest.mark.parametrize(("backend", "count"), [("auto", 0), ("native", 3)])
def test_shapes_that_the_data_decides_stall_no_stream(compiles, backend, count):
    b = Builder()
    body = b.subgraph()
    body.output(body.add("TANH", body.input([-1])))
    some = b.add("SLICE", b.input([9]), [0], b.input([1], "INT32"))
    b.output(b.add("CALL", some, subgraph=body.index))
    model = load_model(b.build(), backend=backend)
    model.invoke(VALUES[0, :9], [3])
    compiles.reset_mock()
    for size in range(2, 10):
        assert model.invoke(VALUES[0, :9], [size])[0].shape == (size,)
    assert compiles.call_count == count


@pytest.mark.parametrize("preserve", [False, True])
def test_the_drop_in_compiles_when_it_allocates(compiles, preserve):
    content = tflparse.serialize(squash(Builder()).build())
    interpreter = tflrun.Interpreter(model_content=content, experimental_preserve_all_tensors=preserve)
    for count, rows in enumerate((3, 8), 1):
        interpreter.resize_tensor_input(0, [rows, 100])
        interpreter.allocate_tensors()
        assert compiles.call_count == count
        interpreter.set_tensor(0, VALUES[:rows])
        interpreter.invoke()
        assert compiles.call_count == count


def test_a_few_other_shapes_are_compiled_where_no_bit_can_show_it():
    model, digit = load_model(FIXTURES / "digits_int8.tflite"), np.load(FIXTURES / "digit_int8.npy")
    sizes = [10, 3, 4, 7, 9, 11, 12, 10]
    compiled = [n for n in sizes if backends_used(model, np.repeat(digit, n, 0)) == ["native"]]
    assert compiled == [10, 3, 4, 7, 9, 10]


def test_a_slow_compiler_fails_no_call(monkeypatch):
    now, compile = [0], Compiler.compile

    def slowly(*arguments):
        now[0] += 100
        return compile(*arguments)

    monkeypatch.setattr(time, "thread_time", lambda: now[0])
    monkeypatch.setattr(Compiler, "compile", slowly)
    model = load_model(
        hostile.call_tree(2, 2, lambda b, x, _: b.add("FLOOR_DIV", x, [1.0]), call=hostile.branch)
    )
    assert model.invoke([3])[0] == -3 and now[0] >= 300


def test_a_small_file_cannot_ask_for_many_functions(compiles):
    tree = hostile.call_tree(
        5, 3, lambda b, x, n: b.add("PAD", x, [[0, n * 3**b.index]]), call=hostile.branch
    )
    assert load_model(tree).invoke([1])[0][0] == 1
    assert compiles.call_count == 0


def test_a_float_tail_in_numpy_keeps_an_integer_model_to_regular_shapes():
    b = Builder()
    turned = b.add("TRANSPOSE", b.input([1, 8], "INT8", scale=0.1), [1, 0], scale=0.1)
    b.output(b.add("REDUCE_PROD", b.add("DEQUANTIZE", turned, type="FLOAT32"), [0]))
    model = load_model(b.build())
    assert backends_used(model, np.ones((8, 8), np.int8)) == ["native", "numpy"]
    assert set(backends_used(model, np.ones((9, 8), np.int8))) == {"numpy"}


def test_inferring_shapes_leaves_those_few_to_the_calls():
    model, digit = load_model(FIXTURES / "digits_int8.tflite"), np.load(FIXTURES / "digit_int8.npy")
    for rows in 3, 5, 6, 7:
        model.infer_shapes((rows, *digit.shape[1:]))
    assert backends_used(model, np.repeat(digit, 10, 0)) == ["native"]


def test_how_an_input_lies_in_memory_changes_no_bit():
    b = Builder()
    b.output(b.add("SUM", b.input([-1, 300]), [0, 1]))
    model, x = load_model(b.build()), np.random.default_rng(0).standard_normal((301, 300), np.float32)
    unaligned = np.frombuffer(b"00" + x.tobytes(), np.float32, offset=2).reshape(x.shape)
    twins = [unaligned, np.asfortranarray(x), np.asfortranarray(x, np.float64)]
    assert [model.invoke(twin)[0] for twin in twins] == [model.invoke(x)[0]] * 3


@pytest.mark.parametrize("format", ["int8_per_tensor", "uint8", "int16_per_tensor", "hybrid"])
@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "CONV_2D", "BATCH_MATMUL"])
def test_weights_that_stay_narrow_give_the_same_bits(kind, format, monkeypatch):
    def leave_to_numpy(backend, key, declared, is_foreseen, prepare):
        return prepare(key._replace(compiled=False))

    monkeypatch.setattr(CompiledBackend, "choose", leave_to_numpy)
    monkeypatch.setattr(layer, "_FEW_WEIGHTS", 0)
    monkeypatch.setattr(contractions, "_WIDENED_ELEMENTS", 1)
    monkeypatch.setattr(contractions, "_WIDENED_UNITS", 3)
    monkeypatch.setattr(layer, "NarrowMatrix", spy := mock.Mock(wraps=layer.NarrowMatrix))
    rng = np.random.default_rng(0)
    for _ in range(20):
        ir, inputs = random_layer(rng, kind, format)
        got, want = (load_model(ir, backend=name).invoke(*inputs)[0] for name in ("auto", "numpy"))
        assert_same(got, want, 0, 0)
    assert spy.called
