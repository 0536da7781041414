"""Against LiteRT for 64-bit Arm: whole networks, and the cases that the tests of each operator rarely draw.

Those tests take `optimized_arm64` too. All this is collected only where TFLRUN_ARM64 is set.
"""

import itertools

import numpy as np
import pytest

from tests.support.corpus import MLPERF, case
from tests.support.layers import FORMATS, pick, random_layer, with_output_shape
from tests.support.oracle import LiteRT, assert_same, random_values, rounds
from tests.support.pointwise import BYTES, QUANTIZED, RECIPES, Draw, one_operator
from tests.support.recurrent import lstm_model
from tflparse import Builder
from tflrun import load_model
from tflrun.targets import is_matched

pytestmark = pytest.mark.filterwarnings("error:target")

TARGET = "optimized_arm64"
SMALL_NETWORKS = [
    "ds_cnn_kws_int16x8",
    "mww_alexa_v2",
    "tflm_dtln_int8",
    "tflm_keyword_scrambled",
    "keras_lstm_mnist_int8",
    "mobilenet_v1_025_128_uint8",
]


def assert_equal_on_arm(model, *calls, target=TARGET):
    """On both backends."""
    __tracebackhide__ = True
    oracle = LiteRT(model, target.removesuffix("_arm64"), on_arm=True)
    ours = [load_model(model, backend=backend, target=target) for backend in ("numpy", "native")]
    for inputs in calls:
        want = oracle.invoke(*inputs)
        for each in ours:
            assert_same(each.invoke(*inputs), want)


def assert_network_equal_on_arm(name, target, count):
    path, rng = case("models", name).model, np.random.default_rng(0)
    inputs = load_model(path, backend="numpy").inputs
    calls = ([random_values(rng, np.abs(x.shape), x.dtype) for x in inputs] for _ in range(count))
    assert_equal_on_arm(path, *calls, target=target)


@pytest.mark.parametrize("name", MLPERF)
def test_an_mlperf_network_on_20_inputs(name):
    assert_network_equal_on_arm(name, TARGET, 20)


@pytest.mark.parametrize("name", [*SMALL_NETWORKS, "automl_labeler_uint8", "movenet_lightning_int8"])
def test_another_network(name):
    assert_network_equal_on_arm(name, TARGET, 2)


@pytest.mark.parametrize("target", ["reference", "xnnpack"])
@pytest.mark.parametrize("name", [*MLPERF, *SMALL_NETWORKS[:4]])
def test_a_network_under_the_targets_of_x86(name, target):
    assert_network_equal_on_arm(name, target, 2)


def small_layer(rng, name, type, shape, weights_shape, ratio, **options):
    """A layer of such small numbers that a simple ratio of scales gives many ties, and its input."""
    b, zero_point, axis = Builder(), 100 * (type == "UINT8"), 3 * (name == "DEPTHWISE_CONV_2D")
    x = b.input(shape, type, scale=1, zero_point=zero_point)
    values = rng.integers(-2, 3, weights_shape) + zero_point
    weights = b.constant(values, "UINT8" if zero_point else "INT8", scale=1, zero_point=zero_point)
    bias = b.constant(rng.integers(-9, 9, weights_shape[axis]), "INT32", scale=1)
    if type == "INT16":
        options["quantized_bias_type"] = "INT32"
    b.output(b.add(name, x, weights, bias, scale=1 / ratio, zero_point=zero_point, **options))
    return with_output_shape(b), [(rng.integers(-3, 4, shape) + zero_point).astype(type.lower())]


@pytest.mark.parametrize("type", QUANTIZED)
@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "CONV_2D"])
def test_products_on_either_side_of_the_kernel_for_one_vector(name, type):
    rng = np.random.default_rng(0)
    for rows, depth, units in itertools.product((1, 2), (7, 8), (3, 4, 21)):
        shapes, options = ([rows, depth], [units, depth]), {}
        if name == "CONV_2D":
            shapes = [1, rows, depth, 1], [units, 1, depth, 1]
            options = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
        model, _ = small_layer(rng, name, type, *shapes, 0.25, **options)
        calls = [small_layer(rng, name, type, *shapes, 0.25, **options)[1] for _ in range(4)]
        assert_equal_on_arm(model, *calls)


@pytest.mark.parametrize("type", BYTES)
@pytest.mark.parametrize("ratio", [0.375, 0.5, 0.75, 1.5, 5.25, 1.3 * 2**26, 2**29, 2**40])
def test_multipliers_that_shift_left(ratio, type):
    rng = np.random.default_rng(0)
    for rows in (1, 9):
        assert_equal_on_arm(*small_layer(rng, "FULLY_CONNECTED", type, [rows, 8], [21, 8], ratio))


@pytest.mark.parametrize("type", BYTES)
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_depthwise_layers_on_either_side_of_the_3x3_kernel(padding, type):
    rng = np.random.default_rng(0)

    def check(image, stride=(1, 1), depth=8, multiplier=1, ratio=0.25, **options):
        options |= {"padding": padding, "stride_h": stride[0], "stride_w": stride[1]}
        shapes = [2, *image, depth], [1, 3, 3, depth * multiplier]
        assert_equal_on_arm(*small_layer(rng, "DEPTHWISE_CONV_2D", type, *shapes, ratio, **options))

    tiny = [(1, 1), (1, 5), (5, 1), (2, 2)] if padding == "SAME" else []
    for image in [(3, 3), (8, 8), (7, 9), (7, 8), *tiny]:
        for stride in [(1, 1), (2, 2), (1, 2), (3, 3)]:
            check(image, stride)
    check((34, 40), depth=72)
    for other in [
        {"depth": 12},
        {"multiplier": 2},
        {"ratio": 0.75},
        {"ratio": 1.5},
        {"dilation_w_factor": 2},
    ]:
        check((7, 9), **other)


def _softmax(draw, name):
    x, source = draw.values((3000, draw.choice(3, 16, 21))), draw.quantization()
    if name == "SOFTMAX":
        return one_operator(name, x, inputs=[source], output=draw.fixed(1, 0), beta=1.0)
    return one_operator(name, x, inputs=[source], output=draw.fixed(16, 255 / 256))


def _near_ties(draw, source):
    """A quantisation whose ratio to the source's puts many results within rounding error of a half."""
    return {**draw.quantization(), "scale": source["scale"] * draw.choice(0.4, 1.2, 3.6, 10)}


def _sum(draw, name):
    x, source = draw.values((30000, 3)), draw.quantization()
    return one_operator(name, x, [1], inputs=[source], output=_near_ties(draw, source))


def _concatenation(draw, name):
    x, source = np.arange(256, dtype=np.uint8), draw.quantization()
    return one_operator(name, x, x, inputs=[source, draw.quantization()], output=_near_ties(draw, source))


def _resize(draw, name):
    x, flag = draw.values((1, 9, 7, draw.choice(3, 8))), draw.choice("align_corners", "half_pixel_centers")
    size = draw.choice(draw.rng.integers(20, 80, 2).tolist(), [54, 42])
    return one_operator(name, x, size, inputs=[draw.quantization()], **{flag: draw.choice(True, True, False)})


def _eightfold(draw, name):
    x = draw.values((1, 5, 4, 16))
    return one_operator(name, x, [40, 32], inputs=[draw.quantization()], half_pixel_centers=True)


def _of_every_value(draw, name):
    limits, source = np.iinfo(draw.type.lower()), draw.quantization()
    x = np.arange(limits.min, limits.max + 1, dtype=limits.dtype)
    if name in ("LOG", "RSQRT"):
        x = np.maximum(x, source["zero_point"])
    output = {"type": "FLOAT32"} if name == "DEQUANTIZE" else draw.quantization(16, 2)
    options = {"approximate": draw.choice(True, False)} if name == "GELU" else {}
    return one_operator(name, np.concatenate([x, x[3:10]]), inputs=[source], output=output, **options)


LAST_BITS = [
    *((_softmax, name, type) for name in ("SOFTMAX", "LOG_SOFTMAX") for type in BYTES),
    *((_sum, name, type) for name in ("SUM", "MEAN") for type in QUANTIZED),
    (_concatenation, "CONCATENATION", "UINT8"),
    (_eightfold, "RESIZE_BILINEAR", "UINT8"),
    *((_resize, "RESIZE_BILINEAR", type) for type in BYTES),
    *((_of_every_value, name, type) for name in ("DEQUANTIZE", "GELU") for type in QUANTIZED),
    *((_of_every_value, "HARD_SWISH", type) for type in BYTES),
    *((_of_every_value, name, "INT16") for name in ("EXP", "LOG", "RSQRT")),
]


@pytest.mark.parametrize(("make", "name", "type"), LAST_BITS)
def test_operators_whose_last_bits_show_only_on_many_values(make, name, type):
    for rng in rounds((name, type)):
        model, *inputs = make(Draw(rng, type, TARGET), name)
        assert_equal_on_arm(model, inputs)


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize(
    "features", ["coupled", "peephole", "norm", "projection", "peephole norm projection"]
)
def test_wide_lstms(features, time_major):
    for rng in rounds(features):
        options = {"sizes": (30, 3, 9, 53, pick(rng, 7, 21, 53)), "time_major": time_major}
        b = lstm_model(rng, "UNIDIRECTIONAL_SEQUENCE_LSTM", "int8", set(features.split()), **options)
        assert_equal_on_arm(b.build(), *b.calls(2))


def test_a_layer_norm_whose_squares_overflow():
    for rng in rounds("overflow"):
        b = lstm_model(rng, "LSTM", "int8", {"norm"}, sizes=(1, 3, 9, 21, 21))
        model = b.build()
        (graph,) = model.subgraphs
        for index in graph.operators[0].intermediates[:4]:
            graph.tensors[index].quantization.scale = (2.0**-16,)
        assert_equal_on_arm(model, *b.calls())


def _layer(draw, name):
    format = draw.choice(
        *(key for key in ("int8", "int8_per_tensor", "uint8", "int16") if FORMATS[key].input == draw.type)
    )
    model, inputs = random_layer(draw.rng, name, "int8_per_tensor" if name == "BATCH_MATMUL" else format)
    return model, *inputs


LAYERS = ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"]
OPERATORS = [
    *LAST_BITS,
    (_layer, "BATCH_MATMUL", "INT8"),
    *((_layer, name, type) for name in LAYERS for type in QUANTIZED),
    *(
        (make, name, type)
        for name, make in RECIPES.items()
        for type in QUANTIZED
        if is_matched(TARGET, name, type)
    ),
    (RECIPES["QUANTIZE"], "QUANTIZE", "FLOAT32"),
]
# Where Arm has arithmetic of its own, which no target reproduces.
A_STEP_APART = {
    "reference": {("RESIZE_BILINEAR", "UINT8")},
    "xnnpack": {*itertools.product(LAYERS, ["UINT8"]), *itertools.product(["MUL", "SUM", "MEAN"], BYTES)},
}
# Where it runs the same kernel as without delegates.
_ALWAYS = {("CONCATENATION", "UINT8"), *itertools.product(["EXP", "GELU", "LOG", "RSQRT"], ["INT16"])}
AS_WITHOUT_DELEGATES = {
    "reference": _ALWAYS,
    "xnnpack": {
        *_ALWAYS,
        ("RESIZE_BILINEAR", "UINT8"),  # whose output these models do not declare
        *itertools.product(["HARD_SWISH", "LOG_SOFTMAX", "SOFTMAX"], BYTES),
        *itertools.product([*LAYERS, "DEQUANTIZE", "SUM"], ["INT16"]),
    },
}


@pytest.mark.parametrize("target", ["reference", "xnnpack"])
@pytest.mark.parametrize(("make", "name", "type"), OPERATORS)
def test_the_targets_of_x86_hold_on_arm_but_where_the_manual_says(make, name, type, target):
    for rng in rounds((name, type)):
        model, *inputs = make(Draw(rng, type, target), name)
        (want,) = LiteRT(model, target, on_arm=True).invoke(*inputs)
        ours = TARGET if (name, type) in AS_WITHOUT_DELEGATES[target] else target
        (got,) = load_model(model, backend="numpy", target=ours).invoke(*inputs)
        if (name, type) in A_STEP_APART[target]:
            assert np.abs(got.astype(int) - want).max() <= 1
        else:
            assert_same(got, want)
