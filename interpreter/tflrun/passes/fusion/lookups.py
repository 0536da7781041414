"""Composes functions of one byte into one table.

    x -> LOGISTIC -> MUL -> QUANTIZE -> y        x -> Lookup -> y
    x ----------------^

The first is a lookup. Each later one is a lookup too, or a product of nothing but `x` and the result so far,
which nothing else needs.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tflrun.forms.pointwise import Lookup, QuantizedProduct
from tflrun.passes.fusion.matching import IsFree, Match, fusion
from tflrun.prepare import Array, Operand
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node


@fusion
def fuse_lookups(graph: Graph, node: Node, is_free: IsFree) -> Match:
    if not isinstance(node.form, Lookup) or not is_free(node):
        return None
    x, members = node.operands[node.form.position], [node]
    while reader := graph.sole_consumer(result := members[-1].outputs[0]):
        is_product = isinstance(reader.form, QuantizedProduct)
        composes = is_product and {y.id for y in reader.operands} <= {x.id, result.id}
        if not ((composes or isinstance(reader.form, Lookup)) and is_free(reader)):
            break
        members.append(reader)
    return members, node.form.replace(table=partial(_composed, x, members))


def _composed(x: Operand, members: Sequence[Node]) -> Array:
    tables = {x.id: np.arange(256, dtype=np.uint8).view(x.dtype)}
    for node in members:
        if isinstance(form := node.form, Lookup):
            table = form.table()[tables[node.operands[form.position].id].view(np.uint8)]
        elif isinstance(form, QuantizedProduct):
            a, b = (tables[y.id].astype(np.int64) for y in node.operands)
            table = form.requantization((a - form.zero_points[0]) * (b - form.zero_points[1]))
        tables[node.outputs[0].id] = table
    return table
