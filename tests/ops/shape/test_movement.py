"""The operators that move elements: against LiteRT, on known traps, and on what they must refuse."""

import numpy as np
import pytest

import tflrun
from tests.support import movement_cases
from tests.support.cases import Case, Fed, Stored, floats, ints, typed_cases
from tests.support.oracle import rounds
from tflparse import Builder, ExecutionError, InputError, LimitError, ValidationError


@pytest.mark.parametrize(("make", "type"), typed_cases(movement_cases.MAKERS))
def test_matches_litert(make, type):
    for rng in rounds(f"{make.__name__} {type}"):
        make(rng, type).assert_matches_litert(feed_constants=rng.random() < 0.3)


def ones(*shape):
    return Fed(np.ones(shape, np.float32))


def int8(values, scale=1.0, zero_point=0):
    return Fed(ints(values, np.int8), scale=scale, zero_point=zero_point)


ROW = Fed(ints([1, 2, 3, 4]))
RESULTS = {
    # https://github.com/tensorflow/tflite-micro/issues/1646, https://github.com/ARM-software/armnn/issues/455
    "space to batch of rank 3 pads with the zero point": (
        Case("SPACE_TO_BATCH_ND", int8([[[1], [1]]], zero_point=-5), [2], [[1, 1]]),
        [[[-5], [1]], [[1], [-5]]],
    ),
    # https://github.com/ARM-software/armnn/issues/577
    "slice size -1 takes the rest": (Case("SLICE", ROW, [1], [-1]), [2, 3, 4]),
    # https://github.com/apache/tvm/pull/19468
    "reverse strided slice keeps element 0": (
        Case("STRIDED_SLICE", Fed(ints([1, 2, 3])), [0], [0], [-1], begin_mask=1, end_mask=1),
        [3, 2, 1],
    ),
    "reverse strided slice may be empty": (Case("STRIDED_SLICE", ROW, [-9], [-9], [-1]), []),
    "an ellipsis may stand for no axes": (
        Case("STRIDED_SLICE", ROW, [0, 1], [0, 3], [1, 1], ellipsis_mask=1),
        [2, 3],
    ),
    "strided slice offset counts from begin": (
        Case("STRIDED_SLICE", ROW, [1], [2], [1], offset=True),
        [2, 3],
    ),
    # https://github.com/tensorflow/tflite-micro/pull/3279
    "nearest resize honours half pixel centres": (
        Case("RESIZE_NEAREST_NEIGHBOR", int8([[[[1], [2], [3], [4]]]]), [1, 2], half_pixel_centers=True),
        [[[[2], [4]]]],
    ),
    # https://github.com/alibaba/TinyNeuralNetwork/issues/354
    "int8 concatenation rescales": (Case("CONCATENATION", int8([1]), int8([1], scale=2.0)), [1, 2]),
    "concatenation applies its activation": (
        Case("CONCATENATION", Fed(floats([-1])), Fed(floats([7])), fused_activation_function="RELU6"),
        [0, 6],
    ),
    "a fused RELU has no upper bound": (
        Case("CONCATENATION", Fed(ints([-1, 2**63 - 1], np.int64)), fused_activation_function="RELU"),
        [0, 2**63 - 1],
    ),
    "concatenation of scalars is a vector": (Case("CONCATENATION", Fed(ints(1)), Fed(ints(2))), [1, 2]),
    # https://github.com/uTensor/utensor_cgen/pull/130, https://github.com/apache/tvm/pull/4320
    "reshape needs no options": (Case("RESHAPE", ROW, [2, 2]), [[1, 2], [3, 4]]),
    "reshape needs no shape operand": (Case("RESHAPE", ROW, new_shape=[2, -1]), [[1, 2], [3, 4]]),
    "reshape reads the option [0] as a scalar": (Case("RESHAPE", Fed(ints([5])), new_shape=[0]), 5),
    "reshape infers a size of an empty tensor": (Case("RESHAPE", ones(0, 6), [-1, 0, 3]), [[], []]),
    "rank": (Case("RANK", ones(2, 1, 3), outputs=[{"type": "INT32"}]), 3),
    "quantised zeros are the zero point": (Case("ZEROS_LIKE", int8([1, 2], zero_point=7)), [7, 7]),
    "reverse takes axes that are not neighbours": (
        Case("REVERSE_V2", Fed(ints([[[1, 2]], [[3, 4]]])), [0, -1]),
        [[[4, 3]], [[2, 1]]],
    ),
    "a string is padded with empty ones": (Case("PAD", Fed([b"a"], "STRING"), [[1, 0]]), [b"", b"a"]),
    "a scalar is packed": (Case("PACK", Fed(ints(1)), Fed(ints(2)), values_count=2), [1, 2]),
    "a 4-bit table is gathered into int8": (
        Case("GATHER", Stored([-8, 7, 3], "INT4"), Fed(ints([1, 0])), outputs=[{"type": "INT8"}]),
        [7, -8],
    ),
    "select mixes scalars and single elements": (
        Case("SELECT", np.array([True]), Fed(ints(1)), Fed(ints([2]))),
        [1],
    ),
}


@pytest.mark.parametrize("name", RESULTS)
def test_result(name):
    case, want = RESULTS[name]
    assert case.values() == want


EMPTY = ones(0, 2, 2, 4)


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        (Case("TILE", EMPTY, [2, 1, 3, 1]), (0, 2, 6, 4)),
        (Case("GATHER", EMPTY, [1, 1, 0], axis=1), (0, 3, 2, 4)),
        (Case("GATHER_ND", EMPTY, np.zeros((0, 2), np.int32)), (0, 2, 4)),
        (Case("RESIZE_BILINEAR", EMPTY, [3, 3]), (0, 3, 3, 4)),
        (Case("RESIZE_NEAREST_NEIGHBOR", EMPTY, [3, 3]), (0, 3, 3, 4)),
        (Case("DEPTH_TO_SPACE", EMPTY, block_size=2), (0, 4, 4, 1)),
        (Case("SPACE_TO_BATCH_ND", EMPTY, [2, 2], [[0, 0], [0, 0]]), (0, 1, 1, 4)),
        (Case("MIRROR_PAD", EMPTY, [[0, 0], [1, 1], [0, 0], [0, 0]]), (0, 4, 2, 4)),
        (Case("DILATE", EMPTY, [3, 2, 1, 1], floats(0)), (0, 3, 2, 4)),
        (Case("PAD", EMPTY, [[1, 0], [0, 0], [0, 0], [0, 0]]), (1, 2, 2, 4)),
        (Case("MATRIX_DIAG", EMPTY), (0, 2, 2, 4, 4)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_empty_operand(case, shape):
    assert case.run()[0].shape == shape


IMAGE = ones(1, 2, 2, 3)
REFUSED = [
    # https://github.com/google-ai-edge/litert-torch/issues/158
    (
        Case("RESIZE_BILINEAR", IMAGE, [4, 4], align_corners=True, half_pixel_centers=True),
        "align_corners and half_pixel_centers",
    ),
    (Case("RESIZE_NEAREST_NEIGHBOR", IMAGE, [0, 4]), "must be positive"),
    (Case("RESHAPE", ROW, [3, -1]), "do not fit"),
    (Case("RESHAPE", ROW, [-1, -1]), "one -1"),
    (Case("RESHAPE", ROW, [4], outputs=[{"type": "FLOAT32"}]), "must be INT32"),
    (Case("SQUEEZE", IMAGE, squeeze_dims=[1]), "size is not 1"),
    (Case("EXPAND_DIMS", ROW, 2), "axis 2"),
    (Case("TRANSPOSE", IMAGE, [0, 1, 1, 2]), "not a permutation"),
    (Case("SLICE", ROW, [-1], [1]), "reach outside"),
    (Case("SLICE", ROW, floats([0]), [1]), "must hold integers"),
    (Case("STRIDED_SLICE", ROW, [0], [4], [0]), "must not be 0"),
    (Case("STRIDED_SLICE", ROW, [4], [5], [1], shrink_axis_mask=1), "index 4 is outside"),
    (Case("SPLIT", 0, ROW, outputs=[{}] * 3, num_splits=3), "3 equal parts"),
    (Case("SPLIT_V", ROW, [5, -1], 0, outputs=[{}] * 2, num_splits=2), "do not add up"),
    (Case("UNPACK", ROW, outputs=[{}] * 2, num=2), "does not unpack"),
    (Case("PACK", ROW, ROW, values_count=3), "values_count is 3"),
    (Case("CONCATENATION", ones(2, 2), ones(2, 3)), "only on axis 0"),
    (Case("PAD", IMAGE, [1, 1, 1, 1]), r"must have shape \[4, 2\]"),
    (Case("PAD", ROW, [[-1, 0]]), "must not be negative"),
    (Case("PADV2", int8([1]), [[1, 0]], int8([1], scale=2.0)), "same scale"),
    (Case("MIRROR_PAD", ROW, [[4, 0]], mode="REFLECT"), "REFLECT cannot add"),
    (Case("DILATE", ROW, [0], 0), "must be positive"),
    (Case("TILE", ROW, [-1]), "must not be negative"),
    (Case("BROADCAST_TO", ROW, [1]), "does not broadcast"),
    (Case("FILL", [-2], Fed(ints(1))), "negative size"),
    (Case("RANGE", Stored(ints(0)), 4, 0), "never lead"),
    (Case("RANGE", Stored(floats(0)), floats(np.inf), floats(1)), "never end"),
    (Case("DEPTH_TO_SPACE", IMAGE, block_size=2), "whole blocks"),
    (Case("SPACE_TO_BATCH_ND", IMAGE, [0, 1], [[0, 0], [0, 0]]), "must be positive"),
    (Case("BATCH_TO_SPACE_ND", IMAGE, [1, 1], [[2, 1], [0, 0]]), "take more than"),
    (Case("GATHER", IMAGE, [0], axis=0, batch_dims=1), "batch_dims"),
    (Case("GATHER_ND", ROW, [[0, 0]]), "2 coordinates"),
    (Case("DYNAMIC_UPDATE_SLICE", ones(2), ones(3), [0]), "does not fit"),
    (Case("SELECT", np.ones(3, bool), IMAGE, IMAGE), "neither rows nor elements"),
]


@pytest.mark.parametrize(("case", "message"), REFUSED, ids=lambda value: getattr(value, "name", ""))
def test_refused_at_load(case, message):
    with pytest.raises(ValidationError, match=message):
        tflrun.load_model(case.build()[0], backend="numpy")


@pytest.mark.parametrize("index", [-1, 5, 2**31 - 1])
@pytest.mark.parametrize(
    "make",
    [
        lambda index: Case(
            "GATHER", ROW, Fed(ints([index]))
        ),  # https://github.com/tensorflow/tensorflow/pull/51018
        lambda index: Case("GATHER", ones(1, 4), Fed(ints([[index]])), axis=1, batch_dims=1),
        lambda index: Case("GATHER_ND", ones(4, 4), Fed(ints([1, index]))),
        lambda index: Case("SCATTER_ND", Fed(ints([[index]])), [1], [4]),
        lambda index: Case("SPARSE_TO_DENSE", Fed(ints([index])), [4], 1, 0),
        lambda index: Case("REVERSE_SEQUENCE", ones(1, 4), Fed(ints([index])), seq_dim=1),
    ],
)
def test_index_out_of_range_never_wraps(make, index):
    with pytest.raises(ExecutionError, match=f"{index} is out of range"):
        make(index).run()


@pytest.mark.parametrize(
    "case",
    [
        Case("TILE", ROW, [2**31 - 1]),
        Case("FILL", [2**31 - 1] * 3, Fed(ints(1))),
        Case("RANGE", Stored(ints(0, np.int64)), ints(2**62, np.int64), ints(1, np.int64)),
        Case("RESIZE_BILINEAR", IMAGE, [2**31 - 1] * 2),
        Case("RESIZE_BILINEAR", Fed(np.ones((1, 1, 2**17, 1), np.uint8)), [2**17, 1]),
        Case("ONE_HOT", ROW, 2**31 - 1, 1, 0),
    ],
    ids=lambda case: case.name,
)
def test_absurd_size_is_refused_before_allocating(case):
    with pytest.raises(LimitError):
        case.run()


def test_reshape_error_after_a_resize_names_the_constant():
    # https://github.com/tensorflow/tensorflow/issues/49183
    b = Builder()
    b.output(b.add("RESHAPE", b.input([1, 1, 16000]), b.constant([1, 16000], name="pinned")))
    with pytest.raises((InputError, ValidationError), match="constant #1 'pinned'"):
        tflrun.load_model(b.build(), backend="numpy").invoke(np.zeros((1, 1, 32000), np.float32))


def test_shape_arithmetic_resolves_without_running():
    b = Builder()
    x = b.input([2, 3, 4])
    batch = b.add("STRIDED_SLICE", b.add("SHAPE", x, type="INT32"), [0], [1], [1], shrink_axis_mask=1)
    y = b.add("RESHAPE", x, b.add("PACK", batch, b.constant(-1), values_count=2))
    b.output(y)
    assert tuple(tflrun.load_model(b.build(), backend="numpy").infer_shapes((5, 3, 4))[y]) == (5, 12)
