"""What LiteRT's GPU compatibility check asks of each operator. One that is not in `COUNTS` is refused."""

from typing import Any, NamedTuple

from tflrun.tools.survey.parts import COMPARISONS, by_name


class Counts(NamedTuple):
    """The numbers of operands that are taken. Empty takes any."""

    computed: tuple[int, ...] = ()  # inputs that are not constants of the file
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = (1,)


class Input(NamedTuple):
    """What one input must be. Empty takes any."""

    position: int
    role: str
    types: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    is_constant: bool | None = None


FLOATS = ("FLOAT32", "FLOAT16")
_INT32 = ("INT32",)
_POOLS = "AVERAGE_POOL_2D MAX_POOL_2D"
_REDUCTIONS = "MEAN SUM REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD"

COUNTS: dict[str, Counts] = by_name(
    {
        "CONCATENATION LEAKY_RELU PACK PRELU RELU RELU6 RELU_N1_TO_1 SLICE SOFTMAX SPLIT SPLIT_V "
        "STRIDED_SLICE LSTM CUSTOM:Convolution2DTransposeBias": Counts(outputs=()),
        "ABS CEIL COS ELU EXP FLOOR GELU LOG LOGICAL_NOT LOGISTIC NEG ROUND RSQRT SIGN SIN SQRT SQUARE TANH "
        "STABLEHLO_CBRT": Counts((1,), (1,)),
        "ATAN2 DIV FLOOR_DIV FLOOR_MOD GATHER LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM POW RIGHT_SHIFT SUB "
        f"SQUARED_DIFFERENCE STABLEHLO_REMAINDER STABLEHLO_SHIFT_LEFT {COMPARISONS}": Counts((1, 2), (2,)),
        "BITCAST CAST DEPTH_TO_SPACE HARD_SWISH MIRROR_PAD PAD PADV2 QUANTIZE RESHAPE RESIZE_BILINEAR "
        f"RESIZE_NEAREST_NEIGHBOR SPACE_TO_DEPTH TILE TRANSPOSE {_POOLS}": Counts((1,)),
        f"{_REDUCTIONS} REVERSE_V2 STABLEHLO_BROADCAST_IN_DIM": Counts((1,), (2,)),
        "ADD ADD_N MUL BATCH_MATMUL CUMSUM EMBEDDING_LOOKUP": Counts(inputs=(2,)),
        "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED": Counts((1, 2)),
        "DYNAMIC_UPDATE_SLICE SELECT SELECT_V2": Counts(inputs=(3,)),
        "TOPK_V2 CUSTOM:MaxPoolingWithArgmax2D": Counts((1,), outputs=(2,)),
        "CUSTOM:MaxUnpooling2D CUSTOM:Resampler": Counts((2,)),
        "DENSIFY": Counts((0,)),
        "DEQUANTIZE": Counts(inputs=(1,)),
        "ONE_HOT": Counts(inputs=(4,)),
        "STABLEHLO_CLAMP": Counts((3,), (3,)),
    }
)
LSTM_COUNTS = {"FULL": Counts(inputs=(20, 24)), "BASIC": Counts((3,), (5,), (4,))}

INPUTS: dict[str, list[Input]] = by_name(
    {
        f"{_REDUCTIONS} REVERSE_V2": [Input(1, "the axes", _INT32, is_constant=True)],
        "CUMSUM": [Input(0, "the input", FLOATS), Input(1, "the axis", _INT32, is_constant=True)],
        "DEPTHWISE_CONV_2D": [Input(0, "the input", ranks=(4,)), Input(1, "the filter", ranks=(4,))],
        "CONV_2D TRANSPOSE_CONV CUSTOM:Convolution2DTransposeBias": [Input(1, "the filter")],
        "FULLY_CONNECTED": [Input(0, "the input", is_constant=False)],
        "SLICE": [Input(0, "the input", ranks=(3, 4)), Input(2, "the sizes")],
        "STRIDED_SLICE": [Input(0, "the input", ranks=(3, 4)), Input(3, "the strides")],
        "PAD PADV2 MIRROR_PAD": [Input(1, "the paddings", ranks=(2,))],
        "GATHER STABLEHLO_BROADCAST_IN_DIM": [Input(1, "the indices", _INT32, (1,))],
        "DYNAMIC_UPDATE_SLICE": [Input(2, "the start indices", _INT32, (1,))],
        "EMBEDDING_LOOKUP": [
            Input(0, "the indices", ranks=(1,)),
            Input(1, "the table", ("FLOAT32", "INT8", "INT4", "INT2")),
        ],
        "ONE_HOT": [
            Input(0, "the indices", _INT32),
            Input(2, "the on value", ("FLOAT32",), (0, 1), True),
            Input(3, "the off value", ("FLOAT32",), (0, 1), True),
        ],
        "SELECT SELECT_V2": [Input(0, "the condition", ("BOOL", *FLOATS))],
        "STABLEHLO_CBRT": [Input(0, "the input", (*FLOATS, "BFLOAT16"))],
        "CUSTOM:Resampler": [Input(0, "the image", ranks=(4,)), Input(1, "the coordinates", ranks=(4,))],
    }
)

_FUSED = {"fused_activation_function": ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH")}
# The values that are taken of an option.
OPTIONS: dict[str, dict[str, tuple[Any, ...]]] = by_name(
    {
        f"CONV_2D DEPTHWISE_CONV_2D DIV MUL SUB {_POOLS}": _FUSED,
        "FULLY_CONNECTED": {"weights_format": ("DEFAULT",)},
        "LSTM": {"fused_activation_function": ("TANH",)},
        "MIRROR_PAD": {"mode": ("REFLECT",)},
        "SOFTMAX": {"beta": (1,)},
        "STRIDED_SLICE": dict.fromkeys(("ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), (0,)),
    }
)
# The least value of an option, in whichever operator has it.
LEAST: dict[str, int] = by_name(
    {"stride_h stride_w dilation_h_factor dilation_w_factor filter_height filter_width": 1, "block_size": 2}
)
CASTS: dict[str, tuple[str, ...]] = {
    "BOOL": FLOATS,
    "FLOAT16": ("BOOL",),
    "FLOAT32": ("BOOL", "FLOAT32", "INT32"),
    "INT32": ("FLOAT32", "INT32"),
}
