"""Every problem of a model at once, and whether another runtime will take it."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tflparse import InputError, Limits, ir
from tflparse.arguments import check_choice, checked
from tflparse.limits import DEFAULT_LIMITS
from tflparse.names import find_signature
from tflrun.engine.calls import entry_points, needed_subgraphs
from tflrun.model import Model, Source
from tflrun.tools.attributes import WithAttributes
from tflrun.tools.checking import structure
from tflrun.tools.checking.arena.allocation import Arena, micro_arena
from tflrun.tools.checking.arena.layout import POINTER, NoArena
from tflrun.tools.checking.quantization import quantization_problems
from tflrun.tools.checking.runtimes import (
    gpu,
    gpu_classic,
    gpu_pieces,
    litert,
    micro,
    micro_firmware,
    nnapi,
    xnnpack,
)
from tflrun.tools.checking.runtimes.kernel_rules import Refusal
from tflrun.tools.survey.parts import OperatorView, Problem, problem
from tflrun.tools.survey.survey import Survey, read_extras, read_model, survey

_ABOUT_QUANTIZATION = re.compile(r"\b(scales?|zero point)\b")


class OperatorVerdict(NamedTuple):
    subgraph: int
    index: int  # type: ignore[assignment]
    name: str
    supported: bool
    reason: str  # why it is refused, or what sets its NNAPI level
    level: int | None = None  # NNAPI's lowest feature level
    version: int | None = None  # the operator version that LiteRT must have


class _Summary(NamedTuple):
    ok: bool  # there is no error, though there may be warnings
    problems: list[Problem]
    runtime: str | None
    operators: list[OperatorVerdict]  # empty without a runtime
    level: int | None = None  # for "nnapi": the model's feature level; None if an operator is refused
    resolver: list[str] | None = None  # for "micro": the C++ lines that register the operators
    versions: dict[str, int] | None = None  # for "litert": the highest version of each operator


class CheckReport(WithAttributes, _Summary):
    """Unpacks into seven fields, as programs count on. The others are attributes."""

    pieces: list[gpu_pieces.Piece] | None = None  # for "gpu": what runs where, in order
    setup: list[str] | None = None  # for "micro": C++ lines for what else the firmware needs
    arena: Arena | None = None  # for "micro"
    no_arena: str | None = None  # for "micro": why the arena's size cannot be told


@checked
def check_model(
    source: Model | Source,
    runtime: str | None = None,
    *,
    format: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
    signature: str | None = None,
    member: str | None = None,
    pointer_bytes: int = 4,
) -> CheckReport:
    """List a model's problems, without running it or reading its weights.

    With a `runtime`, "nnapi", "micro", "litert" or "gpu", errors are what keeps it from running there.
    With a `signature`, only the subgraphs that it needs are checked, but TFLite Micro prepares them all.
    For "micro" it also sizes the arena, on a processor whose pointers have `pointer_bytes`, 4 or 8.
    """
    if runtime is not None:
        check_choice("runtime", runtime, RUNTIMES)
    if pointer_bytes not in POINTER:
        raise InputError(f"pointer_bytes must be 4 or 8, not {pointer_bytes!r}")
    model = read_model(source, format, limits, member)
    if signature is not None:
        find_signature(model, signature)
    found = survey(model, limits, signature=None if runtime == "micro" else signature)
    report = check_survey(found, read_extras(model, limits)[2], runtime)
    try:
        return report._replace(arena=micro_arena(found, int(pointer_bytes))) if runtime == "micro" else report
    except NoArena as reason:
        return report._replace(no_arena=str(reason))


def check_survey(found: Survey, damage: list[Problem], runtime: str | None = None) -> CheckReport:
    """Of a survey at the declared shapes. `damage` is that of the metadata."""
    report = RUNTIMES[runtime](found) if runtime else CheckReport(True, [], None, [])
    problems = _own_problems(found, report) + damage
    problems = sorted(
        dict.fromkeys(problems + report.problems),
        key=lambda each: (each.subgraph or 0, -1 if each.operator is None else each.operator),
    )
    return report._replace(ok=all(each.severity != "error" for each in problems), problems=problems)


def _own_problems(found: Survey, report: CheckReport) -> list[Problem]:
    """For a runtime, a breach of the specification is an error only if the operator cannot work there."""
    structural = list(structure.problems(found))
    quantization = list(quantization_problems(found))
    # Preparing an operator stops at its first problem, which the thorough checks may have told already.
    told = {(each.subgraph, each.message) for each in structural}
    unreadable = {(each.subgraph, each.operator) for each in structural if each.kind == "unsupported"}
    delegated = {(each.subgraph, each.operator) for each in report.problems if each.kind == "xnnpack"}
    blamed = {(each.subgraph, each.tensor) for each in quantization}
    idle = _idle_subgraphs(found.model) if report.runtime == "litert" else set()
    fatal, others = set(), []
    for each in found.problems:
        headline, place = each.message.partition("\n")[0], (each.subgraph, each.operator)
        is_quantization = each.severity == "error" and _ABOUT_QUANTIZATION.search(headline)
        if (
            place in unreadable
            or (each.subgraph, headline) in told
            or (is_quantization and place in delegated)
        ):
            continue
        if is_quantization and (each.subgraph, each.tensor) in blamed:
            fatal.add((each.subgraph, each.tensor))
        else:
            others.append(each._replace(severity="warning") if each.subgraph in idle else each)
    for each in quantization:
        usual = "warning" if report.runtime else each.severity
        others.append(each._replace(severity="error" if (each.subgraph, each.tensor) in fatal else usual))
    return structural + others


def _idle_subgraphs(model: ir.Model) -> set[int]:
    """Those that nothing calls, and that LiteRT therefore never prepares."""
    entries = [number for number in entry_points(model) if 0 <= number < len(model.subgraphs)]
    return set(range(len(model.subgraphs))) - {*entries, *needed_subgraphs(model, entries)}


def _for_nnapi(found: Survey) -> CheckReport:
    verdicts, problems = [], []
    for op in found.operators:
        needs = nnapi.needs(op)
        level = needs[0].level
        reason = "; ".join(dict.fromkeys(need.reason for need in needs))
        verdicts.append(OperatorVerdict(op.subgraph, op.index, op.name, level is not None, reason, level))
        if level is None:
            for need in needs:
                problems.append(problem("error", "nnapi", f"NNAPI refuses it: {need.reason}", op, need.value))
        elif op.name == "WHILE" and not all(value and value.operand for value in op.outputs):
            message = "a loop whose values change size runs in NNAPI's runtime, but not in a driver"
            problems.append(problem("warning", "nnapi", message, op))
    levels = [verdict.level for verdict in verdicts]
    level = None if None in levels else max(filter(None, levels), default=1)
    return CheckReport(True, problems, "nnapi", verdicts, level=level)


def _for_micro(found: Survey) -> CheckReport:
    verdicts, problems = _judge(found, "micro", micro.refusals)
    for graph in found.graphs:
        for message, blamed in micro.graph_refusals(found.model, graph):
            problems.append(problem("error", "micro", message, graph.index, blamed))
        for value in graph.values:
            if value.kind == "input" and -1 in (value.tensor.shape_signature or ())[1:]:
                message = f"TFLite Micro cannot resize it, so its shape stays {list(value.tensor.shape)}"
                problems.append(problem("warning", "micro", message, graph.index, value))
    failed = {(each.subgraph, each.operator) for each in found.problems if each.severity == "error"}
    doubts = _warnings(found, "results", micro.doubts)
    problems += [each for each in doubts if (each.subgraph, each.operator) not in failed]
    problems += [problem("error", "micro", message) for message in _unallocated(found.model)]
    report = CheckReport(True, problems, "micro", verdicts, resolver=micro_firmware.resolver_lines(found))
    return report._replace(setup=list(micro_firmware.setup_lines(found)))


def _unallocated(model: ir.Model) -> Iterator[str]:
    """Why TFLite Micro would have no place or no data for some tensors or variables."""
    plan = micro.offline_plan(model)
    count = sum(len(subgraph.tensors) for subgraph in model.subgraphs)
    if plan is not None and len(plan) != count:
        yield f"its offline memory plan is for {len(plan)} tensors, and it has {count}"
    if unseen := micro.unseen_constants(model):
        yield (
            f"TFLite Micro reads only the flatbuffer, which lacks {len(unseen):,} of the constants; "
            "`tflrun convert` moves them in"
        )
    assigned = micro_firmware.first_assignments(model)
    for variable in dict.fromkeys(micro_firmware.handles(model).values()) if None in assigned else ():
        if variable not in assigned:
            yield f"variable {variable[1]!r} gets no memory unless it is assigned where its VAR_HANDLE is"


def _for_litert(found: Survey) -> CheckReport:
    idle = _idle_subgraphs(found.model)
    verdicts, problems = _judge(
        found, "litert", lambda op: litert.load_refusals(op) if op.subgraph in idle else litert.refusals(op)
    )
    for graph in found.graphs:
        for message, value in litert.tensor_refusals(found.model, graph):
            problems.append(problem("error", "litert", message, graph.index, value))
    if structure.is_compressed(found.model):
        problems.append(problem("error", "litert", "its weights are compressed for TFLite Micro"))
    prepared = found._replace(graphs=[graph for graph in found.graphs if graph.index not in idle])
    problems += [*_delegate_problems(prepared), *_warnings(prepared, "results", litert.doubts)]
    needed = [litert.needed_version(graph, op) for graph in found.graphs for op in graph.operators]
    verdicts = [verdict._replace(version=version) for verdict, version in zip(verdicts, needed, strict=True)]
    versions: dict[str, int] = {}
    for op, version in zip(found.operators, needed, strict=True):
        if version > max(op.operator.version, versions.get(op.name, 0)):
            message = f"it declares version {op.operator.version}, but uses what came with version {version}"
            problems.append(problem("warning", "litert", message, op))
        versions[op.name] = max(version, versions.get(op.name, 0))
    return CheckReport(True, problems, "litert", verdicts, versions=dict(sorted(versions.items())))


def _delegate_problems(found: Survey) -> list[Problem]:
    """XNNPACK is on for the whole model, or off."""
    opening = "only the default delegate, XNNPACK, runs it; without that, "
    needing = list(_warnings(found, "xnnpack", litert.left_to_xnnpack, opening))
    advice = "other operators need the default delegate, but" if needing else "turn the default delegate off:"
    failing = _warnings(found, "no_xnnpack", xnnpack.failures, f"{advice} XNNPACK fails at ")
    return needing + [each._replace(severity="error") if needing else each for each in failing]


def _for_gpu(found: Survey) -> CheckReport:
    found = found._replace(graphs=[gpu.as_delegated(graph) for graph in found.graphs])
    verdicts, problems = _judge(found, "gpu", gpu.refusals)
    refused = {(each.subgraph, each.index) for each in verdicts if not each.supported}
    problems += gpu_classic.warnings(found, refused)
    pieces = [piece for graph in found.graphs for piece in gpu_pieces.pieces(graph, refused)]
    return CheckReport(True, problems, "gpu", verdicts)._replace(pieces=pieces)


def _judge(
    found: Survey, runtime: str, refusals: Callable[[OperatorView], Iterable[Refusal]]
) -> tuple[list[OperatorVerdict], list[Problem]]:
    verdicts = []
    problems = list(_unloadable(found, runtime))
    for op in found.operators:
        refused = list(refusals(op))
        reason = "; ".join(dict.fromkeys(message for message, _ in refused))
        verdicts.append(OperatorVerdict(op.subgraph, op.index, op.name, not refused, reason))
        problems += [problem("error", runtime, message, op, value) for message, value in refused]
    return verdicts, problems


def _warnings(
    found: Survey, kind: str, reasons: Callable[[OperatorView], Iterable[Refusal]], opening: str = ""
) -> Iterator[Problem]:
    for op in found.operators:
        for message, value in reasons(op):
            yield problem("warning", kind, opening + message, op, value)


def _unloadable(found: Survey, runtime: str) -> Iterator[Problem]:
    """What we let pass in a file, and TFLite's runtimes do not."""
    model = found.model
    if model.format != "tflite":
        yield problem("error", runtime, "it is a Circle model; `tflrun convert` makes a .tflite of it")
    for graph in found.graphs:
        for op, value in structure.read_too_early(graph):
            yield problem("error", runtime, "operators run as listed, so this is not yet written", op, value)
        for value in graph.values:
            if value.tensor.buffer >= max(len(model.buffers), 1):
                message = f"its buffer is {value.tensor.buffer}, and the model has {len(model.buffers)}"
                yield problem("error", runtime, message, graph.index, value)


RUNTIMES = {"nnapi": _for_nnapi, "micro": _for_micro, "litert": _for_litert, "gpu": _for_gpu}
