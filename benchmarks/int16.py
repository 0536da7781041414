"""Each operator that LiteRT runs on int16, alone, on 4,096 elements; and a small 16x8 U-Net."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import Case, load_case

import tflparse
import tflrun

IMAGE = (1, 16, 16, 16)
UNIT = {"scale": 1 / 32768}
WINDOW = {"stride_h": 1, "stride_w": 1, "padding": "SAME"}
POOL = {"stride_h": 2, "stride_w": 2, "filter_height": 2, "filter_width": 2, "padding": "VALID"}


class Draft:
    """Builds a model, and draws its inputs."""

    def __init__(self) -> None:
        self.builder, self.rng = tflparse.Builder(), np.random.default_rng(16)
        self.inputs: list[Any] = []

    def fed(self, shape: tuple[int, ...] = IMAGE, scale: float = 2.1e-4, least: int = -32767) -> int:
        self.inputs.append(self.rng.integers(least, 32768, shape, np.int16))
        return self.builder.input(shape, "INT16", scale=scale)

    def other(self, values: Any, **details: Any) -> int:
        self.inputs.append(values)
        return self.builder.input(values.shape, values.dtype, **details)

    def weights(self, *shape: int) -> int:
        return self.builder.constant(self.rng.integers(-127, 128, shape, np.int8), scale=1.3e-3)

    def bias(self, count: int) -> int:
        return self.builder.constant(self.rng.integers(-9999, 9999, count), scale=2.1e-4 * 1.3e-3)

    def integers(self, values: Any) -> int:
        return self.builder.constant(np.array(values, np.int32))

    def apply(self, name: str, *operands: int, outputs: int = 1, **details: Any) -> None:
        """`details` are the options, and the output's type and scale where they are not the usual ones."""
        type, scale = details.pop("type", "INT16"), details.pop("scale", 2.1e-4)
        tensor = {"scale": scale} if type.startswith("INT") else {}
        results = [self.builder.tensor(type=type, **tensor) for _ in range(outputs)]
        self.builder.operator(name, list(operands), results, **details)
        self.builder.output(*results)

    def saved(self, path: Path) -> Case:
        """With the true shapes of its outputs, as a converter declares them."""
        model = self.builder.build()
        graph = model.subgraphs[0]
        results = tflrun.load_model(model, backend="numpy").invoke(*self.inputs)
        for index, result in zip(graph.outputs, results, strict=True):
            graph.tensors[index].shape = result.shape
        tflparse.save(model, path)
        return Case(path.stem, path, self.inputs)


def _binary(name: str, shape: tuple[int, ...] = IMAGE, least: int = -32767, **details: Any) -> Any:
    return lambda m: m.apply(name, m.fed(), m.fed(shape, 1.7e-4, least), **details)


def _unary(name: str, *constants: Any, least: int = -32767, **details: Any) -> Any:
    return lambda m: m.apply(name, m.fed(least=least), *map(m.integers, constants), **details)


def _alike(name: str, **details: Any) -> Any:
    return lambda m: m.apply(name, m.fed(), m.fed(), **details)


def _u_net(m: Draft, bias_type: str) -> None:
    """A denoiser of 64x64 spectrograms, with two levels."""
    b, scale = m.builder, 2.1e-4

    def layer(name: str, x: int, depth: int, units: int, *shape: int, side: int = 3, **options: Any) -> int:
        scales = m.rng.uniform(0.5, 1.5, units) / (60 * side * depth**0.5)
        values = m.rng.integers(-127, 128, (units, side, side, depth), np.int8)
        weights = b.constant(values, scale=scales, zero_point=0 * scales)
        bias = b.constant(m.rng.integers(-99999, 99999, units), bias_type, scale=scale * scales)
        operands = (m.integers([1, *shape, units]), weights, x) if shape else (x, weights)
        options = WINDOW | options
        y = b.add(name, *operands, bias, like=x, quantized_bias_type=bias_type, **options)
        return b.add("LEAKY_RELU", y, alpha=0.2)

    x, depth, skips = m.fed((1, 64, 64, 1), scale), 1, []
    for size, units, pool in ((64, 8, "MAX_POOL_2D"), (32, 16, "AVERAGE_POOL_2D")):
        skip = layer("CONV_2D", layer("CONV_2D", x, depth, units), units, units)
        skips.append((skip, size, units))
        x, depth = b.add(pool, skip, **POOL), units
    x, depth = layer("CONV_2D", x, depth, 32), 32
    for skip, size, units in reversed(skips):
        x = layer("TRANSPOSE_CONV", x, depth, units, size, size, stride_h=2, stride_w=2)
        x, depth = layer("CONV_2D", b.add("CONCATENATION", x, skip, axis=3), 2 * units, units), units
    b.output(layer("CONV_2D", x, depth, 1, side=1))


RECIPES = {
    "add": _binary("ADD", scale=3.3e-4),
    "add_broadcast": _binary("ADD", (16,), scale=3.3e-4),
    "add_powers_of_two": lambda m: m.apply(
        "ADD", m.fed(scale=2**-12), m.fed(scale=2**-14), scale=2**-12, pot_scale_int16=True
    ),
    "sub": _binary("SUB", scale=3.3e-4),
    "mul": _binary("MUL", scale=1.1e-3),
    "mul_broadcast": _binary("MUL", (16,), scale=1.1e-3),
    "div": _binary("DIV", least=1, scale=1.1e-3),
    "floor_div": _binary("FLOOR_DIV", least=1),
    "floor_mod": _binary("FLOOR_MOD", least=1),
    "maximum": _alike("MAXIMUM"),
    "minimum": _alike("MINIMUM"),
    "equal": _binary("EQUAL", type="BOOL"),
    "less": _alike("LESS", type="BOOL"),
    "select": lambda m: m.apply("SELECT_V2", m.other(m.rng.random(IMAGE) < 0.5), m.fed(), m.fed()),
    "prelu": lambda m: m.apply("PRELU", m.fed(), m.weights(1, 1, 16), scale=1.9e-4),
    "relu": _unary("RELU", scale=1.3e-4),
    "relu6": _unary("RELU6", scale=1.9e-4),
    "leaky_relu": _unary("LEAKY_RELU", scale=1.9e-4, alpha=0.2),
    "abs": _unary("ABS", scale=1.9e-4),
    "neg": _unary("NEG"),
    "logistic": _unary("LOGISTIC", **UNIT),
    "tanh": _unary("TANH", **UNIT),
    "gelu": _unary("GELU"),
    "exp": _unary("EXP", scale=3e-2),
    "log": _unary("LOG", least=1),
    "sqrt": _unary("SQRT", least=0),
    "rsqrt": _unary("RSQRT", least=1),
    "softmax": lambda m: m.apply("SOFTMAX", m.fed((64, 64)), beta=1.0, **UNIT),
    "mean": _unary("MEAN", [1, 2], scale=1e-4),
    "mean_of_rows": _unary("MEAN", [3], scale=1.5e-4),
    "sum": _unary("SUM", [1, 2], scale=1e-2),
    "reduce_max": _unary("REDUCE_MAX", [1, 2]),
    "reduce_min": _unary("REDUCE_MIN", [3]),
    "reduce_prod": lambda m: m.apply("REDUCE_PROD", m.fed((4, 1024)), m.integers([0]), scale=7e-2),
    "quantize": lambda m: m.apply("QUANTIZE", m.other(m.rng.standard_normal(IMAGE, np.float32))),
    "quantize_from_int8": lambda m: m.apply(
        "QUANTIZE", m.other(m.rng.integers(-128, 128, IMAGE, np.int8), scale=0.05)
    ),
    "quantize_to_int8": _unary("QUANTIZE", type="INT8", scale=0.05),
    "quantize_to_int16": _unary("QUANTIZE", scale=3.3e-4),
    "quantize_to_int32": _unary("QUANTIZE", type="INT32", scale=1e-6),
    "dequantize": _unary("DEQUANTIZE", type="FLOAT32"),
    "cast": _unary("CAST", type="FLOAT32"),
    "resize_bilinear": _unary("RESIZE_BILINEAR", [24, 24], half_pixel_centers=True),
    "resize_nearest": _unary("RESIZE_NEAREST_NEIGHBOR", [24, 24]),
    "reshape": _unary("RESHAPE", [64, 64]),
    "transpose": _unary("TRANSPOSE", [0, 3, 1, 2]),
    "pad": _unary("PAD", [[0, 0], [1, 1], [1, 1], [0, 0]]),
    "mirror_pad": _unary("MIRROR_PAD", [[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT"),
    "slice": _unary("SLICE", [0, 1, 1, 0], [1, 14, 14, 16]),
    "strided_slice": _unary("STRIDED_SLICE", [0, 0, 0, 0], IMAGE, [1, 2, 2, 1]),
    "gather": _unary("GATHER", [3, 1, 4, 15, 9, 2, 6, 5], axis=1),
    "concatenation": _alike("CONCATENATION", axis=3),
    "pack": _alike("PACK", values_count=2, axis=1),
    "split": lambda m: m.apply("SPLIT", m.integers(3), m.fed(), outputs=2, num_splits=2),
    "average_pool": _unary("AVERAGE_POOL_2D", **POOL),
    "max_pool": _unary("MAX_POOL_2D", **POOL),
    "conv": lambda m: m.apply("CONV_2D", m.fed(), m.weights(16, 3, 3, 16), m.bias(16), scale=7e-4, **WINDOW),
    "depthwise_conv": lambda m: m.apply(
        "DEPTHWISE_CONV_2D", m.fed(), m.weights(1, 3, 3, 16), m.bias(16), depth_multiplier=1, **WINDOW
    ),
    "transpose_conv": lambda m: m.apply(
        "TRANSPOSE_CONV",
        *(m.integers([1, 32, 32, 16]), m.weights(16, 3, 3, 16), m.fed(), m.bias(16)),
        scale=7e-4,
        **WINDOW | {"stride_h": 2, "stride_w": 2},
    ),
    "fully_connected": lambda m: m.apply(
        "FULLY_CONNECTED", m.fed((16, 256)), m.weights(64, 256), m.bias(64), scale=7e-4
    ),
    "batch_matmul": lambda m: m.apply("BATCH_MATMUL", m.fed((4, 32, 32)), m.fed((4, 32, 32)), scale=7e-3),
}
NETWORKS = {"u_net_bias32": lambda m: _u_net(m, "INT32"), "u_net_bias64": lambda m: _u_net(m, "INT64")}


def int16_cases(folder: Path, recipes: dict[str, Any] = RECIPES) -> Iterator[Case]:
    """Seeded models, which it writes to the folder."""
    for name, recipe in recipes.items():
        model = Draft()
        recipe(model)
        yield model.saved(folder / f"int16_{name}.tflite")


def int16_networks(folder: Path) -> list[Case]:
    return [load_case("models/ds_cnn_kws_int16x8"), *int16_cases(folder, NETWORKS)]
