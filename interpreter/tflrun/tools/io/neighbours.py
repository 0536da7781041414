"""The operators next to an input or an output, which hint at what its values mean."""

from collections.abc import Iterator

import numpy as np

from tflparse import ir
from tflrun.prepare import Shape
from tflrun.tools.io.ports import Port

# These hand on their first operand's values.
_PASSING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "QUANTIZE", "DEQUANTIZE", "CAST", "FAKE_QUANT")


def subgraph_of(port: Port) -> ir.Subgraph:
    tensor = port.tensor.tensor
    return next(
        x for x in port.model.subgraphs if any(each is tensor for each in x.tensors[port.index :][:1])
    )


def source_of(port: Port) -> str | None:
    """The name of the operator that computes an output's values. A softmax may be spelt out."""
    makers = {index: op for op in subgraph_of(port).operators for index in op.outputs}
    op = makers.pop(port.index, None)
    while op and op.name in _PASSING:
        op = makers.pop(op.inputs[0], None)
    earlier = [makers[index].name for index in op.inputs if index in makers] if op else []
    if op and op.name == "DIV" and earlier == ["EXP", "SUM"]:
        return "SOFTMAX"
    if earlier == ["TOPK_V2"]:  # whatever is done to them, they stay sorted
        return "TOPK_V2"
    return op.label if op else None


def readers_of(port: Port) -> Iterator[tuple[str, Shape]]:
    """The names of the first operators to work on an input's values, and the shapes that they get them in."""
    subgraph, shapes = subgraph_of(port), {port.index: port.shape}
    for op in subgraph.operators:
        if op.name not in _PASSING:
            yield from ((op.label, shapes[index]) for index in op.inputs if index in shapes)
        elif op.inputs and op.inputs[0] in shapes:
            shape = shapes[op.inputs[0]]
            if op.name == "RESHAPE":  # a file need not declare what that gives
                sizes = b"".join(port.model.data(subgraph.tensors[x]) for x in op.inputs[1:2] if x >= 0)
                shape = op.options.get("new_shape") or tuple(
                    np.frombuffer(sizes, "<i4", len(sizes) // 4).tolist()
                )
            shapes |= {index: subgraph.tensors[index].shape or shape for index in op.outputs}
