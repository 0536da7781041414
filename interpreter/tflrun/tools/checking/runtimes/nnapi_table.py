"""What NNAPI's validators accept for each operator, as of Android 13.

Levels 1 to 4 are Android 8.1, 9, 10 and 11; levels 6 and 7 came with Android 13.
"""

from __future__ import annotations

from typing import NamedTuple

from tflrun.tools.survey.parts import COMPARISONS, by_name


class Row(NamedTuple):
    levels: dict[str, int]  # by the main input's type; any other is refused
    lowest_rank: int
    highest_rank: int | None
    output: str | None  # its type, unless that is the main input's


def _row(levels: str, rank: int | None = None, lowest_rank: int = 0, output: str | None = None) -> Row:
    types = ("FLOAT32", "FLOAT16", "UINT8", "INT8", "INT32", "BOOL", "INT16", "UINT16")
    cells = zip(types, levels.split(), strict=False)
    return Row({type: int(cell) for type, cell in cells if cell != "-"}, lowest_rank, rank, output)


# The levels are for float32, float16, uint8, int8, int32, bool, int16 and uint16.
ROWS: dict[str, Row] = by_name(
    {
        "ADD MUL": _row("1 3 1 4 4", rank=4),
        "SUB": _row("2 3 3 4 4", rank=4),
        "DIV": _row("2 3 - 4 4", rank=4),
        "MAXIMUM MINIMUM SELECT TOPK_V2 EXPAND_DIMS GATHER SLICE SPLIT TILE": _row("3 3 3 4 3"),
        "POW EXP LOG SIN SQRT LOG_SOFTMAX QUANTIZE CUSTOM:TFLite_Detection_PostProcess": _row("3 3"),
        "ABS": _row("3 3 - - 4"),
        "NEG": _row("3 3 - - 3"),
        "RSQRT": _row("3 3 7 7"),
        "FLOOR LOCAL_RESPONSE_NORMALIZATION": _row("1 3", rank=4),
        "RELU RELU_N1_TO_1 RELU6 LOGISTIC SOFTMAX CONCATENATION": _row("1 3 1 4", rank=4),
        "TANH L2_NORMALIZATION": _row("1 3 3 4", rank=4),
        "HARD_SWISH": _row("4 4 4 4"),
        "ELU": _row("4 4"),
        "PRELU TRANSPOSE_CONV RESIZE_NEAREST_NEIGHBOR": _row("3 3 3 4"),
        COMPARISONS: _row("3 3 3 4 3 3", output="BOOL"),
        "LOGICAL_AND LOGICAL_OR LOGICAL_NOT": _row("- - - - - 3"),
        "CONV_2D": _row("1 3 1 4", rank=4, lowest_rank=4),
        "DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D DEPTH_TO_SPACE SPACE_TO_DEPTH": _row("1 3 1 4"),
        "FULLY_CONNECTED": _row("1 3 1 4", rank=4, lowest_rank=2),
        "BATCH_MATMUL": _row("6 6 - 6 6"),
        "L2_POOL_2D RNN SVDF": _row("1 3"),
        "RESIZE_BILINEAR LSTM": _row("1 3 3 4"),
        "MEAN SQUEEZE STRIDED_SLICE TRANSPOSE PAD": _row("2 3 2 4", rank=4),
        "REDUCE_MAX REDUCE_MIN PADV2": _row("3 3 3 4", rank=4),
        "SUM REDUCE_PROD": _row("3 3", rank=4),
        "REDUCE_ALL REDUCE_ANY": _row("- - - - - 3", rank=4),
        "ARG_MAX ARG_MIN": _row("3 3 3 4 3", output="INT32"),
        "RESHAPE": _row("1 3 1 4 6", rank=4),
        "PACK": _row("6 6 6 6 6"),
        "REVERSE_V2 MIRROR_PAD": _row("7 7 7 7 7"),
        "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": _row("2 3 2 4"),
        "FILL": _row("4 4 - - 4"),
        "RANK": _row("4 4 4 4 4 4 4 4", output="INT32"),
        "CAST": _row("3 3 3 4 3 4 4 4"),
        "DEQUANTIZE": _row("- - 1 3", rank=4),  # int8 with a zero point is at 4 for its type
        "EMBEDDING_LOOKUP": _row("1 4 3 4 3"),
        "HASHTABLE_LOOKUP": _row("1 - 1 - 1"),
        "LSH_PROJECTION": _row("1 3", output="INT32"),
        "UNIDIRECTIONAL_SEQUENCE_RNN UNIDIRECTIONAL_SEQUENCE_LSTM": _row("3 3"),
        "BIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM": _row("3 3"),
        "IF WHILE": _row("4 4 4 4 4 4 4 4"),
    }
)
# What an operand needs for its type alone. Symmetric and per-channel int8 are types of their own, at level 3.
TYPE_LEVELS = by_name({"FLOAT32 INT32 UINT8": 1, "FLOAT16 BOOL INT16 UINT16": 3, "INT8": 4})
