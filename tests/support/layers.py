"""Convolutions, matrix products and pools with seeded random shapes and operands, in every number format."""

import math
from typing import NamedTuple

import numpy as np

from tests.support.native import fenced
from tests.support.oracle import random_values
from tflparse import Builder
from tflparse.dtypes import integer_range
from tflrun import load_model


class Format(NamedTuple):
    input: str
    weights: str
    bias: str
    per_channel: bool = False
    output: str | None = None
    lax: bool = False  # beyond what converters write: weights of -128, with a zero point or perhaps one scale


FORMATS = {
    "float32": Format("FLOAT32", "FLOAT32", "FLOAT32"),
    "int8": Format("INT8", "INT8", "INT32", per_channel=True),
    "int8_per_tensor": Format("INT8", "INT8", "INT32"),
    "int8_int4": Format("INT8", "INT4", "INT32", per_channel=True),
    "int8_int2": Format("INT8", "INT2", "INT32", per_channel=True),
    "uint8": Format("UINT8", "UINT8", "INT32"),
    "uint8_to_int16": Format("UINT8", "UINT8", "INT32", output="INT16"),
    "int16": Format("INT16", "INT8", "INT64", per_channel=True),
    "int16_per_tensor": Format("INT16", "INT8", "INT64"),
    "int16_bias32": Format("INT16", "INT8", "INT32", per_channel=True),
    "int16_int4": Format("INT16", "INT4", "INT64", per_channel=True),
    "int16_to_int8": Format("INT16", "INT8", "INT64", output="INT8"),
    "int16_int16": Format("INT16", "INT16", "INT64"),
    "hybrid": Format("FLOAT32", "INT8", "FLOAT32", per_channel=True),
    "hybrid_per_tensor": Format("FLOAT32", "INT8", "FLOAT32"),
    "int8_lax": Format("INT8", "INT8", "INT32", per_channel=True, lax=True),
    "hybrid_lax": Format("FLOAT32", "INT8", "FLOAT32", per_channel=True, lax=True),
    "hybrid_int4": Format("FLOAT32", "INT4", "FLOAT32", per_channel=True),
}
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 13, 16, 21, 24, 33, 70)
ACTIVATIONS = ("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")


class Geometry(NamedTuple):
    input: list
    weights: list
    axis: int  # of the output channels
    depth: int
    options: dict
    output: list | None = None  # for transposed convolutions


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _window(rng, axes, dilated=True):
    """Options, a filter size and an image that it fits."""
    size, stride = rng.integers(1, 6 if dilated else 5, len(axes)), rng.integers(1, 4, len(axes))
    dilation = rng.integers(1, 4 if dilated and rng.random() < 0.3 else 2, len(axes))
    if rng.random() < 0.2:
        size[:] = stride[:] = dilation[:] = 1
    options = {"padding": pick(rng, "SAME", "VALID"), "fused_activation_function": pick(rng, *ACTIVATIONS)}
    for axis, step, gap in zip(axes, stride.tolist(), dilation.tolist(), strict=True):
        options |= {f"stride_{axis}": step} | ({f"dilation_{axis}_factor": gap} if dilated else {})
    smallest = 1 if options["padding"] == "SAME" else (size - 1) * dilation + 1
    image = smallest + rng.integers(0, pick(rng, 6, 12, 40) if len(axes) == 2 else 6, len(axes))
    return options, size.tolist(), image.tolist()


def _convolution(rng, groups=1):
    options, size, image = _window(rng, "hw")
    depth, channels = pick(rng, *CHANNELS), pick(rng, *CHANNELS)
    shape = [pick(rng, 1, 2), *image, depth * groups]
    return Geometry(shape, [channels * groups, *size, depth], 0, depth * math.prod(size), options)


def _square(rng, side, image, depth, channels):
    """A convolution without strides or dilation."""
    options = {"padding": pick(rng, "SAME", "VALID"), "fused_activation_function": pick(rng, *ACTIVATIONS)}
    options |= {"stride_h": 1, "stride_w": 1}
    shape = [pick(rng, 1, 2), *image.tolist(), depth]
    return Geometry(shape, [channels, side, side, depth], 0, side * side * depth, options)


def _depthwise(rng):
    options, size, image = _window(rng, "hw")
    depth, multiplier = pick(rng, *CHANNELS, 72), pick(rng, 1, 1, 2, 3)
    options["depth_multiplier"] = multiplier
    return Geometry(
        [pick(rng, 1, 2), *image, depth], [1, *size, depth * multiplier], 3, math.prod(size), options
    )


def _volume(rng):
    options, size, image = _window(rng, "dhw")
    depth = pick(rng, 1, 3)
    return Geometry([2, *image, depth], [*size, depth, pick(rng, 1, 5)], 4, depth * math.prod(size), options)


def _transposed(rng, axes):
    options, size, image = _window(rng, axes, dilated=len(axes) == 3)
    source = []
    for axis, length, taps in zip(axes, image, size, strict=True):
        span = (
            1 if options["padding"] == "SAME" else (taps - 1) * options.get(f"dilation_{axis}_factor", 1) + 1
        )
        source.append((length - span) // options[f"stride_{axis}"] + 1)
    images, depth, channels = pick(rng, 1, 2), pick(rng, *CHANNELS), pick(rng, *CHANNELS)
    weights, axis = ([channels, *size, depth], 0) if len(axes) == 2 else ([*size, channels, depth], 3)
    return Geometry([images, *source, depth], weights, axis, 2 * depth, options, [images, *image, channels])


def _dense(rng):
    depth, units = pick(rng, *CHANNELS, 32, 100, 2500, 2500), pick(rng, *CHANNELS, 150)
    options = {
        "fused_activation_function": pick(rng, *ACTIVATIONS),
        "keep_num_dims": pick(rng, False, True),
        "asymmetric_quantize_inputs": pick(rng, False, True),
    }
    return Geometry(
        [*pick(rng, [1], [2], [3], [5], [13], [2, 5], [70]), depth], [units, depth], 0, depth, options
    )


def _matrices(rng, most_batch_axes=2):
    rows, depth, columns = (pick(rng, *CHANNELS) for _ in range(3))
    options = {name: pick(rng, False, True) for name in ("adj_x", "adj_y", "asymmetric_quantize_inputs")}
    batches = ([], []), ([3], []), ([3], [3]), ([], [2]), ([2, 1], [3]), ([2, 3], [2, 1]), ([2, 2], [2, 2])
    left, right = pick(rng, *(pair for pair in batches if len(pair[0]) <= most_batch_axes))
    left = left + ([depth, rows] if options["adj_x"] else [rows, depth])
    right = right + ([columns, depth] if options["adj_y"] else [depth, columns])
    return Geometry(left, right, len(right) - 1 - options["adj_y"], depth, options)


def _shared_matrix(rng):
    """A product that is a dense layer."""
    rows, depth, columns = (pick(rng, *CHANNELS) for _ in range(3))
    adj_y, batch = pick(rng, False, True), pick(rng, [], [3], [2, 1], [2, 2])
    right = [columns, depth] if adj_y else [depth, columns]
    return Geometry([*batch, rows, depth], right, 1 - adj_y, depth, {"adj_y": adj_y})


GEOMETRIES = {
    "CONV_2D": _convolution,
    "CONV_2D grouped": lambda rng: _convolution(rng, pick(rng, 2, 3)),
    "CONV_2D 1x1": lambda rng: _square(
        rng, 1, rng.integers(1, 31, 2), pick(rng, *CHANNELS), pick(rng, *CHANNELS)
    ),
    # Wide and large enough for Winograd's algorithm.
    "CONV_2D 3x3": lambda rng: _square(
        rng, 3, rng.integers(9, 21, 2), pick(rng, 16, 18, 40), pick(rng, 16, 19, 70)
    ),
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": lambda rng: _transposed(rng, "hw"),
    "CONV_3D": _volume,
    "CONV_3D_TRANSPOSE": lambda rng: _transposed(rng, "dhw"),
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _matrices,
    # With more axes, LiteRT's dynamic-range kernel takes the wrong row's scale.
    "BATCH_MATMUL flat": lambda rng: _matrices(rng, most_batch_axes=1),
    "BATCH_MATMUL shared": _shared_matrix,
}
# The layers that the compiled backend takes in each format, and whether their weights are fed.
_IN_ALL = [(kind, False) for kind in ("CONV_2D", "CONV_2D grouped", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")]
_UNLESS_HYBRID = [
    ("CONV_2D 1x1", False),
    ("CONV_2D 3x3", False),
    ("TRANSPOSE_CONV", False),
    ("FULLY_CONNECTED", True),
]
_MATRICES = [("BATCH_MATMUL", False), ("BATCH_MATMUL", True)]
COMPILED_LAYERS = {
    "float32": [*_IN_ALL, *_UNLESS_HYBRID, *_MATRICES],
    "int8_lax": [*_IN_ALL, *_UNLESS_HYBRID, *_MATRICES],
    "uint8": [*_IN_ALL, *_UNLESS_HYBRID],
    "hybrid_lax": [*_IN_ALL, ("BATCH_MATMUL shared", False)],
}


def with_output_shape(b):
    """The model, with its output's shape declared: XNNPACK takes no operator without."""
    model = b.build()
    graph = model.subgraphs[0]
    shapes = load_model(model, backend="numpy").infer_shapes(*(graph.tensors[i].shape for i in graph.inputs))
    graph.tensors[graph.outputs[0]].shape = shapes[graph.outputs[0]]
    return model


def _zero_point(rng, type):
    return 0 if type == "INT16" else int(rng.integers(*integer_range(type), endpoint=True))


class Network:
    """A model in one of FORMATS, and its inputs. It draws whole layers, or single operands."""

    def __init__(self, format, *seed, rng=None):
        self.format, self.builder, self.inputs = FORMATS[format], Builder(), []
        self.rng = rng or np.random.default_rng(list(repr((format, seed)).encode()))
        self.type = self.format.input.lower()
        self.is_integer = self.type != "float32"

    def pick(self, choices):
        return pick(self.rng, *choices)

    def bytes(self, shape, dtype):
        return self.rng.integers(0, 256, shape).astype(dtype)

    def input(self, *shape):
        if not self.is_integer:
            self.inputs.append(self.rng.normal(0.3, 1, shape).astype(np.float32))
            return self.builder.input(shape)
        self.inputs.append(self.bytes(shape, self.type))
        return self.builder.input(shape, self.type, scale=0.02, zero_point=self.bytes((), self.type))

    def weights(self, *shape, axis=0):
        if self.format.weights == "FLOAT32":
            return self.builder.constant(self.rng.normal(0, 0.5, shape).astype(np.float32))
        if self.type == "uint8":
            return self.builder.constant(
                self.bytes(shape, "uint8"), scale=0.01, zero_point=self.pick([128, 99, 160])
            )
        scale = self.rng.uniform(0.004, 0.012, self.pick([1, shape[axis]]))
        return self.builder.constant(self.bytes(shape, "int8"), scale=scale, zero_point=scale * 0, axis=axis)

    def bias(self, channels):
        values = self.rng.normal(0, 1, channels)
        return (values * 3000).astype(np.int32) if self.is_integer else values.astype(np.float32)

    def layer(self, name, *operands, depth, **options):
        if self.is_integer:
            zero_point = self.pick([-128, -20, 31]) + 128 * (self.type == "uint8")
            options.update(type=self.type, scale=0.03 * depth**0.5, zero_point=zero_point)
        return self.builder.add(name, *operands, **options)

    def window(self, name, x, weights, channels, depth, **options):
        options = {
            "padding": "SAME",
            "stride_h": 1,
            "stride_w": 1,
            "fused_activation_function": self.pick(["NONE", "RELU", "RELU6"]),
            **options,
        }
        return self.layer(name, x, weights, self.bias(channels), depth=depth, **options)

    def random_layer(self, kind, fed_weights=False, geometry=None):
        """An operator of GEOMETRIES, on inputs of its own.

        Some have few small values and scales that are powers of two, so that many results are exact halves.
        """
        rng, b, name, form = self.rng, self.builder, kind.split()[0], self.format
        geometry = geometry or GEOMETRIES[kind](rng)
        channels, options, ties = geometry.weights[geometry.axis], dict(geometry.options), rng.random() < 0.4
        x = random_values(rng, geometry.input, form.input)
        weights = random_values(rng, geometry.weights, form.weights)
        x_details, weight_details, bias_details, output_details = {}, {}, {}, {}
        bias = random_values(rng, [channels])
        per_channel = form.per_channel and not (
            form.lax and (fed_weights or name == "BATCH_MATMUL" or pick(rng, False, True))
        )

        def scales(typical, count=1):
            drawn = typical * rng.uniform(0.5, 2, count)
            return np.float32(2 ** np.round(np.log2(drawn)) if ties else drawn)

        if form.weights == "FLOAT32":
            weights /= np.float32(geometry.depth**0.5)
        else:
            if form.weights == "INT8":
                weights = weights.clip(-127 - form.lax, 127) // (32 if ties else 1)
            is_activation = form.lax and form.input == "INT8" and (fed_weights or name == "BATCH_MATMUL")
            zero_point = _zero_point(rng, form.weights) if form.weights == "UINT8" or is_activation else 0
            spread = (np.sqrt(np.mean((weights - np.float64(zero_point)) ** 2)) + 1) * geometry.depth**0.5
            weight_scale = scales(1 / spread, channels if per_channel else 1)
            weight_details = {"scale": weight_scale, "zero_point": zero_point, "axis": geometry.axis}
            if not per_channel:
                weight_details["axis"] = pick(rng, 0, 0, geometry.axis)
        if form.input != "FLOAT32":
            output_type, reach = form.output or form.input, 2 ** (x.itemsize * 8 - 1)
            x_details = {"scale": scales(4 / reach), "zero_point": _zero_point(rng, form.input)}
            output_scale = scales(
                pick(rng, 4, 8, 8, 4 if form.lax else 0.1) / 2 ** (15 if output_type == "INT16" else 7)
            )
            output_details = {
                "type": output_type,
                "scale": output_scale,
                "zero_point": _zero_point(rng, output_type),
            }
            bias_details = {"scale": x_details["scale"] * weight_scale}
            bias = (bias * reach * spread / 8).astype(np.int64)
        if form.input == "INT16" and name in ("CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"):
            options["quantized_bias_type"] = form.bias

        operands = [b.input(x.shape, form.input, **x_details)]
        source = operands[0]
        if fed_weights:
            operands.append(b.input(weights.shape, form.weights, **weight_details))
        else:
            operands.append(b.constant(weights, form.weights, **weight_details))
        if geometry.output:
            operands = [geometry.output, *reversed(operands)]
        # LiteRT needs the other biases, and crashes without one where uint8 becomes int16.
        if name in ("FULLY_CONNECTED", "TRANSPOSE_CONV") and not form.output and rng.random() < 0.25:
            if rng.random() < 0.5:
                options.pop("quantized_bias_type", None)
        elif name != "BATCH_MATMUL":
            operands.append(b.constant(bias, form.bias, **bias_details))
        self.inputs += [x, weights] if fed_weights else [x]
        return b.add(name, *operands, like=source, **output_details, **options)

    def check(self, *outputs, **options):
        self.builder.output(*outputs)
        model = self.builder.build()
        wanted = load_model(model, backend="numpy", **options).invoke(*self.inputs)
        with fenced():
            got = load_model(model, backend="native", **options).invoke(*self.inputs)
        for ours, theirs in zip(got, wanted, strict=True):
            if self.format.weights == "FLOAT32":
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)
        return got


def random_layer(rng, kind, format_name, fed_weights=False, geometry=None):
    """A model of one random layer, and its inputs."""
    network = Network(format_name, rng=rng)
    network.builder.output(network.random_layer(kind, fed_weights, geometry))
    return with_output_shape(network.builder), tuple(network.inputs)


def inverted_bottleneck(network):
    """1x1, depthwise and 1x1, with a residual where the shapes allow one."""
    size, stride, padding = (
        network.rng.integers(1, 4, 2).tolist(),
        network.pick([1, 1, 2, 4]),
        network.pick(["SAME", "SAME", "VALID"]),
    )
    depth, wide = network.pick(CHANNELS), network.pick(CHANNELS[1:])
    x = network.input(2, network.pick([3, 9, 14]), network.pick([48, 96]), depth)
    y = network.window("CONV_2D", x, network.weights(wide, 1, 1, depth), wide, depth)
    options = {"stride_h": stride, "stride_w": min(stride, 2), "padding": padding}
    y = network.window("DEPTHWISE_CONV_2D", y, network.weights(1, *size, wide, axis=3), wide, 9, **options)
    y = network.window("CONV_2D", y, network.weights(depth, 1, 1, wide), depth, wide)
    return network.builder.add("ADD", x, y) if (stride, padding) == (1, "SAME") else y


def mostly_small_layer(network, image, shape, **options):
    """A convolution with one scale, and so with few large weights. Those of uint8 need nine bits."""
    rng, (type, zero_point) = network.rng, ("uint8", 70) if network.type == "uint8" else ("int8", 0)
    values = rng.integers(-20, 21, shape) + zero_point
    values.flat[rng.integers(values.size, size=values.size // 700)] = integer_range(type.upper())[0]
    values.flat[rng.integers(values.size, size=values.size // 700)] = integer_range(type.upper())[1]
    weights = network.builder.constant(values.astype(type), scale=0.03, zero_point=zero_point)
    x = network.input(*image, shape[3])
    return network.window("CONV_2D", x, weights, shape[0], values[0].size, **options)


def random_pool(rng, name, type):
    options, (height, width), image = _window(rng, "hw", dilated=False)
    if options["padding"] == "SAME" and rng.random() < 0.3:
        height, width = height * 9, width * 7
    x = random_values(rng, [pick(rng, 1, 2), *image, pick(rng, 1, 3, 17)], type)
    b = Builder()
    details = (
        {} if type == "FLOAT32" else {"scale": rng.uniform(0.01, 0.1), "zero_point": _zero_point(rng, type)}
    )
    b.output(
        b.add(name, b.input(x.shape, type, **details), filter_height=height, filter_width=width, **options)
    )
    return with_output_shape(b), (x,)


def layer_on_an_edge(rng, kind, format_name):
    """A layer with one large sum, and scales whose last bit decides the result.

    Random layers almost never show in which precision a kernel multiplies its scales.
    """
    name, form = kind.split()[0], FORMATS[format_name]
    depth, groups = 2000, 2 if "grouped" in kind else 1
    shape, weights_shape, axis = {
        "CONV_2D": ([1, 1, 1, depth * groups], [2, 1, 1, depth], 0),
        "DEPTHWISE_CONV_2D": ([1, 1, depth, 2], [1, 1, depth, 2], 3),
        "TRANSPOSE_CONV": ([1, 1, 1, depth], [2, 1, 1, depth], 0),
        "FULLY_CONNECTED": ([1, depth], [2, depth], 0),
        "BATCH_MATMUL": ([1, depth], [depth, 2], 1),
    }[name]
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 1} if "CONV" in name else {}
    if name == "DEPTHWISE_CONV_2D":
        options["depth_multiplier"] = 1
    if form.input == "INT16" and name in ("CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"):
        options["quantized_bias_type"] = form.bias
    weight = min(integer_range(form.weights)[1], 127)
    total = depth * 127 * weight
    if form.bias == "INT64":  # halfway between two 16-bit multipliers
        ratio = 16384.5 * 2.0 ** -math.ceil(math.log2(total * 16384.5 / 32767))
    else:
        ratio = 100.5 / total
    x_scale, weight_scale = np.float32(rng.uniform(0.01, 0.1, 2)).tolist()

    b = Builder()
    x = b.input(shape, form.input, scale=x_scale)
    scales = {"scale": [weight_scale] * 2, "axis": axis} if form.per_channel else {"scale": weight_scale}
    operands = [x, b.constant(np.full(weights_shape, weight), form.weights, **scales)]
    if name == "TRANSPOSE_CONV":
        operands = [[1, 1, 1, 2], *reversed(operands)]
    if name != "BATCH_MATMUL":
        operands.append(b.constant([0, 0], form.bias, scale=np.multiply(scales["scale"], x_scale)))
    output = {"type": form.output or form.input, "scale": x_scale * weight_scale / ratio}
    b.output(b.add(name, *operands, like=x, **output, **options))
    return with_output_shape(b), (np.full(shape, 127, form.input.lower()),)
