"""Every known difference between the runtimes whose integer arithmetic we reproduce.

Each entry was measured on the real runtime, on x86-64, and a differential test holds it.
"""

from __future__ import annotations

TARGETS = ("reference", "micro", "optimized", "xnnpack")
SAME = "reference"  # the target computes what LiteRT's reference kernel does
UNKNOWN = None  # we do not reproduce the target here

# These hand tensors on, or report on them, and compute nothing from the values: no target can differ.
_PASS_DATA = """
    ASSIGN_VARIABLE CALL DENSIFY IF RANK READ_VARIABLE SHAPE STABLEHLO_CASE STABLEHLO_COMPOSITE
    STABLEHLO_WHILE WHILE
"""
_COPIES_IN_MICRO = """
    BROADCAST_TO CONCATENATION DYNAMIC_UPDATE_SLICE EXPAND_DIMS PAD PADV2 RESHAPE REVERSE_V2 SELECT_V2
    SLICE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TRANSPOSE UNPACK
"""
_INT8_COPIES_IN_MICRO = "BATCH_TO_SPACE_ND DEPTH_TO_SPACE FILL GATHER GATHER_ND MIRROR_PAD SPACE_TO_DEPTH"
_OTHER_COPIES = """
    DILATE EMBEDDING_LOOKUP MATRIX_DIAG MATRIX_SET_DIAG ONE_HOT REVERSE_SEQUENCE SCATTER_ND SELECT
    SPACE_TO_BATCH_ND SPARSE_TO_DENSE TILE TOPK_V2 UNIQUE WHERE
"""
_COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
_POINTWISE_ALIKE = {
    "INT8": f"""ABS ARG_MAX ARG_MIN CAST DIV L2_NORMALIZATION MAXIMUM MINIMUM PRELU REDUCE_MAX
        REDUCE_MIN RELU RSQRT SQUARED_DIFFERENCE {_COMPARISONS}""",
    "INT16": "ABS CAST DEQUANTIZE LEAKY_RELU MAXIMUM MEAN MINIMUM MUL PRELU QUANTIZE RELU",
    "INT32": "QUANTIZE",
}
_POINTWISE_ALIKE_IN_LITERT = {
    "INT8": "EXP FLOOR_DIV FLOOR_MOD GELU LOG NEG RELU_0_TO_1 RELU_N1_TO_1 SQRT",
    "UINT8": f"""ARG_MAX ARG_MIN CAST DIV GELU HARD_SWISH L2_NORMALIZATION MAXIMUM MINIMUM PRELU REDUCE_MAX
        REDUCE_MIN RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 {_COMPARISONS}""",
    "INT16": f"DIV EXP FLOOR_DIV FLOOR_MOD GELU LOG NEG REDUCE_MAX REDUCE_MIN SQRT {_COMPARISONS}",
}

# (operator, types): its arithmetic under micro, optimized and xnnpack. The type is that of the operator's
# main input, or HYBRID for a float input with quantised weights. What is not listed is UNKNOWN.
_ARITHMETIC: dict[tuple[str, str], tuple[str | None, str | None, str | None]] = {
    # Layers name a key of ROUNDINGS. For them, INT16 has 32-bit sums, and WIDE is int16 with 64-bit sums.
    ("CONV_2D", "INT8"): (SAME, "twice_up", "float32"),
    ("CONV_2D", "UINT8"): (UNKNOWN, "twice_up", "float32"),
    ("CONV_2D", "INT16"): (SAME, "twice_up", "twice_up"),
    ("DEPTHWISE_CONV_2D", "INT8"): (SAME, "twice_up_by_8", "float32"),
    ("DEPTHWISE_CONV_2D", "UINT8"): (UNKNOWN, SAME, "float32"),
    ("DEPTHWISE_CONV_2D", "INT16"): (SAME, SAME, SAME),
    ("TRANSPOSE_CONV", "INT8"): (SAME, "twice_up_by_8", "float32"),
    ("TRANSPOSE_CONV", "UINT8"): (UNKNOWN, "twice_up_by_16", "float32"),
    ("TRANSPOSE_CONV", "INT16"): ("narrow", "twice_up_by_8", "twice_up_by_8"),
    ("FULLY_CONNECTED", "INT8"): ("twice", "twice_up", "float32"),
    ("FULLY_CONNECTED", "UINT8"): (UNKNOWN, "twice_up", "float32"),
    ("FULLY_CONNECTED", "INT16"): ("twice", "twice_up", "twice_up"),
    ("FULLY_CONNECTED", "WIDE"): ("narrow", SAME, SAME),
    ("BATCH_MATMUL", "INT8"): (SAME, SAME, "float32"),
    ("BATCH_MATMUL", "INT16"): (SAME, SAME, SAME),
    ("AVERAGE_POOL_2D", "INT8 INT16"): (SAME, SAME, SAME),
    ("AVERAGE_POOL_2D", "UINT8"): (UNKNOWN, SAME, SAME),
    ("MAX_POOL_2D", "INT8 INT16"): (SAME, SAME, SAME),
    ("MAX_POOL_2D", "UINT8"): (UNKNOWN, SAME, SAME),
    # Copies are the same wherever they run. Micro pads SPACE_TO_BATCH_ND with uninitialised memory.
    **{(name, "INT8 INT16"): (SAME, SAME, SAME) for name in _COPIES_IN_MICRO.split()},
    **{(name, "UINT8"): (UNKNOWN, SAME, SAME) for name in _COPIES_IN_MICRO.split()},
    **{(name, "INT8"): (SAME, SAME, SAME) for name in _INT8_COPIES_IN_MICRO.split()},
    **{(name, "UINT8 INT16"): (UNKNOWN, SAME, SAME) for name in _INT8_COPIES_IN_MICRO.split()},
    **{(name, "INT8 UINT8 INT16"): (UNKNOWN, SAME, SAME) for name in _OTHER_COPIES.split()},
    ("EMBEDDING_LOOKUP", "INT4 INT2"): (UNKNOWN, SAME, SAME),
    ("PACK", "INT8 INT16"): ("unscaled", SAME, SAME),
    ("PACK", "UINT8"): (UNKNOWN, SAME, SAME),
    ("RESIZE_BILINEAR", "INT8"): (SAME, SAME, "q11"),
    ("RESIZE_BILINEAR", "UINT8"): (UNKNOWN, "weights_first", "q11"),
    ("RESIZE_BILINEAR", "INT16"): (UNKNOWN, SAME, SAME),
    ("RESIZE_NEAREST_NEIGHBOR", "INT8"): (SAME, "q16", "q16"),
    ("RESIZE_NEAREST_NEIGHBOR", "UINT8"): (UNKNOWN, "q16", "q16"),
    ("RESIZE_NEAREST_NEIGHBOR", "INT16"): (SAME, SAME, SAME),
    # Element-wise operators and reductions. A name with a dot is a kernel in ops/pointwise/_variants.
    ("ADD", "INT8"): (SAME, "optimized_binary.add", "xnnpack.add"),
    ("ADD", "UINT8"): (UNKNOWN, "optimized_binary.add", "xnnpack.add"),
    ("ADD", "INT16"): ("micro.add", "optimized_binary.add", "optimized_binary.add"),
    ("ADD", "INT32"): ("micro.add_int32", SAME, SAME),
    ("SUB", "INT8"): (SAME, SAME, "xnnpack.add"),
    ("SUB", "UINT8"): (UNKNOWN, SAME, "xnnpack.add"),
    ("SUB", "INT16"): ("micro.add", SAME, SAME),
    ("MUL", "INT8"): (SAME, "optimized_binary.mul", "xnnpack.mul"),
    ("MUL", "UINT8"): (UNKNOWN, "optimized_binary.mul", "xnnpack.mul"),
    ("SQUARED_DIFFERENCE", "INT16"): (SAME, UNKNOWN, UNKNOWN),
    ("ADD_N", "INT8"): ("zero_point_again", UNKNOWN, UNKNOWN),
    ("CUMSUM", "INT8"): ("zero_point_again", UNKNOWN, UNKNOWN),
    ("RELU6", "INT8 INT16"): ("micro.relu6", SAME, SAME),
    ("LEAKY_RELU", "INT8"): (SAME, SAME, "xnnpack.leaky_relu"),
    ("LEAKY_RELU", "UINT8"): (UNKNOWN, SAME, "xnnpack.leaky_relu"),
    ("HARD_SWISH", "INT8"): ("micro.hard_swish", SAME, SAME),
    ("ELU", "INT8"): ("micro.elu", SAME, "xnnpack.curve"),
    ("LOGISTIC", "INT8"): ("micro.sigmoid", SAME, "xnnpack.curve"),
    ("LOGISTIC", "UINT8"): (UNKNOWN, SAME, "xnnpack.curve"),
    ("LOGISTIC", "INT16"): (SAME, "optimized.sigmoid_int16", "optimized.sigmoid_int16"),
    ("TANH", "INT8"): ("micro.sigmoid", SAME, "xnnpack.curve"),
    ("TANH", "UINT8"): (UNKNOWN, SAME, "xnnpack.curve"),
    ("TANH", "INT16"): (SAME, "optimized.sigmoid_int16", "optimized.sigmoid_int16"),
    ("RSQRT", "INT16"): ("micro.rsqrt", SAME, SAME),
    ("SOFTMAX", "INT8"): (SAME, "optimized.softmax", "optimized.softmax"),
    ("SOFTMAX", "UINT8"): (UNKNOWN, "optimized.softmax", "optimized.softmax"),
    ("SOFTMAX", "INT16"): ("micro.softmax_int16", SAME, SAME),
    ("LOG_SOFTMAX", "INT8"): (SAME, "optimized.log_softmax", "optimized.log_softmax"),
    ("LOG_SOFTMAX", "UINT8"): (UNKNOWN, "optimized.log_softmax", "optimized.log_softmax"),
    ("MEAN", "INT8"): (SAME, "optimized.mean", "xnnpack.sum_or_mean"),
    ("MEAN", "UINT8"): (UNKNOWN, "optimized.mean", "xnnpack.sum_or_mean"),
    ("SUM", "INT8"): (SAME, "optimized.float_sum", "xnnpack.sum_or_mean"),
    ("SUM", "UINT8"): (UNKNOWN, "optimized.float_sum", "xnnpack.sum_or_mean"),
    ("SUM", "INT16"): (SAME, "optimized.float_sum", "optimized.float_sum"),
    ("DEQUANTIZE", "INT8 UINT8"): (SAME, "optimized.dequantize", "xnnpack.dequantize"),
    ("QUANTIZE", "FLOAT32"): (SAME, "optimized.quantize", "xnnpack.quantize"),
    ("QUANTIZE", "INT8 UINT8"): (SAME, "optimized.requantize", "xnnpack.requantize"),
    # Recurrent layers name a variant of their own. Only TFLite Micro has the int16 LSTM and this buffer.
    ("LSTM", "INT8 UINT8"): (UNKNOWN, SAME, SAME),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "INT8"): ("micro_cell", SAME, SAME),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "INT16"): (SAME, UNKNOWN, UNKNOWN),
    ("SVDF", "INT8"): ("offset_state", SAME, SAME),
    ("CUSTOM:CIRCULAR_BUFFER", "INT8"): (SAME, UNKNOWN, UNKNOWN),
    ("CUSTOM:TFLite_Detection_PostProcess", "UINT8"): (UNKNOWN, SAME, SAME),
    **{
        (name, type): (SAME, SAME, SAME) for type, names in _POINTWISE_ALIKE.items() for name in names.split()
    },
    **{
        (name, type): (UNKNOWN, SAME, SAME)
        for type, names in _POINTWISE_ALIKE_IN_LITERT.items()
        for name in names.split()
    },
}


def _entry(target: str, operator_name: str, type: str) -> str | None:
    if target == "reference" or operator_name in _PASS_DATA.split():
        return SAME
    for (name, types), row in _ARITHMETIC.items():
        if name == operator_name and type in types.split():
            return row[TARGETS.index(target) - 1]
    return UNKNOWN


def arithmetic(target: str, operator_name: str, type: str) -> str:
    """The name of the target's arithmetic, such as a key of ROUNDINGS; "reference" if none is listed."""
    return _entry(target, operator_name, type) or SAME


def is_matched(target: str, operator_name: str, type: str) -> bool:
    """Whether our result is known to equal the target's, bit for bit."""
    return _entry(target, operator_name, type) is not UNKNOWN
