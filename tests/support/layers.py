"""Convolutions and matrix products with seeded random shapes and operands."""

import numpy as np

from tests.support.native import fenced
from tflparse import Builder
from tflrun import load_model

FORMATS = ["float32", "int8", "uint8", "hybrid"]
CHANNELS = [1, 2, 3, 4, 7, 8, 13, 16, 24, 33, 70]
ACTIVATIONS = ["NONE", "RELU", "RELU6"]


class Network:
    """Random operands in one number format, scaled so that few results saturate."""

    def __init__(self, format, *seed):
        self.format, self.builder, self.inputs = format, Builder(), []
        self.rng = np.random.default_rng(list(repr((format, seed)).encode()))
        self.is_integer = format in ("int8", "uint8")

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def sizes(self, count, most):
        return self.rng.integers(1, most + 1, count).tolist()

    def bytes(self, shape, dtype):
        return self.rng.integers(0, 256, shape).astype(dtype)

    def input(self, *shape):
        if not self.is_integer:
            self.inputs.append(self.rng.normal(0.3, 1, shape).astype(np.float32))
            return self.builder.input(shape)
        self.inputs.append(self.bytes(shape, self.format))
        return self.builder.input(shape, self.format, scale=0.02, zero_point=self.bytes((), self.format))

    def weights(self, *shape, axis=0):
        if self.format == "float32":
            return self.builder.constant(self.rng.normal(0, 0.5, shape).astype(np.float32))
        if self.format == "uint8":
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
            zero_point = self.pick([-128, -20, 31]) + 128 * (self.format == "uint8")
            options.update(type=self.format, scale=0.03 * depth**0.5, zero_point=zero_point)
        return self.builder.add(name, *operands, **options)

    def window(self, name, x, weights, channels, depth, **options):
        options = {
            "padding": "SAME",
            "stride_h": 1,
            "stride_w": 1,
            "fused_activation_function": self.pick(ACTIVATIONS),
            **options,
        }
        return self.layer(name, x, weights, self.bias(channels), depth=depth, **options)

    def random_window(self):
        """An image, a filter size and options."""
        size, stride, dilation = self.sizes(2, 5), self.sizes(2, 3), self.pick([(1, 1), (1, 1), (2, 3)])
        padding = self.pick(["SAME", "SAME", "VALID"])
        image = self.sizes(2, 15)
        if padding == "VALID":
            image = [
                length + (taps - 1) * gap for length, taps, gap in zip(image, size, dilation, strict=True)
            ]
        names = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor", "padding")
        return image, size, dict(zip(names, (*stride, *dilation, padding), strict=True))

    def check(self, *outputs, **options):
        self.builder.output(*outputs)
        model = self.builder.build()
        wanted = load_model(model, backend="numpy", **options).invoke(*self.inputs)
        with fenced():
            got = load_model(model, backend="native", **options).invoke(*self.inputs)
        for ours, theirs in zip(got, wanted, strict=True):
            if self.format == "float32":
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)
        return got


def convolution(network):
    image, size, options = network.random_window()
    groups, depth, units = network.pick([1, 1, 1, 2, 3]), network.pick(CHANNELS), network.pick(CHANNELS)
    x = network.input(network.pick([1, 2]), *image, groups * depth)
    weights = network.weights(groups * units, *size, depth)
    return network.window("CONV_2D", x, weights, groups * units, depth * size[0] * size[1], **options)


def pointwise(network):
    depth, units = network.pick(CHANNELS), network.pick(CHANNELS)
    x = network.input(network.pick([1, 2]), *network.sizes(2, 30), depth)
    return network.window("CONV_2D", x, network.weights(units, 1, 1, depth), units, depth)


def three_by_three(network):
    depth, units = network.pick([16, 18, 40]), network.pick([16, 19, 70])
    x = network.input(network.pick([1, 2]), *(8 + size for size in network.sizes(2, 12)), depth)
    weights = network.weights(units, 3, 3, depth)
    return network.window("CONV_2D", x, weights, units, 9 * depth, padding=network.pick(["SAME", "VALID"]))


def depthwise(network):
    image, size, options = network.random_window()
    depth, multiplier = network.pick(CHANNELS), network.pick([1, 1, 1, 3])
    x = network.input(network.pick([1, 2]), *image, depth)
    weights = network.weights(1, *size, depth * multiplier, axis=3)
    return network.window("DEPTHWISE_CONV_2D", x, weights, depth * multiplier, size[0] * size[1], **options)


def inverted_bottleneck(network):
    """1x1, depthwise and 1x1, with a residual where the shapes allow one."""
    size, stride, padding = (
        network.sizes(2, 3),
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


def dense(network):
    rows, depth, units = (
        network.pick([1, 2, 5, 13, 50]),
        network.pick(CHANNELS),
        network.pick([*CHANNELS, 150]),
    )
    return network.layer(
        "FULLY_CONNECTED",
        network.input(rows, depth),
        network.weights(units, depth),
        network.pick([None, network.bias(units)]),
        depth=depth,
        asymmetric_quantize_inputs=network.pick([False, True]),
        fused_activation_function=network.pick(ACTIVATIONS),
    )


def dense_with_computed_weights(network):
    rows, depth, units = (network.pick(CHANNELS) for _ in range(3))
    operands = network.input(2, rows, depth), network.input(units, depth), network.bias(units)
    return network.layer(
        "FULLY_CONNECTED", *operands, depth=4 * depth, keep_num_dims=network.pick([False, True])
    )


def transposed_convolution(network):
    image, size, stride = network.sizes(2, 6), network.sizes(2, 4), network.sizes(2, 3)
    depth, units, padding = network.pick(CHANNELS), network.pick(CHANNELS), network.pick(["SAME", "VALID"])
    output = [
        length * step if padding == "SAME" else (length - 1) * step + taps
        for length, taps, step in zip(image, size, stride, strict=True)
    ]
    operands = [2, *output, units], network.weights(units, *size, depth), network.input(2, *image, depth)
    options = {"stride_h": stride[0], "stride_w": stride[1], "padding": padding, "like": operands[2]}
    return network.layer("TRANSPOSE_CONV", *operands, network.bias(units), depth=4 * depth, **options)


def matrix_product(network):
    rows, depth, units = (network.pick(CHANNELS) for _ in range(3))
    adj_x, adj_y = network.pick([False, True]), network.pick([False, True])
    left_batch, right_batch = network.pick([((), ()), ((3,), ()), ((2, 1), (3,)), ((2, 2), (2, 2))])
    left = network.input(*left_batch, *((depth, rows) if adj_x else (rows, depth)))
    shape = (*right_batch, *((units, depth) if adj_y else (depth, units)))
    if network.format == "hybrid":
        right = network.builder.constant(network.bytes(shape[-2:], "int8"), scale=0.01, zero_point=0)
        left = network.input(*left_batch, rows, depth)
        return network.layer("BATCH_MATMUL", left, right, depth=depth, adj_y=adj_y)
    right = network.input(*shape)
    if network.pick([False, True]):
        quantization = {"scale": 0.02, "zero_point": 5} if network.is_integer else {}
        right = network.builder.constant(network.inputs[-1], **quantization)
    return network.layer("BATCH_MATMUL", left, right, depth=4 * depth, adj_x=adj_x, adj_y=adj_y)
