"""What the classic GPU delegate, TfLiteGpuDelegateV2, leaves to the CPU although the shared check passes."""

from collections.abc import Collection, Iterator
from itertools import islice

from tflrun.prepare import Shape
from tflrun.tools.checking.runtimes.gpu import dimensions, widens_constant
from tflrun.tools.checking.runtimes.gpu_table import FLOATS
from tflrun.tools.checking.runtimes.kernel_rules import Refusal
from tflrun.tools.survey.parts import COMPARISONS, OperatorView, Problem, by_name, problem, value_text
from tflrun.tools.survey.survey import Survey

# The newest version that it takes of each operator that it has; None takes any.
_VERSIONS: dict[str, int | None] = by_name(
    {
        "BATCH_MATMUL CAST DEPTH_TO_SPACE HARD_SWISH MEAN PACK REDUCE_MAX REDUCE_MIN REDUCE_PROD SPLIT SUM "
        "SPLIT_V TILE CUSTOM:Convolution2DTransposeBias CUSTOM:MaxUnpooling2D CUSTOM:Resampler": None,
        "CUMSUM DENSIFY GATHER ONE_HOT PRELU RESHAPE SELECT SELECT_V2": 1,
        "ABS ADD ADD_N AVERAGE_POOL_2D CONCATENATION COS DIV ELU EXP FLOOR FLOOR_DIV FLOOR_MOD GELU LOG "
        "LEAKY_RELU LOGICAL_AND LOGISTIC MAXIMUM MAX_POOL_2D MINIMUM MIRROR_PAD NEG PAD PADV2 POW QUANTIZE "
        "RELU RELU6 RELU_N1_TO_1 RSQRT SIGN SIN SLICE SOFTMAX SPACE_TO_DEPTH SQRT SQUARE SQUARED_DIFFERENCE "
        f"SUB TANH CUSTOM:MaxPoolingWithArgmax2D {COMPARISONS}": 2,
        "DEQUANTIZE MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV": 3,
        "LSTM STRIDED_SLICE TRANSPOSE": 4,
        "CONV_2D DEPTHWISE_CONV_2D": 6,
        "FULLY_CONNECTED": 9,
    }
)
_TYPES = (*FLOATS, "INT8", "UINT8")
# Further types of computed inputs, and of outputs.
_MORE_TYPES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = by_name(
    {
        COMPARISONS: ((), ("BOOL",)),
        "CAST": (("BOOL", "INT32"), ("BOOL", "INT32")),
        "GATHER ONE_HOT": (("INT32",), ()),
        "SELECT SELECT_V2": (("BOOL",), ()),
        "LOGICAL_AND": (("BOOL",), ("BOOL",)),
    }
)
_HIGHEST_RANK = 4


def warnings(found: Survey, refused: Collection[tuple[int, int]]) -> Iterator[Problem]:
    """The first reason for each operator that is not refused already."""
    for op in found.operators:
        if (op.subgraph, op.index) not in refused and not widens_constant(op):
            for message, value in islice(_limits(op), 1):
                yield problem("warning", "gpu", f"the classic GPU delegate {message}", op, value)


def _limits(op: OperatorView) -> Iterator[Refusal]:
    if op.name not in _VERSIONS:
        yield "lacks this operator", None
        return
    if (newest := _VERSIONS[op.name]) and op.operator.version > newest:
        yield f"has it up to version {newest}, not {op.operator.version}", None
    for values, more in zip((op.inputs, op.outputs), _MORE_TYPES.get(op.name, ((), ())), strict=True):
        for value in filter(None, values):
            if len(dimensions(value)) > _HIGHEST_RANK:
                yield f"has no tensors of rank {len(dimensions(value))}", value
            if value.kind not in ("constant", "variable") and value.type not in _TYPES + more:
                yield f"does not compute it in {value.type}", value
    if op.name in ("ADD", "MUL"):
        short, long = sorted((dimensions(op.input(position)) for position in (0, 1)), key=len)
        if 1 < len(short) < len(long) and not _broadcasts(short, long):
            yield f"does not broadcast {value_text(short)} to {value_text(long)}", None


def _broadcasts(short: Shape, long: Shape) -> bool:
    """To images only: a value for each batch and channel, or with a batch of 1, an image or one value."""
    return len(long) == 4 and (short == long[::3] or (long[0] == 1 and (len(short) == 3 or short == (1, 1))))
