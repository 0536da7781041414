"""One-operator models, described by the arrays that they take."""

import numpy as np

import tflrun
from tests.support.oracle import assert_matches_litert, random_values, run_litert
from tflparse import Builder

QUANTIZED = ("INT8", "UINT8", "INT16")


class Fed:
    """An operand that is given at run time. Keywords are those of `Builder.tensor`."""

    def __init__(self, array, type=None, **details):
        self.array = np.asarray(array)
        self.details = {"type": type or self.array.dtype, **details}


class Stored(Fed):
    """A constant with a type or quantisation of its own. A plain array or list is a constant too."""


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


def floats(values):
    return np.array(values, np.float32)


def fed(rng, shape, type):
    """Random data. All operands of one quantised type share its scale and zero point."""
    zero_points = {"INT8": -5, "UINT8": 130, "INT16": 0}
    details = {"scale": 0.25, "zero_point": zero_points[type]} if type in QUANTIZED else {}
    # LiteRT's Python binding cannot feed a scalar string.
    kind = Stored if type == "STRING" and not len(shape) else Fed
    return kind(random_values(rng, tuple(map(int, shape)), type), type, **details)


def random_shape(rng, lowest_rank=1, highest_rank=4):
    return rng.integers(1, 6, rng.integers(lowest_rank, highest_rank + 1)).tolist()


def random_axis(rng, rank):
    return int(rng.integers(-rank, rank))


class Case:
    """An operator with its operands and options.

    `outputs` has the keywords of `Builder.tensor` for each output, over those of the first fed operand.
    `bodies` maps an option to a function that fills the subgraph it names.
    """

    def __init__(self, name, /, *operands, outputs=({},), bodies=None, format="tflite", **options):
        self.name, self.operands, self.options = name, operands, options
        self.outputs, self.bodies, self.format = outputs, bodies or {}, format

    def build(self, feed_constants=False):
        """The model and its inputs."""
        builder, inputs, indices, first = Builder(self.format), [], [], {}
        for operand in self.operands:
            if not isinstance(operand, Fed):
                array = operand if isinstance(operand, np.ndarray) else ints(operand)
                operand = (Fed if feed_constants else Stored)(array)
            else:
                first = first or operand.details
            if isinstance(operand, Stored) and operand.array.size:
                indices.append(builder.constant(operand.array, **operand.details))
            else:
                indices.append(builder.input(operand.array.shape, **operand.details))
                inputs.append(operand.array)
        outputs = [builder.tensor(**(own if "type" in own else first | own)) for own in self.outputs]
        subgraphs = {option: builder.subgraph() for option in self.bodies}
        for option, subgraph in subgraphs.items():
            self.bodies[option](subgraph)
        references = {option: subgraph.index for option, subgraph in subgraphs.items()}
        builder.operator(self.name, indices, outputs, **self.options, **references)
        builder.output(*outputs)
        return builder.build(), inputs

    def run(self, **settings):
        model, inputs = self.build()
        return list(tflrun.load_model(model, backend="numpy", **settings).invoke(*inputs))

    def values(self):
        """The only output, as lists."""
        (output,) = self.run()
        return output.tolist()

    def with_declared_shapes(self):
        """XNNPACK and TFLite Micro take only operators whose outputs have their true shapes."""
        model, inputs = self.build()
        results = run_litert(model, *inputs)
        self.outputs = [own | {"shape": got.shape} for own, got in zip(self.outputs, results, strict=True)]
        return self

    def assert_matches_litert(self, feed_constants=False, **settings):
        __tracebackhide__ = True
        model, inputs = self.build(feed_constants)
        return assert_matches_litert(model, *inputs, **settings)


def typed_cases(table):
    """Test parameters from a table of case makers and the types that each is tried with."""
    return [(make, type) for make, types in table.items() for type in types.split()]
