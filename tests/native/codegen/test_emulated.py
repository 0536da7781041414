"""The paths of the compiled backend that few hosts have, on their real instructions in an emulator."""

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from tests.support.attention import random_attention
from tests.support.cases import Case, fed
from tests.support.control import ROWS, WIDTH, branch, repeat
from tests.support.corpus import FIXTURES
from tests.support.emulation import MODELS, emulated
from tests.support.emulators import Fault
from tests.support.layers import COMPILED_LAYERS, Network, mostly_small_layer
from tests.support.narrow import narrow_layer
from tests.support.native import assert_native_matches_numpy
from tests.support.oracle import assert_same
from tests.support.pointwise import Draw, one_operator, random_model
from tests.support.recurrent import BYTE_FEATURES, Sizes, basic_lstm_model, lstm_model
from tflparse import Builder
from tflrun import load_model
from tflrun.native.cpu import CPUS


@pytest.fixture(params=MODELS)
def path(request):
    with emulated(request.param) as runs:
        yield request.param
    assert runs, "nothing ran in the emulator"


@pytest.fixture
def rng(path):
    return np.random.default_rng(list(path.encode()))


def test_every_path_is_emulated_or_runs_on_common_hosts():
    paths = {f"{cpu.architecture}-{cpu.name}" for cpu in CPUS}
    assert paths - MODELS.keys() == {"x86_64-portable", "x86_64-avx2"}


def run_digits(name, backend):
    image = np.load(FIXTURES / ("digit_int8.npy" if name == "int8" else "digit.npy"))
    return load_model(FIXTURES / f"digits_{name}.tflite", backend=backend).invoke(image)[0]


@pytest.mark.parametrize("name", ["float", "int8"])
def test_whole_network(path, name):
    assert_same(run_digits(name, "native"), run_digits(name, "numpy"), 1e-4, 1e-7)


@pytest.mark.parametrize(
    ("path", "older"), [("x86_64-vnni", "x86_64-avx512"), ("aarch64-dotprod", "aarch64-portable")]
)
def test_the_dot_product_instructions_really_run(path, older):
    with emulated(path, MODELS[older]), pytest.raises(Fault, match=r"Illegal instruction|exception"):
        run_digits("int8", "native")


@pytest.mark.parametrize("format", COMPILED_LAYERS)
def test_random_layers(path, format):
    network = Network(format, path)
    network.check(*(network.random_layer(*layer) for layer in COMPILED_LAYERS[format]))


@pytest.mark.parametrize(
    ("format", "target"),
    [
        ("int8", "xnnpack"),
        ("int16", "reference"),
        ("int16_bias32", "optimized"),
        ("int16_int16", "reference"),
    ],
)
def test_other_roundings_and_int16(path, format, target):
    network, kinds = Network(format, path), ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
    network.check(*map(network.random_layer, kinds), target=target)


@pytest.mark.parametrize(
    ("kind", "type", "block", "rows"),
    [("dynamic", "INT4", 32, 1), ("dynamic", "INT2", "channel", 30), ("dequantized", "INT4", 32, 2)],
)
def test_narrow_weights(rng, kind, type, block, rows):
    assert_native_matches_numpy(*narrow_layer(rng, kind, type, block, rows), atol=1e-4, target="xnnpack")


@pytest.mark.parametrize("queries", [1, 19])
def test_attention(rng, queries):
    ir, inputs = random_attention(rng, "add", (queries, 70, 16))
    assert_native_matches_numpy(ir, *inputs, atol=2e-5)


def test_winograd_on_an_infinity(path):
    network = Network("float32")
    x = network.input(1, 6, 6, 16)
    network.inputs[0][0, 2, 3, 5] = -np.inf
    network.check(network.window("CONV_2D", x, network.weights(19, 3, 3, 16), 19, 144))


def test_outliers_among_small_weights(path):
    network = Network("uint8")
    network.check(mostly_small_layer(network, (1, 3, 5), (37, 1, 1, 128)))


def test_a_remainder_of_two_bytes(path):
    """Under AVX-512 it is stored by an instruction that Bochs needs help with."""
    network = Network("uint8")
    network.check(
        network.window("CONV_2D", network.input(1, 5, 5, 384), network.weights(546, 1, 1, 384), 546, 384)
    )


def test_branches_and_loops(path):
    b, row = Builder(), np.arange(WIDTH, dtype=np.int32)

    def twice(c, x):
        return repeat(c, np.array(2, np.int32), [x], ROWS[:1], lambda c, x: [c.add("ADD", x, x)])

    b.output(*branch(b, b.input([], "BOOL"), [b.input(*ROWS[0])], ROWS[:1], twice, lambda c, x: [x]))
    model = load_model(b.build(), backend="native")
    assert_same([model.invoke(flag, row)[0] for flag in (True, False)], [4 * row, row])


@pytest.mark.parametrize("path", MODELS)
def test_the_dispatcher_of_a_team(path, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr("tflrun.native.runtime.loaded._SHARED_CALL", 0)
    monkeypatch.setattr("tflrun.native.runtime.loaded._SHARED_RUN", 1)
    network = Network("int8")
    with emulated(path) as runs:
        network.check(network.random_layer("CONV_2D 3x3"), threads=2)
    assert [run.threads for run in runs] == [2]


@pytest.mark.parametrize(
    ("name", "type"),
    [
        *((name, "FLOAT32") for name in ("PRELU", "GELU", "SIN", "QUANTIZE", "MEAN", "ARG_MAX", "SOFTMAX")),
        *((name, "INT8") for name in ("ADD", "LOGISTIC", "MEAN", "REDUCE_MAX")),
        *((name, "UINT8") for name in ("MUL", "QUANTIZE", "LOG_SOFTMAX")),
        *((name, "INT16") for name in ("ADD", "DIV", "TANH", "SOFTMAX")),
    ],
)
def test_elementwise_and_reductions(rng, name, type):
    assert_native_matches_numpy(*random_model(rng, name, type), atol=1e-4)


@pytest.mark.parametrize("name", ["MUL", "SOFTMAX"])
def test_bytes_that_are_scaled_in_floats(rng, name):
    assert_native_matches_numpy(*random_model(rng, name, "INT8"), target="xnnpack")


@pytest.mark.parametrize(("name", "type"), [("AVERAGE_POOL_2D", "INT8"), ("MAX_POOL_2D", "FLOAT32")])
def test_pooling(rng, name, type):
    draw, window = Draw(rng, type, "reference"), {"filter_height": 3, "filter_width": 2}
    x = draw.values((1, 7, 6, 70))
    assert_native_matches_numpy(*one_operator(name, x, stride_h=2, stride_w=1, **window))


def test_transposition(rng):
    model, inputs = Case("TRANSPOSE", fed(rng, (2, 37, 19), "INT8"), [0, 2, 1]).build()
    assert_native_matches_numpy(model, *inputs)


@pytest.mark.parametrize("target", ["reference", "optimized"])
def test_resizing(rng, target):
    model, inputs = Case("RESIZE_BILINEAR", fed(rng, (1, 3, 4, 21), "UINT8"), [5, 7]).build()
    assert_native_matches_numpy(model, *inputs, target=target)


@pytest.mark.parametrize("kind", ["float", "hybrid", "int8", "int16"])
def test_recurrent_layers(rng, kind):
    features = set() if kind == "int16" else {"peephole", "projection", "norm"}
    b = lstm_model(rng, "UNIDIRECTIONAL_SEQUENCE_LSTM", kind, features, fused_activation_function="TANH")
    assert_native_matches_numpy(b.build(), *b.calls(1)[0], calls=2)


@pytest.mark.parametrize("kind", ["FLOAT32", "UINT8", "12 intermediates"])
def test_other_lstm_kernels(rng, kind):
    sizes = Sizes(1, 2, 9, 21, 7)
    if kind == "12 intermediates":
        b = lstm_model(rng, "LSTM", "int8", BYTE_FEATURES, 12, sizes)
    else:
        b = basic_lstm_model(rng, kind, sizes)
    assert_native_matches_numpy(b.build(), *b.calls(1)[0], calls=2)
