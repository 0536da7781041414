"""Every known difference between the runtimes whose integer arithmetic we reproduce.

Each entry was measured on the real runtime, on x86-64, and a differential test holds it.
"""

from __future__ import annotations

TARGETS = ("reference", "micro", "optimized", "xnnpack")
SAME = "reference"  # the target computes what LiteRT's reference kernel does
UNKNOWN = None  # we do not reproduce the target here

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
