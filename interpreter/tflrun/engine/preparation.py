"""Makes the graph of a subgraph for given inputs: validation, shape inference and folding in one walk."""

from collections.abc import Collection, Mapping
from itertools import count

import numpy as np

from tflparse import Limits, TflError, ValidationError, ir
from tflparse.references import RESOURCE_READERS, callee_options
from tflrun.engine.costs import PREPARE_WORK, check_size
from tflrun.engine.feeds import declared_shape
from tflrun.engine.operators import folded, operand_indices, prepare_node
from tflrun.engine.order import execution_order
from tflrun.passes import SHAPING, apply
from tflrun.prepare import Op, Operand
from tflrun.prepare.graph import Graph
from tflrun.prepare.kernel import GraphKey
from tflrun.prepare.node import INVALID, LATE, Node
from tflrun.prepare.op import Services
from tflrun.prepare.operand import Constant, NeedsValue

_ROUNDS_OF_SHAPING = 8  # each walks the whole graph
_STATE_USERS = {*RESOURCE_READERS, "ASSIGN_VARIABLE", "HASHTABLE_IMPORT"}
_ANY_ARRAY = Limits(tensor_bytes=1 << 62)


def prepare_graph(runtime: Services, key: GraphKey, problems: list[TflError] | None) -> Graph:
    """It raises the first problem; or, given a list of them, adds to that and goes on."""
    with np.errstate(all="ignore"):
        graph = _walk(runtime, key, problems, {})
        # A pass that reveals a shape lets the operators after it be prepared too.
        for _ in range(_ROUNDS_OF_SHAPING):
            if (shaped := apply(SHAPING, graph)) is graph:
                break
            graph = _walk(runtime, key, problems, {x.op.place[1]: x for x in shaped.nodes if not x.is_late})
    return graph


def _walk(
    runtime: Services, key: GraphKey, problems: list[TflError] | None, ready: Mapping[int, Node]
) -> Graph:
    """`ready` has the nodes that an earlier walk prepared, by position."""
    subgraph = runtime.subgraph(key.subgraph)
    fed, known = dict(key.shapes), dict(key.constants)
    overridden = fed.keys() - {*subgraph.inputs}
    produced = {index for operator in subgraph.operators for index in operator.outputs}
    values: dict[int, Operand] = {}  # what reading each tensor gives at this point
    spare_ids = count(len(subgraph.tensors))

    def read(index: int) -> Operand:
        if index not in values:
            values[index] = _unknown(subgraph, index)  # it stays so if it is bad, which is reported once
            x = runtime.tensor(key.subgraph, index)
            if (shape := fed.get(index, x.shape)) is None:
                values[index] = x.renamed(index, is_dynamic=True)
            else:
                if index in fed or not x.is_constant:
                    x = x.bound(shape, None if x.is_variable else known.get(index))
                    check_size(x, runtime.limits)
                has_value = index in fed or x.is_constant or x.is_variable
                values[index] = x if has_value else _without_data(runtime, x, index in produced)
        return values[index]

    def read_all(indices: Collection[int]) -> list[Operand]:
        for index in indices:
            try:
                read(index)
            except TflError as error:
                error.at(key.subgraph, None, index if 0 <= index < len(subgraph.tensors) else None)
                if problems is None:
                    raise
                problems.append(error.with_traceback(None))
        return [values[index] for index in indices]

    def outputs_of(op: Op) -> list[Operand]:
        outputs: dict[int, Operand] = {}
        for x in map(op.tensor, op.operator.outputs):
            if x.index in outputs or (x.index in values and x.index not in fed and not x.is_variable):
                raise ValidationError(f"tensor {x} is written twice")
            # An operator may overwrite an input: that is another value.
            outputs[x.index] = x.renamed(next(spare_ids)) if x.index in fed and not x.is_variable else x
        return list(outputs.values())

    def visit(position: int) -> Node:
        op, inputs = Op(runtime, key, position), []
        try:
            runtime.spend(work=0 if position in ready else PREPARE_WORK)
            for index in operand_indices(op):
                inputs.append(None if index == -1 else read(index))
            op.options  # noqa: B018 (checks them, even if the operator is prepared late)
            outputs = outputs_of(op)
            return ready.get(position) or _node(op, inputs, outputs)
        except (TflError, MemoryError) as error:
            known_inputs = [x if x and not x.is_dynamic else None for x in inputs]
            if problems is None:
                raise op.explain(error, known_inputs) from None
            problems.append(op.explain(error, known_inputs))
        new = [
            op.tensor(x) for x in op.operator.outputs if 0 <= x < len(subgraph.tensors) and x not in values
        ]
        return Node(op, inputs, [x.renamed(x.id, is_dynamic=not _is_credible(x)) for x in new], INVALID)

    graph_inputs = read_all(fed)
    read_all([index for index, tensor in enumerate(subgraph.tensors) if tensor.is_variable])
    nodes = []
    for position in execution_order(subgraph):
        nodes.append(visit(position))
        values.update(
            (x.index, x) for x in nodes[-1].outputs if not x.is_variable and x.index not in overridden
        )
    return Graph(
        graph_inputs, _initializing_in_turn(nodes), read_all(subgraph.outputs), key=key, runtime=runtime
    )


def _initializing_in_turn(nodes: list[Node]) -> list[Node]:
    """An initialiser cannot run ahead of an operator that may touch what it sets."""
    is_touched = False
    for position, node in enumerate(nodes):
        if not node.kernel.initializes:
            is_touched = is_touched or bool(callee_options(node.op.operator)) or node.op.name in _STATE_USERS
        elif is_touched:
            nodes[position] = node.replace(kernel=node.kernel._replace(initializes=False))
    return nodes


def _node(op: Op, inputs: list[Operand | None], outputs: list[Operand]) -> Node:
    if not any(x and x.is_dynamic for x in inputs):
        try:
            return folded(prepare_node(op, inputs, outputs))
        except NeedsValue:
            pass
    return Node(op, inputs, [x.renamed(x.id, is_dynamic=not x.is_variable) for x in outputs], LATE)


def _is_credible(x: Operand) -> bool:
    """Whether what follows an invalid operator can go by this declared shape: an array could have it."""
    try:
        check_size(x, _ANY_ARRAY)
    except TflError:
        return False
    return declared_shape(x) is not None


def _without_data(runtime: Services, x: Operand, is_produced: bool) -> Operand:
    if is_produced:
        raise ValidationError(f"tensor {x} is read before it is written: the operators form a cycle")
    if x.size:
        buffer, buffers = x.tensor.buffer, len(runtime.model.buffers)
        reason = (
            f" (its buffer is {buffer}, and the model has {buffers})" if buffer >= max(buffers, 1) else ""
        )
        raise ValidationError(
            f"tensor {x} is read, but it has no data{reason}, is no input, and no operator writes it"
        )
    return x.bound(x.shape, Constant(lambda: np.empty(x.shape, x.dtype)))


def _unknown(subgraph: ir.Subgraph, index: int) -> Operand:
    tensor = subgraph.tensors[index] if 0 <= index < len(subgraph.tensors) else ir.Tensor()
    return Operand(index, tensor, tensor.type, tensor.shape, None, is_dynamic=True)
