"""`auto` chooses by the shapes alone, and compiles only in a shape's first call."""

from unittest import mock

import numpy as np
import pytest

import tflparse
import tflrun
from tests.support.native import backends_used
from tflparse import Builder
from tflrun import load_model
from tflrun.native.compiler import Compiler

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


def test_a_shape_never_waits_twice(compiles):
    b = Builder()
    b.output(b.add("TANH", b.input([-1])))
    model, sizes = load_model(b.build()), [*range(1, 40), *(1 << n for n in range(12))]
    for size in sizes * 2:
        model.invoke(np.zeros(size, np.float32))
    assert compiles.call_count == 12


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
    assert compiles.call_count == 3
    model.invoke([False], VALUES[:3])
    assert compiles.call_count == 3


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
