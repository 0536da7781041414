"""What is derived from a model's constants is held once."""

import numpy as np
import pytest

from tests.support.graphs import compiler, convolve, prepared
from tests.support.native import compiled_runs, fenced, on_cpu
from tests.support.oracle import assert_same, random_values
from tests.support.recurrent import lstm_model, svdf_model
from tflparse import Builder
from tflrun import load_model
from tflrun.native.cpu import available_cpus

RNG = np.random.default_rng(0)
FLOATS = RNG.normal(size=(200, 512)).astype(np.float32)
BYTES = RNG.integers(-127, 128, FLOATS.shape).astype(np.int8)


def run_at(builder, shapes, type="FLOAT32"):
    """The compiled run for each shape, once it is seen to give what NumPy gives."""
    plain, compiled = (load_model(builder.build(), backend=name) for name in ("numpy", "native"))
    with compiled_runs() as runs, fenced():
        for shape in shapes:
            x = random_values(np.random.default_rng(shape), shape, type)
            assert_same(compiled.invoke(x), list(plain.invoke(x)), 1e-4, 1e-3)
    assert len(runs) == len(shapes)
    return runs


def shared_bytes(runs):
    return sum(buffer.size for buffer in {buffer for run in runs for buffer in run.shared})


@pytest.mark.parametrize("cpu", available_cpus(), ids=lambda cpu: cpu.name)
@pytest.mark.parametrize("format", ["float", "hybrid", "int8"])
def test_a_dense_layer_is_packed_once_for_every_batch_size(cpu, format):
    b, type = Builder(), "INT8" if format == "int8" else "FLOAT32"
    given, result = ({"scale": 0.02, "zero_point": 3}, {"scale": 0.5}) if format == "int8" else ({}, {})
    weights = FLOATS if format == "float" else b.constant(BYTES, scale=0.01, zero_point=0)
    b.output(b.add("FULLY_CONNECTED", b.input([1, 512], type, **given), weights, None, **result))
    with on_cpu(cpu):
        runs = run_at(b, [(rows, 512) for rows in (1, 2, 3, 8, 17, 64, 65, 130)], type)
    size = (FLOATS if format == "float" else BYTES).nbytes
    assert size <= shared_bytes(runs) == shared_bytes(runs[:1]) < 1.2 * size
    assert runs[0].bytes < size / 10


@pytest.mark.parametrize(
    ("name", "shape", "layouts"),
    [("CONV_2D", (40, 5, 5, 24), 1), ("CONV_2D", (40, 3, 3, 24), 3), ("DEPTHWISE_CONV_2D", (1, 3, 3, 24), 1)],
    ids=["direct", "winograd", "depthwise"],
)
def test_a_convolution_is_packed_once_for_each_algorithm(name, shape, layouts):
    b = Builder()
    b.output(convolve(b, b.input([1, 3, 3, 24]), shape, name))
    runs = run_at(b, [(1, 3, 3, 24), (2, 4, 5, 24), (1, 12, 12, 24), (3, 20, 9, 24)])
    assert len({buffer for run in runs for buffer in run.shared}) == layouts + 1  # and the biases


def test_winograd_keeps_no_copy_of_the_plain_filters():
    b = Builder()
    b.output(convolve(b, b.input([1, 12, 12, 24]), (40, 3, 3, 24), "CONV_2D"))
    graph = prepared(b)
    filters = graph.nodes[0].form.weights.value
    assert sum(np.shares_memory(x.data, filters) for x in compiler().compile(graph).shared) == 1


def test_layers_share_weights_but_not_what_their_scales_and_biases_decide():
    b = Builder()
    x, weights = (
        b.input([1, 512], "INT8", scale=0.02, zero_point=3),
        b.constant(BYTES, scale=0.01, zero_point=0),
    )
    shifted = b.add("QUANTIZE", x, scale=0.02, zero_point=-9)
    bias = b.constant(np.arange(200, dtype=np.int32) * 99)
    for source, offset, scale in (x, None, 0.5), (x, bias, 0.5), (x, None, 0.7), (shifted, None, 0.5):
        b.output(b.add("FULLY_CONNECTED", source, weights, offset, scale=scale))
    (run,) = run_at(b, [(2, 512)], "INT8")
    assert sum(buffer.size >= BYTES.nbytes for buffer in run.shared) == 1


def test_a_constant_operand_is_held_once():
    b = Builder()
    b.output(b.add("ADD", b.input([1, 200, 512]), FLOATS))
    assert shared_bytes(run_at(b, [(1, 200, 512), (2, 200, 512)])) == FLOATS.nbytes


@pytest.mark.parametrize("kind", ["float", "hybrid", "int8", "svdf"])
def test_recurrent_weights_are_packed_once(kind):
    rng = np.random.default_rng(0)
    if kind == "svdf":
        b = svdf_model(rng, "int8", "INT16")
    else:
        b = lstm_model(rng, "UNIDIRECTIONAL_SEQUENCE_LSTM", kind, set(), fused_activation_function="TANH")
    graph, shared = prepared(b), compiler()
    first, second = shared.compile(graph), shared.compile(graph)
    assert first.shared == second.shared != []
    assert len(first.arena.constants) - len(first.shared) == (kind == "svdf")  # its biases
