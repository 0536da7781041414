"""Folds a PAD into the window of the convolution that follows.

    x -> PAD -> CONV_2D -> y        x -> CONV_2D, with more padding -> y

It pads only rows and columns, with a real zero, and nothing else needs its result. The layer is no
dynamic-range one, whose zero differs from image to image.
"""

from operator import add

from tflrun.forms.linear import Convolution, Depthwise, HybridMath, IntegerMath
from tflrun.forms.movement import Pad
from tflrun.passes.fusion.matching import IsFree, Match, fusion
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node


@fusion
def fuse_pads(graph: Graph, node: Node, is_free: IsFree) -> Match:
    pad = node.form
    if not isinstance(pad, Pad) or not (reader := graph.sole_consumer(node.outputs[0])):
        return None
    layer = reader.form
    if not isinstance(layer, Convolution | Depthwise) or isinstance(layer.math, HybridMath):
        return None
    zero = layer.math.input_zero_point if isinstance(layer.math, IntegerMath) else 0
    if not (is_free(reader) and pad.fills_with(zero)) or any((*pad.before[::3], *pad.after[::3])):
        return None
    window = layer.window._replace(
        before=tuple(map(add, layer.window.before, pad.before[1:3])),
        after=tuple(map(add, layer.window.after, pad.after[1:3])),
    )
    folded = layer.replace(input=node.operands[0], window=window)
    return ([node, reader], folded) if layer.input.id == node.outputs[0].id else None
