"""Differential testing: LiteRT and TFLite Micro as oracles, seeded inputs, and a strict comparison."""

import copy
import dataclasses
import os
import zlib

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tflparse
import tflrun
from tests.support import arm64
from tests.support.platforms import WINDOWS, require_optimized_kernels
from tflparse import dtypes

RESOLVERS = {
    "reference": OpResolverType.BUILTIN_REF,
    "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": OpResolverType.BUILTIN,
}
# The targets whose runtime is at hand. No package has TFLite Micro with single rounding.
IN_LITERT = (*RESOLVERS, *(["optimized_arm64"] if arm64.ROOT else []))
WITH_ORACLES = (*IN_LITERT, "micro")
_OTHERWISE_ON_WINDOWS = (
    "ADD CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE EXP FULLY_CONNECTED MEAN MUL QUANTIZE TRANSPOSE_CONV"
)


def tflite_bytes(model):
    """A model, given as IR of either format, as bytes or as a path, in the form that the oracles read."""
    if isinstance(model, os.PathLike):
        return model.read_bytes()
    if isinstance(model, bytes):
        return model
    return tflparse.serialize(model, format="tflite")


class LiteRT:
    """A model loaded in LiteRT. State carries over from one `invoke` to the next."""

    def __init__(self, model, resolver="reference", on_arm=False):
        self.interpreter = (arm64.EmulatedInterpreter if on_arm else Interpreter)(
            model_content=tflite_bytes(model),
            experimental_op_resolver_type=RESOLVERS[resolver],
            num_threads=1,
        )
        self._allocated = False

    def invoke(self, *inputs):
        interpreter = self.interpreter
        feeds = list(zip(interpreter.get_input_details(), map(np.asarray, inputs), strict=True))
        for detail, array in feeds:
            if tuple(detail["shape"]) != array.shape:
                interpreter.resize_tensor_input(detail["index"], np.array(array.shape, np.int32))
                self._allocated = False
        if not self._allocated:
            interpreter.allocate_tensors()
            self._allocated = True
        for detail, array in feeds:
            if array.size:
                interpreter.set_tensor(detail["index"], _in_usual_type(array))
        interpreter.invoke()
        return [self._read(detail) for detail in interpreter.get_output_details()]

    def _read(self, detail):
        if 0 in detail["shape"]:  # LiteRT will not read a tensor that has no memory
            return np.zeros(detail["shape"], detail["dtype"])
        return np.asarray(self.interpreter.get_tensor(detail["index"]))


def _in_usual_type(array):
    """On Windows NumPy has two types of 32 bits, C's int and long, and LiteRT knows only one."""
    return array.view(array.dtype.name) if array.dtype.kind in "iu" else array


class Micro:
    """The same in TFLite Micro. The test is skipped where that is not installed."""

    def __init__(self, model, arena_size=1 << 24):
        runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
        if not isinstance(model, bytes | os.PathLike):
            model = _with_declared_shapes(model)
        content = tflite_bytes(model)
        self._output_count = len(tflparse.parse(content).subgraphs[0].outputs)
        self.interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena_size)

    def invoke(self, *inputs):
        for position, array in enumerate(inputs):
            self.interpreter.set_input(np.asarray(array), position)
        self.interpreter.invoke()
        return [np.array(self.interpreter.get_output(position)) for position in range(self._output_count)]


def _with_declared_shapes(ir):
    """TFLite Micro infers no shapes, so LiteRT supplies those that the model leaves open."""
    graph = copy.deepcopy(ir.subgraphs[0])
    produced = {index for operator in graph.operators for index in operator.outputs}
    undeclared = {i for i in produced if not graph.tensors[i].shape and not graph.tensors[i].has_rank}
    if undeclared:
        interpreter = LiteRT(ir).interpreter
        interpreter.allocate_tensors()
        for detail in interpreter.get_tensor_details():
            if detail["index"] in undeclared:
                graph.tensors[detail["index"]].shape = tuple(detail["shape"].tolist())
    return dataclasses.replace(ir, subgraphs=[graph, *ir.subgraphs[1:]])


def load_oracle(model, target="reference"):
    """The runtime that one of our targets must match, with the model loaded."""
    if target == "optimized_arm64":
        return LiteRT(model, "optimized", on_arm=True)
    return Micro(model) if target == "micro" else LiteRT(model, target)


def run_litert(model, *inputs, resolver="reference"):
    return LiteRT(model, resolver).invoke(*inputs)


def run_micro(model, *inputs):
    return Micro(model).invoke(*inputs)


def assert_same(got, want, rtol=0.0, atol=0.0, label="array"):
    """Shapes and dtypes equal, floats within the tolerance, all else exact. Takes lists of arrays too."""
    __tracebackhide__ = True
    if isinstance(want, list) and all(isinstance(item, np.ndarray) for item in want):
        assert len(got) == len(want), f"{len(got)} outputs, want {len(want)}"
        for position, item in enumerate(want):
            assert_same(got[position], item, rtol, atol, f"output {position}")
        return
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, f"{label} has shape {got.shape}, want {want.shape}"
    if want.dtype.kind in "SO":
        assert got.tolist() == want.tolist(), f"{label} is {got.tolist()}, want {want.tolist()}"
        return
    assert got.dtype == want.dtype, f"{label} has dtype {got.dtype}, want {want.dtype}"
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        if want.dtype.kind in "biu":
            wrong = got != want
        else:
            wrong = ~np.isclose(got.astype(wide), want.astype(wide), rtol, atol, equal_nan=True)
        if not wrong.any():
            return
        distance = np.where(wrong, abs(got.astype(wide) - want.astype(wide)), -1)
    worst = tuple(map(int, np.unravel_index(distance.argmax(), want.shape)))
    raise AssertionError(
        f"{label}: {wrong.sum()} of {want.size} differ; worst at {worst}: {got[worst]}, want {want[worst]}"
    )


def assert_calls_match_litert(ir, calls, rtol=1e-5, atol=1e-6, target="reference", backend="numpy"):
    """Give each tuple of inputs in turn to one model of ours and to the target's runtime."""
    __tracebackhide__ = True
    ours, oracle = tflrun.load_model(ir, backend=backend, target=target), load_oracle(ir, target)
    results = []
    for inputs in calls:
        results.append(ours.invoke(*inputs))
        want = oracle.invoke(*inputs)
        if WINDOWS:
            _require_kernels_as_on_linux(oracle.interpreter, target)
        assert_same(results[-1], want, rtol, atol)
    return results


def _require_kernels_as_on_linux(interpreter, target):
    operators = interpreter._get_ops_details()
    is_optimized = target != "reference" and operators[-1]["op_name"] != "DELEGATE"
    for operator in operators:
        if is_optimized and operator["op_name"] in _OTHERWISE_ON_WINDOWS.split():
            require_optimized_kernels()
        if operator["op_name"] == "SCATTER_ND" and operator["result_types"][0] in (np.int8, np.uint8):
            pytest.skip("Windows has no LiteRT whose SCATTER_ND ignores the zero point, as Linux's does")


def assert_matches_litert(ir, *inputs, rtol=1e-5, atol=1e-6, target="reference", backend="numpy"):
    """Our outputs, once they are shown to equal those of the target's runtime."""
    __tracebackhide__ = True
    return assert_calls_match_litert(ir, [inputs], rtol, atol, target, backend)[0]


def random_values(rng, shape, type="FLOAT32"):
    """Values of a schema type or dtype, one in eight of them an edge value.

    Integers cover their whole range. Floats are finite and of moderate size, so that sums stay comparable.
    """
    name = type if isinstance(type, str) and type.isupper() else dtypes.type_name(type)
    dtype = dtypes.numpy_dtype(name)
    if dtype.kind == "O":
        strings = [rng.bytes(length) + b"." for length in rng.integers(0, 6, np.prod(shape, dtype=int))]
        return np.array(strings, object).reshape(shape)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "c":
        return np.asarray(random_values(rng, shape) + 1j * random_values(rng, shape), dtype)
    if dtype.kind in "iu":
        low, high = dtypes.integer_range(name)
        values = rng.integers(low, high, shape, dtype, endpoint=True)
        edges = [low, low + 1, max(low, -1), 0, 1, high - 1, high]
    else:
        values = rng.standard_normal(shape).astype(dtype)
        edges = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -2.5, 6.0, -8.0, 1e-6]
    return np.where(rng.random(shape) < 1 / 8, rng.choice(np.array(edges, dtype), shape), values)


def rounds(label):
    """Generators seeded by `label`, one for each round of a test. TFLRUN_ROUNDS sets how many."""
    seed = zlib.crc32(str(label).encode())
    for number in range(int(os.environ.get("TFLRUN_ROUNDS", "4"))):
        print(f"{label}: round {number}")  # pytest shows this when the test fails
        yield np.random.default_rng([seed, number])
