"""Joins a float depthwise layer with the 1x1 convolutions around it, or with one of them.

    x -> CONV_2D -> DEPTHWISE_CONV_2D -> CONV_2D -> y        x -> Bottleneck -> y

A tensor between them is large and needed by nothing else, and the 1x1 weights are few. The depthwise layer
has several channels and no multiplier, and only the last member may have a residual.
"""

from tflrun.forms.linear import Bottleneck, Convolution, Depthwise, FloatMath
from tflrun.passes.fusion.matching import IsFree, Match, fusion
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node

_LEAST_BYTES = 256 << 10  # of a tensor that is worth keeping out of memory
_MOST_WEIGHT_BYTES = 64 << 10  # since every row reads them all
_MOST_ROWS = 7  # that the window spans, which are kept expanded


@fusion
def fuse_bottlenecks(graph: Graph, node: Node, is_free: IsFree) -> Match:
    middle = node.form
    if not isinstance(middle, Depthwise) or not 1 < middle.input.shape[3] == middle.weights.shape[3]:
        return None

    def joins(first: Node, second: Node) -> bool:
        a, b, between = first.form, second.form, first.outputs[0]
        return (
            isinstance(a, Convolution | Depthwise)
            and isinstance(b, Convolution | Depthwise)
            and isinstance(a.math, FloatMath)
            and isinstance(b.math, FloatMath)
            and 4 * between.size >= _LEAST_BYTES
            and graph.sole_consumer(between) is second
            and not a.math.residual
            and b.input.id == between.id
            and not (b.math.residual and b.math.residual.id == between.id)
            and is_free(first if second is node else second)
        )

    before, after = graph.producer(middle.input), graph.sole_consumer(node.outputs[0])
    is_low = (middle.window.size[0] - 1) * middle.window.dilation[0] < _MOST_ROWS
    expand = _small_pointwise(before) if before and is_low and joins(before, node) else None
    project = _small_pointwise(after) if after and joins(node, after) else None
    members = [expand and before, node, project and after]
    return [member for member in members if member], Bottleneck(expand, middle, project)


def _small_pointwise(node: Node) -> Convolution | None:
    form = node.form
    if not isinstance(form, Convolution) or form.groups > 1 or 4 * form.weights.size > _MOST_WEIGHT_BYTES:
        return None
    window = form.window
    return form if window.size == window.stride == (1, 1) and not any(window.before + window.after) else None
