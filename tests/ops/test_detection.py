import numpy as np
import pytest

from tests.support.oracle import (
    IN_LITERT,
    assert_matches_litert,
    assert_same,
    load_oracle,
    rounds,
)
from tflparse import Builder, ValidationError
from tflrun import load_model

OPTIONS = {
    "max_detections": 3,
    "max_classes_per_detection": 1,
    "num_classes": 2,
    "nms_score_threshold": 0.1,
    "nms_iou_threshold": 0.5,
    "y_scale": 10.0,
    "x_scale": 10.0,
    "h_scale": 5.0,
    "w_scale": 5.0,
}
APART = np.array([[0, 0, 1, 1], [0, 5, 1, 1]], np.float32)


def detector(encodings, scores, anchors, **options):
    b = Builder()
    quantizations = [{}] * 3
    if scores.dtype == np.uint8:
        quantizations = [{"scale": 0.02, "zero_point": 128}, {"scale": 1 / 256}, {"scale": 1 / 255}]
    operands = [
        b.input(encodings.shape, encodings.dtype, **quantizations[0]),
        b.input(scores.shape, scores.dtype, **quantizations[1]),
        b.constant(anchors, **quantizations[2]),
    ]
    outputs = [b.tensor() for _ in range(4)]
    options = {name: value for name, value in {**OPTIONS, **options}.items() if value is not None}
    b.operator("CUSTOM:TFLite_Detection_PostProcess", operands, outputs, **options)
    b.output(*outputs)
    return b.build()


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize(
    ("dtype", "target"), [(np.float32, "reference"), *((np.uint8, target) for target in IN_LITERT)]
)
def test_postprocess_matches_litert(dtype, target, regular):
    for rng in rounds(f"postprocess {dtype} {regular}"):
        count, classes = int(rng.integers(1, 700)), int(rng.integers(1, 7))
        shapes = (1, count, rng.integers(4, 7)), (1, count, classes + rng.integers(2)), (count, 4)
        arrays = [(rng.random(shape) * (255 if dtype == np.uint8 else 1)).astype(dtype) for shape in shapes]
        # LiteRT orders a box's equal scores by no rule.
        labels = 1 if regular or dtype == np.uint8 else int(rng.integers(1, classes + 1))
        ir = detector(
            *arrays,
            num_classes=classes,
            use_regular_nms=regular,
            max_detections=int(rng.integers(1, 60)),
            max_classes_per_detection=labels,
            detections_per_class=int(rng.integers(1, 30)),
            nms_score_threshold=float(rng.choice([0, 0.5, 0.97])),
            nms_iou_threshold=float(rng.uniform(0.05, 1)),
        )
        got = load_model(ir, backend="numpy", target=target).invoke(*arrays[:2])
        want = load_oracle(ir, target).invoke(*arrays[:2])
        for array in want[:3]:
            array[0, int(want[3][0]) * labels :] = 0  # LiteRT leaves these uninitialised
        assert_same(got, want)


def test_several_classes_of_a_detection_are_consecutive():
    # https://github.com/tensorflow/tensorflow/issues/47551
    encodings, scores = np.zeros((1, 2, 4), np.float32), np.array([[[0.25, 0.5], [1, 0.75]]], np.float32)
    ir = detector(encodings, scores, APART, max_classes_per_detection=2)
    boxes, classes, confidences, count = load_model(ir, backend="numpy").invoke(encodings, scores)
    assert boxes[0, :, 1].tolist() == [4.5, 4.5, -0.5, -0.5, 0, 0]
    assert classes.tolist() == [[0, 1, 1, 0, 0, 0]]
    assert confidences.tolist() == [[1, 0.75, 0.5, 0.25, 0, 0]]
    assert count.tolist() == [2]


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("count", [0, 2])
def test_nothing_detected(count, regular):
    encodings, scores = np.zeros((1, count, 4), np.float32), np.zeros((1, count, 2), np.float32)
    outputs = load_model(
        detector(encodings, scores, APART[:count], use_regular_nms=regular), backend="numpy"
    ).invoke(encodings, scores)
    assert [(array.shape, array.any()) for array in outputs] == [
        (shape, False) for shape in ((1, 3, 4), (1, 3), (1, 3), (1,))
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_classes": 7}, "7 classes"),
        ({"num_classes": None}, "num_classes is missing"),
        ({"max_detections": "many"}, "must be a number"),
        ({"max_detections": float("inf")}, "must be from 0"),
        ({"nms_iou_threshold": 0.0}, "nms_iou_threshold"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValidationError, match=message):
        load_model(
            detector(np.zeros((1, 2, 4), np.float32), np.zeros((1, 2, 2), np.float32), APART, **options),
            backend="numpy",
        )


def suppression(count, limit, *thresholds):
    b = Builder()
    soft = len(thresholds) == 3
    scalars = [np.array(limit, np.int32), *(np.array(value, np.float32) for value in thresholds)]
    outputs = [b.tensor(type=type) for type in ["INT32", *["FLOAT32"] * soft, "INT32"]]
    b.operator(
        f"NON_MAX_SUPPRESSION_V{4 + soft}", [b.input((count, 4)), b.input((count,)), *scalars], outputs
    )
    b.output(*outputs)
    return b.build()


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("sigma", [(), (0.0,), (0.4,)])
def test_suppression_matches_litert(sigma, tied):
    for rng in rounds(f"suppression {sigma} {tied}"):
        count = int(rng.integers(1, 80))
        boxes, scores = rng.random((count, 4), np.float32), rng.random(count, np.float32) - 0.2
        ir = suppression(count, rng.integers(1, 40), rng.uniform(0, 1), rng.uniform(-0.3, 0.5), *sigma)
        assert_matches_litert(ir, boxes, np.round(scores, 1) if tied else scores)


def test_too_few_survivors_are_padded_with_index_zero():
    # https://github.com/tensorflow/tensorflow/issues/84033
    boxes = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3]], np.float32)
    indices, count = assert_matches_litert(suppression(3, 4, 0.5, 0), boxes, np.array([1, 2, 3], np.float32))
    assert (indices.tolist(), count) == ([2, 1, 0, 0], 2)


def test_box_without_area_is_chosen_repeatedly_as_in_litert():
    boxes = np.array([[0, 0, 1, 1], [5, 5, 5, 5]], np.float32)
    indices, _ = assert_matches_litert(suppression(2, 2, 0.5, 0), boxes, np.array([1, 2], np.float32))
    assert indices.tolist() == [1, 1]
