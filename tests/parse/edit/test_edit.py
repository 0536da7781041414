import numpy as np
import pytest

import tflparse
from tests.support import corpus
from tests.support.corpus import FIXTURES
from tests.support.oracle import assert_same, random_values, rounds, run_litert
from tflparse import Builder, InputError, UnsupportedError
from tflparse.edit import declare_shapes, rename_tensor, replace_weight, set_batch_size
from tflparse.values import read_constant


@pytest.fixture
def digits():
    model = tflparse.parse(FIXTURES / "digits_int8.tflite")
    yield model
    assert model == tflparse.parse(FIXTURES / "digits_int8.tflite"), "an edit changed its argument"


def weight(model, name):
    (tensor,) = (tensor for tensor in model.subgraphs[0].tensors if tensor.name == name)
    return read_constant(model, tensor), tensor.quantization


def test_renaming(digits):
    renamed = rename_tensor(digits, "image", "pixels")
    assert renamed.subgraphs[0].tensors[0].name == "pixels"
    assert rename_tensor(renamed, "pixels", "image") == digits
    with pytest.raises(InputError, match="already named 'pool'"):
        rename_tensor(digits, "conv", "pool")


def test_a_shared_buffer_keeps_its_other_users():
    b = Builder()
    first, second = b.constant([1.0, 2.0], name="first"), b.constant([0.0, 0.0])
    b.output(b.add("ADD", b.input([2]), first), b.add("NEG", second))
    model = b.build()
    tensors = model.subgraphs[0].tensors
    tensors[second].buffer = tensors[first].buffer
    tensors[-1].buffer = len(model.buffers)  # "no data", which a new buffer must not change
    got = run_litert(replace_weight(model, "first", [5, 6]), np.float32([1, 1]))
    assert_same(got, [np.float32([6, 7]), np.float32([-1, -2])])


@pytest.mark.parametrize(("name", "shape"), [("depthwise/weights", -1), ("dense/weights", (-1, 1))])
def test_real_values_are_quantized_per_channel(digits, name, shape):
    stored, quantization = weight(digits, name)
    real = -(stored + 0.4) * np.reshape(quantization.scale, shape)
    edited = replace_weight(digits, name, real, quantize=True)
    assert_same(weight(edited, name)[0], -stored)
    assert sorted(map(len, edited.buffers)) == sorted(map(len, digits.buffers))


@pytest.mark.parametrize(
    ("name", "values", "quantize", "message"),
    [
        ("conv", np.zeros((1, 8, 8, 12), int), False, "not a constant"),
        ("dense/bias", np.zeros(9, int), False, r"shape \[10\]"),
        ("dense/bias", np.zeros(10), False, "quantize=True"),
        ("conv/weights", np.full((12, 3, 3, 1), 200), False, "-128 to 127"),
        ("conv/weights", np.full((12, 3, 3, 1), 200.0), True, "-128 to 127"),
    ],
)
def test_bad_replacements(digits, name, values, quantize, message):
    with pytest.raises(InputError, match=f"'{name}'.*{message}"):
        replace_weight(digits, name, values, quantize=quantize)


def test_a_lone_zero_point_serves_every_channel():
    b = Builder()
    b.output(b.constant([0, 0], "INT8", scale=[0.5, 0.25], name="w"))
    model = b.build()
    model.subgraphs[0].tensors[0].quantization.zero_point = (3,)
    assert weight(replace_weight(model, "w", [1.0, 1.0], quantize=True), "w")[0].tolist() == [5, 7]


@pytest.mark.parametrize("size", [-2, 2**31])
def test_a_size_that_no_file_holds(digits, size):
    with pytest.raises(InputError, match="is no shape"):
        declare_shapes(digits, {"pool": [size]})


def assert_batches(model, samples, tolerance=1e-5):
    """LiteRT, given all samples at once and resizing nothing, gives what it gave for each."""
    batched = set_batch_size(model, len(samples))
    singly = [run_litert(model, sample, resolver="optimized") for sample in samples]
    want = [np.concatenate(parts) for parts in zip(*singly, strict=True)]
    graph, stacked = batched.subgraphs[0], np.concatenate(samples)
    declared = [graph.tensors[index].shape for index in (*graph.inputs, *graph.outputs)]
    assert declared == [array.shape for array in (stacked, *want)]
    assert_same(run_litert(batched, stacked, resolver="optimized"), want, tolerance, tolerance)
    return batched


def test_the_batch_size_goes_there_and_back(digits):
    samples = random_values(next(rounds("digits")), (5, 1, 8, 8, 1), "INT8")
    assert set_batch_size(assert_batches(digits, samples), 1) == digits


def one_operator(name, operands, shape, options):
    b = Builder()
    x = b.input([1, 2, 3, 1])
    b.output(b.add(name, *(x if each == "x" else each for each in operands), shape=shape, like=x, **options))
    return b.build()


ONES = [1, 1, 1, 1]
UPSAMPLE = {"padding": "SAME", "stride_h": 2, "stride_w": 2}


@pytest.mark.parametrize(
    ("name", "operands", "shape", "options"),
    [
        ("RESHAPE", ["x", [2, 3]], [2, 3], {}),
        ("RESHAPE", ["x", [1, -1]], [1, 6], {}),
        ("RESHAPE", ["x"], [1, 6], {"new_shape": [1, 6]}),
        ("SLICE", ["x", [0, 1, 0, 0], [1, 1, 2, 1]], [1, 1, 2, 1], {}),
        ("STRIDED_SLICE", ["x", [0, 0, 0, 0], ONES, ONES], ONES, {}),
        ("STRIDED_SLICE", ["x", [0, 1], [0, 2], [1, 1]], [1, 3, 1], {"end_mask": 1, "shrink_axis_mask": 2}),
        ("TRANSPOSE_CONV", [[1, 4, 6, 1], [[[[2.0]]]], "x"], [1, 4, 6, 1], UPSAMPLE),
        ("TRANSPOSE", ["x", [0, 3, 1, 2]], [1, 1, 2, 3], {}),
        ("MEAN", ["x", [1, -2]], [1, 1], {}),
        ("MUL", ["x", [[1.0], [2.0], [3.0]]], [1, 2, 3, 1], {}),
        ("ADD_N", ["x", "x"], [1, 2, 3, 1], {}),
        ("CONCATENATION", ["x", "x"], [1, 2, 3, 2], {"axis": -1}),
        ("GATHER", ["x", [2, 0]], [1, 2, 2, 1], {"axis": 2}),
        ("SQUEEZE", ["x"], [1, 2, 3], {"squeeze_dims": [3]}),
        ("BATCH_MATMUL", ["x", "x"], [1, 2, 3, 3], {"adj_y": True}),
    ],
)
def test_operators_that_keep_samples_apart(name, operands, shape, options):
    samples = random_values(next(rounds(name)), (3, 1, 2, 3, 1))
    assert_batches(one_operator(name, operands, shape, options), samples)


@pytest.mark.parametrize(
    ("name", "operands", "shape", "options"),
    [
        ("MEAN", ["x", [-4]], [1, 2, 3, 1], {"keep_dims": True}),
        ("SUM", ["x", [0, 1, 2, 3]], [], {}),
        ("TRANSPOSE", ["x", [3, 1, 2, 0]], [1, 2, 3, 1], {}),
        ("CONCATENATION", ["x", "x"], [2, 2, 3, 1], {"axis": 0}),
        ("CONCATENATION", ["x", np.ones((1, 2, 3, 1), "f").tolist()], [1, 2, 3, 2], {"axis": 3}),
        ("ADD", ["x", np.ones((2, 1, 1, 1), "f").tolist()], [2, 2, 3, 1], {}),
        ("ADD_N", ["x", np.ones((1, 2, 3, 1), "f").tolist()], [1, 2, 3, 1], {}),
        ("ATAN2", ["x", np.ones((1, 2, 3, 1), "f").tolist()], [1, 2, 3, 1], {}),
        ("SELECT", [[True], "x", np.ones((1, 2, 3, 1), "f").tolist()], [1, 2, 3, 1], {}),
        ("PAD", ["x", [[1, 0], [0, 0], [0, 0], [0, 0]]], [2, 2, 3, 1], {}),
        ("EXPAND_DIMS", ["x", [0]], [1, 1, 2, 3, 1], {}),
        ("GATHER", ["x", [0]], [1, 2, 3, 1], {}),
        ("SQUEEZE", ["x"], [2, 3], {}),
        ("CUSTOM:Mystery", ["x"], [1, 2, 3, 1], {}),
    ],
)
def test_operators_that_would_mix_samples_are_refused(name, operands, shape, options):
    with pytest.raises(UnsupportedError, match=rf"operator 0 \({name}\)"):
        set_batch_size(one_operator(name, operands, shape, options), 3)


def test_a_shared_shape_constant_is_copied():
    b = Builder()
    x, shape = b.input([1, 2, 2]), b.constant([1, 4])
    offsets = b.add("RESHAPE", [1.0, 2.0, 3.0, 4.0], shape, shape=[1, 4])
    b.output(b.add("ADD", b.add("RESHAPE", x, shape, shape=[1, 4]), offsets, shape=[1, 4]))
    assert_batches(b.build(), random_values(next(rounds("shared")), (2, 1, 2, 2)))


@pytest.mark.parametrize("size", [0, 2**31])
def test_absurd_batch_sizes(digits, size):
    with pytest.raises(InputError, match="batch"):
        set_batch_size(digits, size)


@pytest.mark.parametrize(
    "name", ["mlperf_kws_int8", "keras_lstm_mnist_int8", "mp_face_detection_short_range", "har_cnn_int8"]
)
def test_batches_in_published_networks(name):
    case = corpus.case("models", name)
    (sample,) = case.runs[0].inputs
    assert_batches(tflparse.parse(case.model), [sample, np.flip(sample)], tolerance=1e-3)
