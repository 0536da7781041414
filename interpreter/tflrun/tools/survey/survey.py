"""Infers what it can in every subgraph, carrying on past whatever is invalid or cannot be run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tflparse
from tflparse import LimitError, Limits, TflError, UnsupportedError, ValidationError, ir
from tflparse.dtypes import numpy_dtype
from tflparse.limits import check_limits
from tflparse.names import TensorId
from tflparse.options import options_of
from tflrun.engine.analysis import Analysis, declared_shape
from tflrun.engine.costs import MAX_RANK
from tflrun.engine.feeds import open_shape
from tflrun.engine.plan import Plan
from tflrun.engine.routine import Feed, Routine
from tflrun.engine.session import Session
from tflrun.engine.site import Site, decode_custom_options
from tflrun.model import Model, Source
from tflrun.prepare import Operand, Shape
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

    @property
    def operators(self) -> Iterator[OperatorView]:
        return (op for graph in self.graphs for op in graph.operators)


def read_model(source: Model | Source, format: str | None, limits: Limits) -> ir.Model:
    check_limits(limits)
    if isinstance(source, Model):
        return source.ir
    return source if isinstance(source, ir.Model) else tflparse.parse(source, format=format, limits=limits)


def survey(model: ir.Model, limits: Limits, shapes: Mapping[TensorId, Shape] | None = None) -> Survey:
    """`shapes` replace those that inputs declare."""
    shapes = shapes or {}
    found = _survey(model, limits, shapes, None)
    is_dynamic = any(
        _feed(model, index, shapes, None) != _feed(model, index, shapes, _PROBE_SIZES[0])
        for index in range(len(model.subgraphs))
    )
    # The stand-in for a dynamic size may be what fails. The model is at fault only if other sizes fail too.
    for size in _PROBE_SIZES if is_dynamic else ():
        if any(each.kind == "operator" and each.severity == "error" for each in found.problems):
            found = found._replace(problems=list(_confirmed(found, _survey(model, limits, shapes, size))))
    return found


def _confirmed(found: Survey, probed: Survey) -> Iterator[Problem]:
    failing = {(each.subgraph, each.operator) for each in probed.problems}
    entries = _entry_points(found.model)
    for each in found.problems:
        if each.severity == "warning" or (each.subgraph, each.operator) in failing:
            yield each
        elif each.subgraph in entries:
            yield each._replace(severity="warning", message=f"at the declared sizes only, {each.message}")


def _entry_points(model: ir.Model) -> set[int]:
    return {0, *(signature.subgraph for signature in model.signatures)}


class _TolerantRoutine(Routine):
    """Keeps its problems to itself, so that an operator which calls it is not blamed for them."""

    def __init__(self, session: Session, index: int) -> None:
        super().__init__(session, index)
        self.analyses: dict[Feed, Analysis] = {}
        self._epochs: dict[Feed, int] = {}
        self.met: dict[Site | str, TflError] = {}

    def analyze(self, feed: Feed) -> Analysis:
        while self._epochs.get(feed) != (epoch := self.session.state.plan_epoch):
            with self.session.nested():
                self.analyses[feed] = Analysis(self.graph, dict(feed), tolerant=True)
            self._epochs[feed] = epoch
            for site, error in self.analyses[feed].problems:
                self.met.setdefault(site or str(error), error)
        return self.analyses[feed]

    def plan(self, feed: Feed, observed: bool = False) -> Plan:
        for _, error in self.analyze(feed).problems:
            raise error
        return super().plan(feed, observed)


class _TolerantSession(Session):
    def __init__(self, model: ir.Model, limits: Limits) -> None:
        super().__init__(model, limits=limits)
        self.routines = [_TolerantRoutine(self, index) for index in range(len(model.subgraphs))]
        self._routines.update(enumerate(self.routines))


def _survey(
    model: ir.Model, limits: Limits, shapes: Mapping[TensorId, Shape], dynamic_size: int | None
) -> Survey:
    session = _TolerantSession(model, limits)
    entries = _entry_points(model)
    shown: dict[int, Analysis] = {}
    with session.entered():
        # Entry points go first: the subgraphs that they call take their shapes from the call.
        for index, routine in sorted(enumerate(session.routines), key=lambda pair: pair[0] not in entries):
            is_called = index not in entries and routine.analyses
            shown[index] = (
                next(iter(routine.analyses.values()))
                if is_called
                else routine.analyze(_feed(model, index, shapes, dynamic_size))
            )
    graphs = [_surveyed(shown[index]) for index in range(len(shown))]
    problems = [
        _problem(graph, site if isinstance(site, Site) else None, error)
        for graph, routine in zip(graphs, session.routines, strict=True)
        for site, error in routine.met.items()
    ]
    return Survey(model, graphs, problems)


def _feed(model: ir.Model, number: int, shapes: Mapping[TensorId, Shape], dynamic_size: int | None) -> Feed:
    subgraph = model.subgraphs[number]
    feed = {}
    for index in subgraph.inputs:
        if (number, index) in shapes:
            feed[index] = shapes[number, index]
        elif 0 <= index < len(subgraph.tensors) and not model.data(tensor := subgraph.tensors[index]):
            sizes = zip(tensor.shape, open_shape(_declared(index, tensor)), strict=True)
            feed[index] = tuple(size if known >= 0 else dynamic_size or max(size, 1) for size, known in sizes)
    return tuple(feed.items())


def _declared(index: int, tensor: ir.Tensor) -> Operand:
    return Operand(index, tensor, tensor.type, tensor.shape, None)


def _surveyed(analysis: Analysis) -> SurveyedGraph:
    graph = analysis.graph
    inputs, outputs = set(graph.subgraph.inputs), set(graph.subgraph.outputs)
    unprepared = {index for site, node, _ in analysis.stages if not node for index in site.operator.outputs}
    values = []
    for index, tensor in enumerate(graph.subgraph.tensors):
        operand = None if index in unprepared else analysis.tensors.get(index)
        if tensor.is_variable:
            kind = "variable"
        elif index in graph.produced and index not in inputs:
            kind = "folded" if operand and operand.is_constant else "computed"
        elif graph.model.data(tensor) or "external_buffer" in tensor.extra:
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

    macs = {site.place[1]: node.kernel.macs for site, node, _ in analysis.stages if node}
    operators = [
        OperatorView(
            graph.index, index, op, _options(op), resolve(op.inputs), resolve(op.outputs), macs.get(index)
        )
        for index, op in enumerate(graph.subgraph.operators)
    ]
    return SurveyedGraph(
        graph.index, graph.subgraph, values, operators, [site.place[1] for site in graph.sites]
    )


def _options(operator: ir.Operator) -> dict[str, Any]:
    if operator.name == "CUSTOM":
        decoded = decode_custom_options(operator)
        return decoded if isinstance(decoded, dict) else {"custom_options": decoded}
    try:
        return options_of(operator)
    except ValidationError:
        return operator.options


def _problem(graph: SurveyedGraph, site: Site | None, error: TflError) -> Problem:
    """The engine's error, with the operator and the tensor that it names as fields."""
    op = graph.operators[site.place[1]] if site else None
    message = str(error).removeprefix(f"{site}: ")
    named = re.search(r"(?<!\S)#(\d+)", message.partition("\n")[0])
    value = op and op.output
    if named:
        value = graph.values[int(named[1])] if int(named[1]) < len(graph.values) else None
    if op and not isinstance(error, UnsupportedError) and (lacking := _lacking_type(op)):
        error, message = lacking, str(lacking)
    if isinstance(error, UnsupportedError):
        message = f"tflrun cannot run or check it, and goes on from the declared shapes: {message}"
        return problem("warning", "unsupported", message, op or graph.index, value if named else None)
    kind = "limit" if isinstance(error, LimitError) else "operator" if op else "structure"
    return problem("error", kind, message, op or graph.index, value)


def _lacking_type(op: OperatorView) -> UnsupportedError | None:
    """A kernel calls a type wrong that it has never heard of, but the model may be valid."""
    try:
        for value in op.operands:
            numpy_dtype(value.type)
    except UnsupportedError as error:
        return error
    return None
