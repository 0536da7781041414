"""What NNAPI's validators accept for each operator, as of Android 13.

Levels 1 to 4 are Android 8.1, 9, 10 and 11; levels 6 and 7 came with Android 13.
"""

from typing import NamedTuple

from tflrun.tools.survey.parts import COMPARISONS, by_name


class Rule(NamedTuple):
    levels: dict[str, int]  # by the main input's type; any other is refused
    lowest_rank: int
    highest_rank: int | None
    output: str | None  # its type, unless that is the main input's


def _rule(levels: str, rank: int | None = None, lowest_rank: int = 0, output: str | None = None) -> Rule:
    types = ("FLOAT32", "FLOAT16", "UINT8", "INT8", "INT32", "BOOL", "INT16", "UINT16")
    cells = zip(types, levels.split(), strict=False)
    return Rule({type: int(cell) for type, cell in cells if cell != "-"}, lowest_rank, rank, output)


# The levels are for float32, float16, uint8, int8, int32, bool, int16 and uint16.
RULES: dict[str, Rule] = by_name(
    {
        "ADD MUL": _rule("1 3 1 4 4", rank=4),
        "SUB": _rule("2 3 3 4 4", rank=4),
        "DIV": _rule("2 3 - 4 4", rank=4),
        "MAXIMUM MINIMUM SELECT TOPK_V2 EXPAND_DIMS GATHER SLICE SPLIT TILE": _rule("3 3 3 4 3"),
        "POW EXP LOG SIN SQRT LOG_SOFTMAX QUANTIZE CUSTOM:TFLite_Detection_PostProcess": _rule("3 3"),
        "ABS": _rule("3 3 - - 4"),
        "NEG": _rule("3 3 - - 3"),
        "RSQRT": _rule("3 3 7 7"),
        "FLOOR LOCAL_RESPONSE_NORMALIZATION": _rule("1 3", rank=4),
        "RELU RELU_N1_TO_1 RELU6 LOGISTIC SOFTMAX CONCATENATION": _rule("1 3 1 4", rank=4),
        "TANH L2_NORMALIZATION": _rule("1 3 3 4", rank=4),
        "HARD_SWISH": _rule("4 4 4 4"),
        "ELU": _rule("4 4"),
        "PRELU TRANSPOSE_CONV RESIZE_NEAREST_NEIGHBOR": _rule("3 3 3 4"),
        COMPARISONS: _rule("3 3 3 4 3 3", output="BOOL"),
        "LOGICAL_AND LOGICAL_OR LOGICAL_NOT": _rule("- - - - - 3"),
        "CONV_2D": _rule("1 3 1 4", rank=4, lowest_rank=4),
        "DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D DEPTH_TO_SPACE SPACE_TO_DEPTH": _rule("1 3 1 4"),
        "FULLY_CONNECTED": _rule("1 3 1 4", rank=4, lowest_rank=2),
        "BATCH_MATMUL": _rule("6 6 - 6 6"),
        "L2_POOL_2D RNN SVDF": _rule("1 3"),
        "RESIZE_BILINEAR LSTM": _rule("1 3 3 4"),
        "MEAN SQUEEZE STRIDED_SLICE TRANSPOSE PAD": _rule("2 3 2 4", rank=4),
        "REDUCE_MAX REDUCE_MIN PADV2": _rule("3 3 3 4", rank=4),
        "SUM REDUCE_PROD": _rule("3 3", rank=4),
        "REDUCE_ALL REDUCE_ANY": _rule("- - - - - 3", rank=4),
        "ARG_MAX ARG_MIN": _rule("3 3 3 4 3", output="INT32"),
        "RESHAPE": _rule("1 3 1 4 6", rank=4),
        "PACK": _rule("6 6 6 6 6"),
        "REVERSE_V2 MIRROR_PAD": _rule("7 7 7 7 7"),
        "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": _rule("2 3 2 4"),
        "FILL": _rule("4 4 - - 4"),
        "RANK": _rule("4 4 4 4 4 4 4 4", output="INT32"),
        "CAST": _rule("3 3 3 4 3 4 4 4"),
        "DEQUANTIZE": _rule("- - 1 3", rank=4),  # int8 with a zero point is at 4 for its type
        "EMBEDDING_LOOKUP": _rule("1 4 3 4 3"),
        "HASHTABLE_LOOKUP": _rule("1 - 1 - 1"),
        "LSH_PROJECTION": _rule("1 3", output="INT32"),
        "UNIDIRECTIONAL_SEQUENCE_RNN UNIDIRECTIONAL_SEQUENCE_LSTM": _rule("3 3"),
        "BIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM": _rule("3 3"),
        "IF WHILE": _rule("4 4 4 4 4 4 4 4"),
    }
)
# What an operand needs for its type alone. Symmetric and per-channel int8 are types of their own, at level 3.
TYPE_LEVELS = by_name({"FLOAT32 INT32 UINT8": 1, "FLOAT16 BOOL INT16 UINT16": 3, "INT8": 4})
