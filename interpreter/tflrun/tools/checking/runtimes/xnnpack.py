"""Where XNNPACK, LiteRT's default delegate, runs more than the built-in kernels do, or less."""

from collections.abc import Iterator

from tflrun.tools.checking.runtimes.kernel_rules import BYTES, Refusal
from tflrun.tools.survey.parts import OperatorView, by_name

_HIGHEST_RANK = 6
_CLAMPS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
# The types of the main input, of those that a built-in kernel may refuse.
_TYPES = by_name(
    {
        "CUSTOM:Convolution2DTransposeBias CUSTOM:MaxPoolingWithArgmax2D CUSTOM:MaxUnpooling2D "
        "CUSTOM:odml.scaled_dot_product_attention": ("FLOAT32",),
        "ABS AVERAGE_POOL_2D BATCH_MATMUL CEIL DEPTH_TO_SPACE DIV ELU EXP HARD_SWISH LEAKY_RELU LOG MEAN "
        "PRELU RELU RELU6 RELU_N1_TO_1 RSQRT SPLIT SQRT SQUARE SQUARED_DIFFERENCE SUB SUM": ("FLOAT16",),
        "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED REDUCE_MAX REDUCE_MIN": ("FLOAT16", *BYTES),
        "LOGISTIC TRANSPOSE_CONV": BYTES,
    }
)


def takes(op: OperatorView) -> bool:
    if not (op.main and op.main.type in _TYPES.get(op.name, ())):
        return False
    if op.options.get("fused_activation_function", "NONE") not in _CLAMPS:
        return False
    if any((value.rank or 0) > _HIGHEST_RANK or value.size == 0 for value in op.operands):
        return False
    if op.main.type in BYTES:
        if not all(value and value.scales and value.type == op.main.type for value in (op.main, op.output)):
            return False
        if op.layer and op.layer[1].type not in (op.main.type, "INT4"):
            return False
    elif any(value.type in (*BYTES, "INT4", "INT2") for value in op.operands):
        return False
    # It reads weights and axes before the model runs.
    computed = op.inputs if op.name.endswith(("MaxUnpooling2D", "attention")) else op.data
    allowed = {value.index for value in (computed[:1] if op.name == "PRELU" else computed) if value}
    return all(value.index in allowed or value.kind in ("constant", "folded") for value in op.inputs if value)


def failures(op: OperatorView) -> Iterator[Refusal]:
    """What it takes from the built-in kernels, and then fails at."""
    if op.name == "DENSIFY" and op.output and op.output.is_output:
        yield "a densified constant as an output", op.output
    elif op.name in ("AVERAGE_POOL_2D", "MAX_POOL_2D") and op.main and op.main.size == 0:
        yield "pooling an empty tensor", op.main
