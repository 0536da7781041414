"""Each target equals its real runtime on whole networks, and warns wherever it is not known to."""

import warnings

import numpy as np
import pytest

from tests.support.cases import Case, Fed, Stored, fed
from tests.support.corpus import MLPERF, case
from tests.support.layers import pick, random_layer
from tests.support.narrow import narrow_layer
from tests.support.oracle import (
    RESOLVERS,
    WITH_ORACLES,
    assert_matches_litert,
    assert_same,
    load_oracle,
    random_values,
    rounds,
    tflite_bytes,
)
from tests.support.platforms import require_optimized_kernels
from tests.support.pointwise import random_model
from tflparse import Builder, UnsupportedError, ValidationError, ir
from tflrun import Interpreter, load_model
from tflrun.targets import TARGETS

pytestmark = pytest.mark.filterwarnings("error:target")

NETWORKS = [*MLPERF, "yolo_fastest_face_int8"]
LAYERS = ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"]
DYNAMIC_LAYERS = [
    "CONV_2D",
    "CONV_2D 1x1",
    "CONV_2D grouped",
    "TRANSPOSE_CONV",
    "FULLY_CONNECTED",
    "BATCH_MATMUL",
]
INT8 = {"type": "INT8", "scale": 0.5}


@pytest.mark.parametrize("target", WITH_ORACLES)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_equals_the_runtime_bit_for_bit(name, target):
    if target == "optimized":
        require_optimized_kernels()
    path = case("models", name).model
    models = [load_model(path, backend=backend, target=target) for backend in ("numpy", "native")]
    oracle = load_oracle(path, target)
    for rng in rounds(name):
        inputs = [random_values(rng, np.abs(x.shape), x.dtype) for x in models[0].inputs]  # -1 becomes 1
        want = oracle.invoke(*inputs)
        for model in models:
            assert_same(model.invoke(*inputs), want)


def _without_output_shape(graph):
    graph.tensors[graph.outputs[0]].shape = ()


def _after_an_undeclared_tensor(graph):
    (operator,), source = graph.operators, graph.inputs[0]
    between = len(graph.tensors)
    graph.tensors.append(ir.Tensor("between", "INT8", quantization=graph.tensors[source].quantization))
    operator.inputs = tuple(between if index == source else index for index in operator.inputs)
    graph.operators.insert(0, ir.Operator("NEG", inputs=(source,), outputs=(between,)))


def _with_an_axis_on_the_input_scale(graph):
    _name_an_axis(graph.tensors[graph.inputs[0]])


def _with_an_axis_on_the_output_scale(graph):
    _name_an_axis(graph.tensors[graph.outputs[0]])


def _with_an_axis_on_the_second_scale(graph):
    _name_an_axis(graph.tensors[graph.operators[0].inputs[:2][-1]])


def _name_an_axis(tensor):
    if tensor.quantization and len(tensor.shape) != 1:  # LiteRT refuses an axis that a vector lacks
        tensor.quantization.quantized_dimension = 1


def _random_resize(rng, feed_size=False):
    image = fed(rng, [1, 9, 9, 3], "INT8")
    return (
        Case("RESIZE_BILINEAR", image, rng.integers(10, 40, 2).tolist())
        .with_declared_shapes()
        .build(feed_size)
    )


def _random_int8_model(rng, name):
    if name in LAYERS:
        return random_layer(rng, name, "int8_per_tensor")
    if name == "RESIZE_BILINEAR":
        return _random_resize(rng)
    model, *inputs = random_model(rng, name, "INT8", "xnnpack")
    return model, inputs


@pytest.mark.parametrize(
    "edit",
    [
        _without_output_shape,
        _after_an_undeclared_tensor,
        _with_an_axis_on_the_input_scale,
        _with_an_axis_on_the_output_scale,
        _with_an_axis_on_the_second_scale,
    ],
)
@pytest.mark.parametrize("name", [*LAYERS, "RESIZE_BILINEAR", "ADD", "MUL", "MEAN", "SUM", "TANH"])
def test_xnnpack_takes_only_what_litert_delegates(name, edit):
    for rng in rounds(name):
        model, inputs = _random_int8_model(rng, name)
        edit(model.subgraphs[0])
        assert_matches_litert(model, *inputs, target="xnnpack")


def test_xnnpack_declines_a_resize_to_a_size_that_is_fed():
    for rng in rounds("fed size"):
        model, inputs = _random_resize(rng, feed_size=True)
        assert_matches_litert(model, *inputs, target="xnnpack")


@pytest.mark.parametrize("type", ["INT8", "UINT8"])
def test_xnnpack_declines_a_resize_of_bytes_without_a_scale(type):
    image = Fed(random_values(np.random.default_rng(0), [1, 9, 9, 3], type))
    Case("RESIZE_BILINEAR", image, [23, 31]).with_declared_shapes().assert_matches_litert(target="xnnpack")


@pytest.mark.parametrize(
    ("name", "type", "shape", "operands", "result", "lenient"),
    [
        ("LOGISTIC", "INT8", [256], [], [256], "micro xnnpack"),
        ("L2_NORMALIZATION", "INT8", [2, 9], [], [2, 9], "micro"),
        ("REDUCE_MAX", "INT8", [5, 3], [[1]], [5], "xnnpack"),
        ("REDUCE_MIN", "UINT8", [5, 3], [[0, 1]], [], "xnnpack"),
        ("REDUCE_MAX", "INT8", [5, 3], [Fed(np.int32([1]))], [5], ""),
        ("UNPACK", "INT16", [1, 3], [], [3], "micro"),
        ("FILL", "INT8", [], [], [3], "micro"),
        ("PADV2", "INT8", [3], [[[1, 1]], Stored(np.int8([7]), scale=0.5)], [5], ""),
        ("PADV2", "INT16", [3], [[[1, 1]], Stored(np.int16([7]), scale=0.5)], [5], "micro"),
        ("BATCH_TO_SPACE_ND", "INT8", [2, 1, 1, 3], [[1, 2], [[0, 0]] * 2], [1, 1, 2, 3], "micro"),
    ],
)
def test_an_odd_output_scale_is_refused_only_where_the_runtime_refuses_it(
    name, type, shape, operands, result, lenient
):
    x, output = fed(np.random.default_rng(0), shape, type), {"shape": result, "scale": 0.005}
    output |= {"zero_point": -128} if name == "LOGISTIC" else {}
    operands, options = (
        [result, x] if name == "FILL" else [x, *operands],
        {"num": 1} if name == "UNPACK" else {},
    )
    model, inputs = Case(name, *operands, outputs=[output], **options).build()
    for target in (*RESOLVERS, "micro"):
        if target in lenient.split():
            for backend in ("numpy", "native"):
                assert_matches_litert(model, *inputs, target=target, backend=backend)
        else:
            with pytest.raises(ValidationError, match=r"must have the (same )?(scale|zero point)"):
                load_model(model, backend="numpy", target=target).invoke(*inputs)
            with pytest.raises(RuntimeError):
                load_oracle(model, target).invoke(*inputs)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    ("name", "format"), [("CONV_2D", "int8"), *((name, "int16") for name in LAYERS if "CONV" in name)]
)
def test_micro_ignores_the_zero_points_of_filters_and_of_int16(name, format, backend):
    model, inputs = random_layer(np.random.default_rng(0), name, format)
    for tensor in model.subgraphs[0].tensors:
        if tensor.type in ("INT8", "INT16"):
            tensor.quantization.zero_point = (5,) * len(tensor.quantization.scale)
    assert_matches_litert(model, *inputs, target="micro", backend=backend)


def test_micro_ignores_the_activation_of_an_int32_sum():
    b = Builder()
    b.output(b.add("ADD", b.input([2], "INT32"), [-5, 5], fused_activation_function="RELU6"))
    for target, want in {"micro": [-3, 7], "reference": [0, 6]}.items():
        assert assert_matches_litert(b.build(), np.int32([2, 2]), target=target)[0].tolist() == want


def test_a_layer_that_micro_misreads_is_refused():
    layers = (
        random_layer(np.random.default_rng(seed), "TRANSPOSE_CONV", "int16_bias32")[0] for seed in range(9)
    )
    model = next(model for model in layers if model.subgraphs[0].operators[0].inputs[3:] > (-1,))
    with pytest.raises(UnsupportedError, match="int32 bias"):
        load_model(model, backend="numpy", target="micro")


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(("rows", "want"), [(1, [1, 1, 0, -1]), (2, [0, 1, 0, -1])])
def test_arm64_rounds_a_dense_layer_once_unless_it_has_one_row(rows, want, backend):
    b = Builder()
    weights, bias = b.constant(np.zeros((4, 8), np.int8), scale=1), b.constant([1, 2, -2, -6], scale=1)
    b.output(b.add("FULLY_CONNECTED", b.input([rows, 8], "INT8", scale=1), weights, bias, scale=4))
    model = load_model(b.build(), backend=backend, target="optimized_arm64")
    assert model.invoke(np.zeros((rows, 8), np.int8))[0].tolist() == [want] * rows


@pytest.mark.parametrize(("machine", "want"), [("x86_64", 1), ("AMD64", 1), ("aarch64", 0), ("ARM64", 0)])
def test_the_drop_in_without_delegates_rounds_as_litert_does_on_this_machine(machine, want, monkeypatch):
    b = Builder()
    weights = b.constant(np.ones((1, 1), np.int8), scale=1)
    b.output(b.add("FULLY_CONNECTED", b.input([1, 1], "INT8", scale=1), weights, scale=4))
    monkeypatch.setattr("platform.machine", lambda: machine)
    interpreter = Interpreter(
        model_content=tflite_bytes(b.build()),
        experimental_op_resolver_type=RESOLVERS["optimized"],
        backend="numpy",
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.int8([[1]]))
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).item() == want


@pytest.mark.parametrize("target", TARGETS[1:])
def test_unmatched_operators_are_named_once_each(target):
    b = Builder()
    x = b.add("RELU", b.add("SIN", b.add("SIN", b.input([1, 2], **INT8))))
    weights = b.constant(np.ones((2, 2), np.int8), scale=1)
    b.output(b.add("FULLY_CONNECTED", b.add("DEQUANTIZE", x, type="FLOAT32"), weights))
    layer = "" if target == "xnnpack" else r", FULLY_CONNECTED \(hybrid\)"
    with pytest.warns(UserWarning, match=rf"'{target}'.* for SIN \(int8\){layer}:"):
        load_model(b.build(), backend="numpy", target=target)
    load_model(b.build(), backend="numpy")  # the reference is the definition


def test_blockwise_weights_warn():
    b = Builder()
    weights, scales = b.constant(np.ones((1, 32), np.int8), "INT4"), b.constant(np.float16([1]))
    b.output(b.add("FULLY_CONNECTED", b.input([1, 32]), weights))
    model, details = b.build(), {"scales": scales, "zero_points": -1, "block_size": 32}
    blockwise = ir.Quantization(details_type="BlockwiseQuantization", details=details)
    model.subgraphs[0].tensors[weights].quantization = blockwise
    with pytest.warns(UserWarning, match=r"FULLY_CONNECTED \(hybrid\)"):
        load_model(model, backend="numpy", target="optimized")


def assert_within_100_db(ir, *inputs):
    (want,) = load_oracle(ir, "xnnpack").invoke(*inputs)
    for backend in ("numpy", "native"):
        (got,) = load_model(ir, backend=backend, target="xnnpack").invoke(*inputs)
        assert np.linalg.norm(got - want) <= 1e-5 * np.linalg.norm(want)


@pytest.mark.parametrize(
    ("kind", "format"),
    [
        *((kind, format) for kind in DYNAMIC_LAYERS for format in ("hybrid", "hybrid_per_tensor")),
        ("DEPTHWISE_CONV_2D", "hybrid"),
        ("FULLY_CONNECTED", "hybrid_int4"),
    ],
)
def test_xnnpack_quantises_the_input_of_a_dynamic_range_layer_in_its_own_way(kind, format):
    for rng in rounds(kind + format):
        ir, inputs = random_layer(rng, kind, format)
        assert_within_100_db(ir, *inputs)


@pytest.mark.parametrize(
    ("type", "block"), [("INT4", 32), ("INT4", 128), ("INT4", 16), ("INT2", "channel"), ("INT2", "tensor")]
)
def test_xnnpack_on_packed_weights(type, block):
    for rng in rounds(f"{type} {block}"):
        ir, x = narrow_layer(rng, "dynamic", type, block, pick(rng, 1, 5, 40))
        assert_within_100_db(ir, x)


def test_xnnpack_takes_the_one_scale_of_one_channel_as_that_channels():
    assert_within_100_db(*narrow_layer(np.random.default_rng(0), "dynamic", "INT2", "tensor", 40, (1, 256)))


@pytest.mark.parametrize("type", ["INT4", "INT2"])
@pytest.mark.parametrize("block", ["tensor", "channel"])
def test_xnnpack_dequantises_packed_weights_like_the_reference(type, block):
    ir, _ = narrow_layer(np.random.default_rng(0), "dequantized", type, block, 256, zero_points=True)
    assert_matches_litert(ir, np.eye(256, dtype=np.float32), target="xnnpack")


@pytest.mark.parametrize("target", TARGETS[1:])
def test_operators_that_only_pass_data_do_not_warn(target):
    b = Builder()
    same, never, handle = b.subgraph(), b.subgraph(), b.tensor([], "RESOURCE")
    same.output(same.input([1], **INT8))
    never.input([1], **INT8)
    never.output(never.constant(False))
    b.operator("VAR_HANDLE", [], [handle], shared_name="v")
    b.operator("ASSIGN_VARIABLE", [handle, b.input([1], **INT8)], [])
    x = b.add("READ_VARIABLE", handle, **INT8)
    x = b.add("WHILE", x, cond_subgraph_index=never.index, body_subgraph_index=same.index)
    x = b.add(
        "IF", b.constant(True), x, like=x, then_subgraph_index=same.index, else_subgraph_index=same.index
    )
    x = b.add("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=same.index)
    b.output(x, b.add("RANK", x, type="INT32"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert load_model(b.build(), backend="numpy", target=target).invoke(np.int8([7]))[0].tolist() == [7]
