"""What operators cost, in the units of `Limits`. A step of work is about 10 ns."""

import math

from tflparse import Limits, ValidationError
from tflparse.limits import enforce
from tflrun.prepare import Operand
from tflrun.prepare.graph import Graph
from tflrun.prepare.liveness import live_bytes
from tflrun.prepare.node import Node

MAX_RANK = 32
CALL_WORK = 400  # Python's overhead for one operator or one subgraph
PREPARE_WORK = 20_000
COMPILE_WORK = 10_000_000  # for one operator
MACS_PER_STEP = 64
# Steps for an element, where one is too few: strings are objects, and NumPy converts float16 in software.
_ELEMENT_WORK = {"STRING": 8, "FLOAT16": 5, "COMPLEX64": 4, "COMPLEX128": 4}


def tensor_bytes(tensor: Operand) -> int:
    return tensor.size * tensor.dtype.itemsize


def known_bytes(node: Node) -> int:
    """What running the node takes, as far as shapes decide it."""
    pairs = zip(node.outputs, node.kernel.shapes, strict=True)
    return node.kernel.scratch_bytes + sum(tensor_bytes(x) for x, shape in pairs if shape is not None)


def check_size(tensor: Operand, limits: Limits) -> None:
    """Refuse a tensor that could not, or should not, be allocated."""
    if tensor.rank > MAX_RANK:
        raise ValidationError(f"tensor {tensor} has rank {tensor.rank}; the most is {MAX_RANK}")
    if min(tensor.shape, default=0) < 0:
        raise ValidationError(f"tensor {tensor} has a negative size: {list(tensor.shape)}")
    # An empty tensor's other sizes count too: they overflow NumPy, and size loops and index arrays.
    extent = math.prod(filter(None, tensor.shape)) * tensor.dtype.itemsize
    if extent > limits.tensor_bytes:
        enforce("tensor_bytes", extent, limits.tensor_bytes, f"bytes of tensor {tensor} {list(tensor.shape)}")


def work_of(node: Node) -> int:
    """A late operator's is charged when it runs, and so is that of a subgraph which it calls."""
    if node.members or node.is_late:
        return sum(map(work_of, node.members))
    elements = sum(
        tensor.size * _ELEMENT_WORK.get(tensor.type, 1)
        for tensor in (*node.read, *node.outputs)
        if tensor is not None
    )
    return CALL_WORK + max(node.kernel.work, elements) + node.kernel.macs // MACS_PER_STEP


def graph_work(graph: Graph) -> int:
    return CALL_WORK + sum(work_of(node) for node in graph.nodes if not node.is_folded)


def peak_bytes(graph: Graph, in_numpy: bool = True) -> int:
    """The most that results and temporaries take at once. What is held between calls does not count here."""
    written = (x for node in graph.nodes for x in node.outputs if not x.is_dynamic and not x.is_constant)
    sizes = {x.id: tensor_bytes(x) for x in written}
    live = live_bytes(graph.lifetimes, lambda value: sizes.get(value, 0), len(graph.nodes))
    scratch = (node.kernel.scratch_bytes if in_numpy else 0 for node in graph.nodes)
    return max(map(sum, zip(live, scratch, strict=True)), default=0)
