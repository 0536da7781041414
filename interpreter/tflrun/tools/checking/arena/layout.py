"""How many bytes TFLite Micro gives to tensors and to its own records.

A pair of sizes is for 4-byte and 8-byte pointers. The first is of firmware as the Makefile builds it. The
second is of the Python package, which also records its allocations and can decompress weights.
"""

import math

from tflparse import ir
from tflrun.engine.costs import MAX_RANK
from tflrun.tools.checking.runtimes.micro_table import WIDTHS

Size = int | tuple[int, int]

ALIGNMENT = 16  # of the arena, and of all that kernels ask for
POINTER = (4, 8)
ALLOCATOR = (116, 448)  # with its planner
OPTIONS_ALLOCATOR = (8, 16)
SUBGRAPH = (8, 24)
NODE = (32, 64)
EVAL_TENSOR = (12, 24)
FULL_TENSOR = (40, 64)  # TfLiteTensor
QUANTIZATION = (12, 24)
VARIABLE_TABLE = (12, 16)
VARIABLE = (20, 40)
SCRATCH_REQUEST = (12, 16)
SPARE_REQUESTS = 12  # room for the next operator's
LIFETIME = (24, 32)  # AllocationInfo, for every tensor and scratch buffer
PLANNER_ENTRY = 40


class NoArena(Exception):
    """Why the size cannot be told."""


def pick(size: Size, pointer_bytes: int) -> int:
    return size if isinstance(size, int) else size[POINTER.index(pointer_bytes)]


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return size + -size % alignment


def int_array(length: int) -> int:
    return 4 + 4 * length


def elements(tensor: ir.Tensor) -> int:
    if len(tensor.shape) > MAX_RANK or min(tensor.shape, default=0) < 0:
        raise NoArena(f"tensor {tensor.name!r} has no valid shape")
    return math.prod(tensor.shape)


def width(tensor: ir.Tensor) -> int:
    if tensor.type not in WIDTHS:
        raise NoArena(f"TFLite Micro has no {tensor.type} tensors")
    return WIDTHS[tensor.type]


def tensor_bytes(tensor: ir.Tensor) -> int:
    return elements(tensor) * width(tensor)


def channels(tensor: ir.Tensor) -> int:
    """Its number of scales. Without a zero point they are not read."""
    return len(tensor.quantization.scale) if tensor.quantization and tensor.quantization.zero_point else 0


def after_full_tensor(used: int, tensor: ir.Tensor, pointer_bytes: int) -> int:
    """The bytes in use once a TfLiteTensor has been added, which has its own copy of the zero points."""
    used = aligned(used, pointer_bytes) + pick(FULL_TENSOR, pointer_bytes)
    if count := channels(tensor):
        used += pick(QUANTIZATION, pointer_bytes) + int_array(count)
    return used
