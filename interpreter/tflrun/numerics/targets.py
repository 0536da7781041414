"""Every known difference between the runtimes whose integer arithmetic we reproduce.

Each entry was measured on the real runtime, on x86-64, and a differential test holds it.
"""

from __future__ import annotations

TARGETS = ("reference", "micro", "optimized", "xnnpack")
SAME = "reference"  # the target computes what LiteRT's reference kernel does
UNKNOWN = None  # we do not reproduce the target here

_COPIES_IN_MICRO = """
    BROADCAST_TO CONCATENATION DYNAMIC_UPDATE_SLICE EXPAND_DIMS PAD PADV2 RESHAPE REVERSE_V2 SELECT_V2 SHAPE
    SLICE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TRANSPOSE UNPACK
"""
_INT8_COPIES_IN_MICRO = "BATCH_TO_SPACE_ND DEPTH_TO_SPACE FILL GATHER GATHER_ND MIRROR_PAD SPACE_TO_DEPTH"
_OTHER_COPIES = """
    DILATE EMBEDDING_LOOKUP MATRIX_DIAG MATRIX_SET_DIAG ONE_HOT REVERSE_SEQUENCE SCATTER_ND SELECT
    SPACE_TO_BATCH_ND SPARSE_TO_DENSE TILE TOPK_V2 UNIQUE WHERE
"""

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
}


def _entry(target: str, operator_name: str, type: str) -> str | None:
    if target == "reference":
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
