"""Infers what it can in every subgraph, carrying on past whatever is invalid or cannot be run."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tflparse
from tflparse import LimitError, Limits, TflError, UnsupportedError, ValidationError, ir, metadata
from tflparse.dtypes import numpy_dtype
from tflparse.limits import check_limits
from tflparse.names import TensorId, find_signature
from tflparse.options import options_of
from tflrun.engine.calls import entry_points, needed_subgraphs
from tflrun.engine.costs import MAX_RANK
from tflrun.engine.feeds import declared_shape, open_shape
from tflrun.engine.loading import analyze
from tflrun.engine.runtime import Runtime
from tflrun.model import Model, Source, check_member, detached
from tflrun.prepare import Operand, Shape
from tflrun.prepare.graph import Graph
from tflrun.prepare.op import decode_custom_options
from tflrun.tools.survey.parts import OperatorView, Problem, TensorView, problem

_PROBE_SIZES = (96, 1920)  # stand in for dynamic sizes; networks' strides divide them


class SurveyedGraph(NamedTuple):
    index: int  # type: ignore[assignment]
    subgraph: ir.Subgraph
    values: list[TensorView]
    operators: list[OperatorView]  # as the file lists them
    order: list[int]  # as they run


class Survey(NamedTuple):
    model: ir.Model
    graphs: list[SurveyedGraph]
    problems: list[Problem]  # those that preparing the operators met
    runtime: Runtime  # computes the folded values when they are asked for

    @property
    def operators(self) -> Iterator[OperatorView]:
        return (op for graph in self.graphs for op in graph.operators)


def read_model(
    source: Model | Source, format: str | None, limits: Limits, member: str | None = None
) -> ir.Model:
    check_limits(limits)
    if not isinstance(source, Model | ir.Model):
        return tflparse.parse(source, format=format, limits=limits, member=member)
    model = source.ir if isinstance(source, Model) else source
    check_member(model, member)
    return model if isinstance(source, Model) else detached(model)


def read_extras(
    model: ir.Model, limits: Limits
) -> tuple[dict[str, Any] | None, dict[str, int], list[Problem]]:
    """The metadata, the packed files' sizes, and what is damaged in them. A model runs without either."""
    described, files, damage = None, {}, []
    try:
        described = metadata.read_metadata(model, limits)
    except TflError as error:
        damage.append(problem("warning", "structure", str(error)))
    try:
        files = metadata.packed_files(model)
    except TflError as error:
        damage.append(problem("warning", "structure", str(error)))
    return described, files, damage


def survey(
    model: ir.Model,
    limits: Limits,
    shapes: Mapping[TensorId, Shape] | None = None,
    signature: str | None = None,
) -> Survey:
    """`shapes` replace those that inputs declare. A signature keeps its subgraph and then its callees."""
    shapes = shapes or {}
    entry = None if signature is None else find_signature(model, signature).subgraph
    found = _survey(model, limits, shapes, None)
    if entry is not None:
        kept = dict.fromkeys([entry, *needed_subgraphs(model, [entry])])
        problems = [each for each in found.problems if each.subgraph in kept]
        found = found._replace(graphs=[found.graphs[number] for number in kept], problems=problems)
    is_dynamic = any(
        min(open_shape(_declared(index, graph.values[index].tensor)), default=0) < 0
        for graph in found.graphs
        for index in graph.subgraph.inputs
        if 0 <= index < len(graph.values) and (graph.index, index) not in shapes
    )
    # The stand-in for a dynamic size may be what fails. The model is at fault only if other sizes fail too.
    for size in _PROBE_SIZES if is_dynamic else ():
        if any(each.kind == "operator" and each.severity == "error" for each in found.problems):
            found = found._replace(problems=list(_confirmed(found, _survey(model, limits, shapes, size))))
    return found


def _confirmed(found: Survey, probed: Survey) -> Iterator[Problem]:
    failing = {(each.subgraph, each.operator) for each in probed.problems}
    entries = entry_points(found.model)
    for each in found.problems:
        if each.severity == "warning" or (each.subgraph, each.operator) in failing:
            yield each
        elif each.subgraph in entries:
            yield each._replace(severity="warning", message=f"at the declared sizes only, {each.message}")


def _survey(
    model: ir.Model, limits: Limits, shapes: Mapping[TensorId, Shape], dynamic_size: int | None
) -> Survey:
    runtime, prepared, errors = analyze(model, limits, shapes, dynamic_size)
    graphs = [_surveyed(model, graph) for graph in prepared]
    return Survey(model, graphs, [_problem(graphs[x.subgraph or 0], x) for x in errors], runtime)


def _declared(index: int, tensor: ir.Tensor) -> Operand:
    return Operand(index, tensor, tensor.type, tensor.shape, None)


def _surveyed(model: ir.Model, graph: Graph) -> SurveyedGraph:
    number, subgraph = graph.key.subgraph, model.subgraphs[graph.key.subgraph]
    inputs, outputs = set(subgraph.inputs), set(subgraph.outputs)
    produced = {index for operator in subgraph.operators for index in operator.outputs}
    unprepared = {index for node in graph.nodes if not node.is_prepared for index in node.op.operator.outputs}
    values = []
    for index, tensor in enumerate(subgraph.tensors):
        operand = None if index in unprepared else graph.tensors.get(index)
        if tensor.is_variable:
            kind = "variable"
        elif index in produced and index not in inputs:
            kind = "folded" if operand and operand.is_constant else "computed"
        elif model.data(tensor) or "external_buffer" in tensor.extra:
            kind = "constant"
        else:
            kind = "input" if index in inputs else "empty"
        if operand:
            shape: Shape | None = operand.shape
        else:
            shape = declared_shape(_declared(index, tensor)) if kind == "computed" else tensor.shape
        if shape and (len(shape) > MAX_RANK or min(shape) < 0):
            shape = None
        values.append(TensorView(index, tensor, shape, kind, operand, index in outputs))

    def resolve(indices: tuple[int, ...]) -> list[TensorView | None]:
        return [values[index] if 0 <= index < len(values) else None for index in indices]

    macs = {node.op.place[1]: node.kernel.macs for node in graph.nodes if node.is_prepared}
    operators = [
        OperatorView(
            number, index, op, _options(op), resolve(op.inputs), resolve(op.outputs), macs.get(index)
        )
        for index, op in enumerate(subgraph.operators)
    ]
    return SurveyedGraph(number, subgraph, values, operators, [node.op.place[1] for node in graph.nodes])


def _options(operator: ir.Operator) -> dict[str, Any]:
    if operator.name == "CUSTOM":
        decoded = decode_custom_options(operator)
        return decoded if isinstance(decoded, dict) else {"custom_options": decoded}
    try:
        return options_of(operator)
    except ValidationError:
        return operator.options


def _problem(graph: SurveyedGraph, error: TflError) -> Problem:
    op = None if error.operator is None else graph.operators[error.operator]
    named = None if error.tensor is None else graph.values[error.tensor]
    message = error.reason or str(error)
    if op and not isinstance(error, UnsupportedError) and (lacking := _lacking_type(op)):
        error, message = lacking, str(lacking)
    if isinstance(error, UnsupportedError):
        message = f"tflrun cannot run or check it, and goes on from the declared shapes: {message}"
        return problem("warning", "unsupported", message, op or graph.index, named)
    kind = "limit" if isinstance(error, LimitError) else "operator" if op else "structure"
    return problem("error", kind, message, op or graph.index, named or (op and op.output))


def _lacking_type(op: OperatorView) -> UnsupportedError | None:
    """A kernel calls a type wrong that it has never heard of, but the model may be valid."""
    try:
        for value in op.operands:
            numpy_dtype(value.type)
    except UnsupportedError as error:
        return error
    return None
