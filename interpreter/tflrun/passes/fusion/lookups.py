"""Composes functions of one byte or int16 into one table.

    x -> LOGISTIC -> MUL -> QUANTIZE -> y        x -> Lookup -> y
    x ----------------^

The first is a lookup. Each later one is a lookup too, or a formula of nothing but `x` and the result so far,
which nothing else needs.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tflrun.forms.pointwise import Formula, Lookup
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
        is_narrow = isinstance(reader.form, Formula) and reader.outputs[0].dtype.itemsize <= x.dtype.itemsize
        composes = is_narrow and {y.id for y in reader.operands} <= {x.id, result.id}
        if not ((composes or isinstance(reader.form, Lookup)) and is_free(reader)):
            break
        members.append(reader)
    return members, node.form.replace(table=partial(_composed, x, members))


def _composed(x: Operand, members: Sequence[Node]) -> Array:
    tables = {x.id: np.arange(1 << 8 * x.dtype.itemsize, dtype=f"u{x.dtype.itemsize}").view(x.dtype)}
    for node in members:
        if isinstance(form := node.form, Lookup):
            index = tables[node.operands[form.position].id]
            table = form.table()[index.view(f"u{index.itemsize}")]
        elif isinstance(form, Formula):
            table = form.function(*(tables[y.id] for y in node.operands))
        tables[node.outputs[0].id] = table
    return table
