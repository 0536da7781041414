"""Lets an update overwrite its operand instead of copying it.

    y = DYNAMIC_UPDATE_SLICE(x, row, at), a copy of x    ->    the same, where y takes the memory of x

Precondition: nothing needs `x` afterwards, and no other value shares its memory. An input of the graph is
copied once, by the plan. NumPy kernels may give views, so those around `x` are made to give their own arrays.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tflrun.forms.movement import Alias, Concatenate, Overwrite, ReadVariable, Regroup, Views
from tflrun.prepare import Array
from tflrun.prepare.graph import Graph
from tflrun.prepare.node import Node

_VIEWS = (Alias, Views, Regroup, Concatenate)  # compiled code may give these their operand's buffer


def update_in_place(graph: Graph) -> Graph:
    updates, neighbours = [], []
    for position, node in enumerate(graph.nodes):
        if node.kernel.in_place and not any(x.is_variable for x in node.outputs):
            x, *others = node.operands
            is_dead = graph.lifetimes[x.id][1] == position and all(other.id != x.id for other in others)
            if is_dead and not (x.is_constant or x.is_variable):
                around = [
                    each for each in (graph.producer(x), *graph.consumers(x)) if each and each is not node
                ]
                if all(map(_can_give_own_array, around)):
                    updates.append(node)
                    neighbours += around
    changes = {node: _unshared(node) for node in neighbours} | {node: _overwriting(node) for node in updates}
    return graph.replace({old: [new] for old, new in changes.items()})


def _can_give_own_array(node: Node) -> bool:
    if node.is_late or node.kernel.returns_sequence or isinstance(node.form, _VIEWS):
        return False
    is_pure = isinstance(node.form, ReadVariable) or not node.op.definition.stateful
    return is_pure and not node.outputs[0].is_variable


def _unshared(node: Node) -> Node:
    return node.replace(kernel=node.kernel._replace(run=partial(_own_result, node.kernel.run)))


def _own_result(run: Callable[..., Array], *arrays: Array | None) -> Array:
    result = run(*arrays)
    if not isinstance(result, np.ndarray):  # a scalar
        return result
    is_shared = not result.flags.writeable or any(
        x is not None and np.may_share_memory(result, x) for x in arrays
    )
    return result.copy(order="K") if is_shared else result


def _overwriting(node: Node) -> Node:
    write = node.kernel.in_place
    assert write

    def run(x: Array, *others: Array) -> Array:
        return write(np.asarray(x, order="C"), *others)  # as a copy is, since later sums follow the layout

    form = node.form.replace(in_place=True) if isinstance(node.form, Overwrite) else node.form
    return node.replace(kernel=node.kernel._replace(run=run, in_place=run, form=form))
