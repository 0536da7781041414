"""Random one-operator recurrent models."""

from typing import NamedTuple

import numpy as np

from tests.support.oracle import random_values
from tflparse import Builder

# Not NONE, with which LiteRT's LSTM reads stale scratch memory.
ACTIVATIONS = ["TANH", "TANH", "RELU", "RELU6", "RELU_N1_TO_1"]
BYTE_FEATURES = {"coupled", "norm", "projection", "projection_bias"}  # of an LSTM with 12 intermediates


def coin(rng, chance=0.5):
    return bool(rng.random() < chance)


def around(rng, scale):
    return float(scale * rng.uniform(0.5, 2))


class Sizes(NamedTuple):
    steps: int  # or an SVDF's memory
    batch: int
    depth: int
    cells: int
    width: int  # of a projection, or of a bidirectional RNN's second cell; or an SVDF's rank

    @staticmethod
    def up_to(rng, *largest):
        return Sizes(*rng.integers(1, np.add(largest, 1)).tolist())

    def of_sequence(self, time_major):
        return (self.steps, self.batch, self.depth) if time_major else (self.batch, self.steps, self.depth)


class Parts(Builder):
    """A builder that makes random parameters for one number format: float, hybrid, int8 or int16."""

    def __init__(self, rng, kind, format="tflite"):
        super().__init__(format)
        self.rng, self.kind = rng, kind
        self.is_integer = kind.startswith("int")
        self.feeds = []

    def sequence(self, shape):
        type = self.kind.upper() if self.is_integer else "FLOAT32"
        self.feeds.append((shape, type))
        return self.input(shape, type, **self.activations())

    def activations(self):
        if self.kind == "int8":
            return {"scale": around(self.rng, 1 / 128), "zero_point": int(self.rng.integers(-40, 40))}
        return {"scale": around(self.rng, 1 / 32768)} if self.is_integer else {}

    def reals(self, *shape, spread=0.5):
        return self.constant((self.rng.standard_normal(shape) * spread).astype(np.float32))

    def integers(self, shape, dtype, reach, scale):
        return self.constant(self.rng.integers(-reach, reach + 1, shape).astype(dtype), scale=scale)

    def weights(self, *shape):
        spread = shape[-1] ** -0.5
        if self.kind == "float":
            return self.reals(*shape, spread=spread)
        return self.integers(shape, np.int8, 127, around(self.rng, spread / 100))

    def bias(self, size):
        if not self.is_integer:
            return self.reals(size)
        return self.integers(size, np.int64 if self.kind == "int16" else np.int32, 5000, 1e-4)

    def factors(self, size):
        return self.integers(size, np.int16, 32767, around(self.rng, 1 / 32768))

    def lstm_parameters(self, depth, cells, width, features):
        """The 17 operands from the first weights to the projection's bias."""
        peephole = self.factors if self.is_integer else self.weights

        def gates(make, count=4):
            return [None if "coupled" in features and gate == 0 else make() for gate in range(count)]

        return [
            *gates(lambda: self.weights(cells, depth)),
            *gates(lambda: self.reals(cells) if "diagonal" in features else self.weights(cells, width)),
            *gates(lambda: peephole(cells) if "peephole" in features else None, 3),
            *gates(lambda: self.bias(cells)),
            self.weights(width, cells) if "projection" in features else None,
            self.bias(width) if "projection" in features and "projection_bias" in features else None,
        ]

    def rnn_parameters(self, batch, depth, units):
        return [
            self.weights(units, depth),
            self.weights(units, units),
            self.bias(units),
            self.variable((batch, units)),
        ]

    def calls(self, count=3):
        def values(shape, type):
            if type == "FLOAT32":
                return self.rng.standard_normal(shape).astype(np.float32)
            limits = np.iinfo(type.lower())
            return self.rng.integers(limits.min, limits.max + 1, shape).astype(type.lower())

        return [[values(*feed) for feed in self.feeds] for _ in range(count)]


def lstm_features(rng):
    names = ("coupled", "peephole", "projection", "projection_bias", "norm")
    return {name for name in names if coin(rng)}


def lstm_model(rng, name, kind, features, intermediates=5, sizes=None, **options):
    b = Parts(rng, kind)
    if sizes is None:
        sizes = [*rng.integers(1, [5, 4, 20]).tolist(), cells := int(rng.integers(4, 24))]
        sizes.append(int(rng.integers(1, cells + 1)) if "projection" in features else cells)
    steps, batch, depth, cells, width = sizes
    width = width if "projection" in features else cells
    leading = (batch,)
    if name != "LSTM":
        options.setdefault("time_major", coin(rng))
        leading = (steps, batch) if options["time_major"] else (batch, steps)
    x = b.sequence((*leading, depth))
    type = b.feeds[0][1]
    output_quantization = b.activations()
    exponent = -15 if intermediates == 12 else int(rng.integers(-15, -8))
    cell_type = {"type": "INT16", "scale": 2.0**exponent} if b.is_integer else {}
    states = b.variable((batch, width), type, **output_quantization), b.variable((batch, cells), **cell_type)
    norms = [None] * 4
    if "norm" in features:
        norms = [b.factors(cells) if b.is_integer else b.reals(cells) for _ in range(4)]
        norms[0] = None if "coupled" in features else norms[0]
    inner = []
    if b.is_integer and intermediates == 5:
        inner = [b.tensor([0], "INT16", scale=around(rng, 2**-12)) for _ in range(4)]
        inner.append(
            b.tensor([0], type, **(b.activations() if "projection" in features else output_quantization))
        )
    elif b.is_integer:
        inner = [b.tensor([0], "INT8", **b.activations()) for _ in range(intermediates)]
    options = {
        "fused_activation_function": "TANH" if b.is_integer else str(rng.choice(ACTIVATIONS)),
        "cell_clip": float(rng.choice([0, 0.6, 10])),
        "proj_clip": float(rng.choice([0, 0.4])),
        "asymmetric_quantize_inputs": kind == "hybrid" and coin(rng),
        **options,
    }
    y = b.tensor((*leading, width), type, **output_quantization)
    operands = [x, *b.lstm_parameters(depth, cells, width, features), *states, *norms]
    b.operator(name, operands, [y], intermediates=inner, **options)
    b.output(y)
    return b


def basic_lstm_model(rng, type, sizes, variables=(True, True), lowest_byte=0):
    """The states that are no `variables` are inputs."""
    b, (_, batch, depth, cells, _) = Parts(rng, "float"), sizes
    if type == "UINT8":
        narrow = {"type": type, "scale": 1 / 128, "zero_point": 128}
        wide, scale = {"type": "INT16", "scale": 2**-11}, around(rng, 0.004)
        weights = random_values(rng, (4 * cells, depth + cells), type).clip(lowest_byte)
        weights = b.constant(weights, scale=scale, zero_point=int(rng.integers(100, 156)))
        bias = b.integers(4 * cells, np.int32, 9000, scale / 128)
    else:
        narrow = wide = {"type": type}
        weights, bias = b.weights(4 * cells, depth + cells), b.bias(4 * cells)

    def operand(width, details, is_variable=False):
        b.feeds += [] if is_variable else [((batch, width), details["type"])]
        return (b.variable if is_variable else b.input)((batch, width), **details)

    x, h, c = operand(depth, narrow), operand(cells, narrow, variables[0]), operand(cells, wide, variables[1])
    outputs = [b.tensor(**details) for details in (narrow, wide, narrow, wide)]
    b.operator(
        "LSTM", [x, h, weights, bias, c], outputs, kernel_type="BASIC", fused_activation_function="TANH"
    )
    b.output(*outputs)
    return b


def bidirectional_lstm_model(rng, kind, features, second, sizes, **options):
    """The `second` input is "absent", "weighted", or the "backward" cell's own."""
    b = Parts(rng, kind)
    _, batch, depth, cells, width = sizes
    width, shape = width if "projection" in features else cells, sizes.of_sequence(options["time_major"])
    operands = [b.sequence(shape)]
    for _ in range(2):
        operands += b.lstm_parameters(depth, cells, width, features)
    operands += [b.variable((batch, size)) for size in (width, cells) * 2]
    operands.append(None if second == "absent" else b.sequence(shape))
    for gate in [0, 1, 2, 3] * 2:
        weighted = second == "weighted" and (gate or "coupled" not in features)
        operands.append(b.weights(cells, depth) if weighted else None)
    options = {
        "fused_activation_function": str(rng.choice(ACTIVATIONS)),
        "cell_clip": float(rng.choice([0, 0.6])),
        "proj_clip": float(rng.choice([0, 0.4])),
        "asymmetric_quantize_inputs": kind == "hybrid" and coin(rng),
        **options,
    }
    return _both_ways(b, "BIDIRECTIONAL_SEQUENCE_LSTM", operands, options)


def rnn_model(rng, kind, sizes, **options):
    """Of one step, unless the options have `time_major`."""
    b = Parts(rng, kind)
    name, shape, options = "RNN", (sizes.batch, sizes.depth), shared_options(b) | options
    if "time_major" in options:
        name, shape = "UNIDIRECTIONAL_SEQUENCE_RNN", sizes.of_sequence(options["time_major"])
    b.output(b.add(name, b.sequence(shape), *b.rnn_parameters(*sizes[1:4]), **options))
    return b


def bidirectional_rnn_model(rng, kind, second, sizes, **options):
    b = Parts(rng, kind)
    (_, batch, depth, *units), shape = sizes, sizes.of_sequence(options["time_major"])
    operands = [b.sequence(shape), *(x for size in units for x in b.rnn_parameters(batch, depth, size))]
    operands.append(None if second == "absent" else b.sequence(shape))
    operands += [b.weights(size, depth) if second == "weighted" else None for size in units]
    return _both_ways(b, "BIDIRECTIONAL_SEQUENCE_RNN", operands, shared_options(b) | options)


def _both_ways(b, name, operands, options):
    outputs = [b.tensor() for _ in range(2 - options["merge_outputs"])]
    b.operator(name, operands, outputs, **options)
    b.output(*outputs)
    return b


def gru_model(rng, sizes):
    b = Parts(rng, "float", "circle")
    x, (_, batch, depth, units, _) = b.sequence(sizes.of_sequence(True)), sizes
    parameters = []
    for size in (depth, units):
        parameters += [b.weights(3 * units, size), b.bias(3 * units) if coin(rng, 0.8) else None]
    state = b.sequence((batch, units)) if coin(rng) else b.reals(batch, units)
    b.output(b.add("GRU", x, *parameters, state, return_sequences=coin(rng)))
    return b


def svdf_model(rng, kind, state_type="INT16", rank=None, sizes=None):
    b = Parts(rng, kind)
    memory, batch, depth, units, true_rank = sizes or Sizes.up_to(rng, 6, 3, 19, 8, 3)
    filters = units * true_rank
    x, features = b.sequence((batch, depth)), b.weights(filters, depth)
    if kind == "int8":
        reach = np.iinfo(state_type.lower()).max
        state_scale, time_scale = around(rng, 2 / reach), around(rng, 0.5 / (reach // 4))
        zero_point = int(rng.integers(-9, 9))
        times = b.integers((filters, memory), state_type.lower(), reach // 4, time_scale)
        bias = b.integers(units, np.int32, 5000, state_scale * time_scale)
        state = b.variable((batch, filters * memory), state_type, scale=state_scale, zero_point=zero_point)
        options = {"fused_activation_function": "RELU", **b.activations()}
    else:
        times, bias = b.weights(filters, memory), b.bias(units) if coin(rng) else None
        state, options = b.variable((batch, filters * memory)), shared_options(b)
    b.output(
        b.add(
            "SVDF", x, features, times, bias, state, rank=rank or true_rank, shape=(batch, units), **options
        )
    )
    return b


def shared_options(b):
    return {
        "fused_activation_function": str(b.rng.choice([*ACTIVATIONS, "NONE"])),
        "asymmetric_quantize_inputs": b.kind == "hybrid" and coin(b.rng),
    }
