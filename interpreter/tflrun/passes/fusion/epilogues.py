"""Has a float layer add a residual, and clamp, before it stores its result.

    x -> CONV_2D -> ADD -> RELU -> y        x -> CONV_2D -> y
    r -> PAD --------^                      r -----^

Each of the ADD, the PAD and the clamp may be missing. Nothing else needs the values between them, the ADD
neither broadcasts nor widens, and the PAD only appends channels of zeros.
"""

from tflrun.forms.linear import UNBOUNDED, Convolution, Dense, Depthwise, FloatMath, MatrixProduct
from tflrun.forms.movement import Pad
from tflrun.forms.pointwise import FloatMap
from tflrun.passes.fusion.matching import IsFree, Match, fusion
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node


@fusion
def fuse_epilogues(graph: Graph, node: Node, is_free: IsFree) -> Match:
    layer, members = node.form, [node]
    if not isinstance(layer, Convolution | Depthwise | Dense | MatrixProduct):
        return None
    math, result = layer.math, node.outputs[0]
    while isinstance(math, FloatMath) and math.last_bounds == UNBOUNDED:
        reader = graph.sole_consumer(result)
        if not (reader and isinstance(form := reader.form, FloatMap) and is_free(reader)):
            break
        others = [x for x in reader.operands if x.id != result.id]
        is_alike = [(x.type, x.shape) for x in others] == [(result.type, result.shape)]
        if form.function == "ADD" and not math.residual and is_alike:
            residual, pad = others[0], graph.producer(others[0])
            if pad and _appends_zeros(pad) and graph.sole_consumer(residual) and is_free(pad):
                residual = pad.operands[0]
                members.append(pad)
            math = math.replace(residual=residual)
        elif form.function != "IDENTITY":
            break
        math, result = math.replace(last_bounds=(form.low, form.high)), reader.outputs[0]
        members.append(reader)
    return (members, layer.replace(math=math)) if members[1:] else None


def _appends_zeros(node: Node) -> bool:
    pad = node.form
    return isinstance(pad, Pad) and pad.fills_with(0) and not any((*pad.before, *pad.after[:-1]))
