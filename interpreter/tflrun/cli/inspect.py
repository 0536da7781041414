"""Show a model's inputs, outputs, operators, costs and metadata, without running it."""

import argparse
import re
from collections.abc import Iterable

from tflparse import InputError, ir
from tflparse.errors import NoSingleModel
from tflparse.files import write_text
from tflparse.names import TensorKey, find_signature, printable, shortened
from tflparse.options import default_options, options_type
from tflrun.cli import options, paths, summary
from tflrun.cli.output import print_json, print_lines, print_message, print_table
from tflrun.grouping import grouped
from tflrun.tools.inspection import wording
from tflrun.tools.inspection.inspect import Inspection, inspect_bundle, summarize, weights
from tflrun.tools.inspection.summary import OperatorSummary, SubgraphSummary, TensorSummary
from tflrun.tools.io.overwriting import PAGE
from tflrun.tools.survey.parts import value_text
from tflrun.tools.survey.survey import read_model

EXAMPLES = """
  tflrun inspect model.tflite
  tflrun inspect model.tflite --shape image=4,96,96,3
  tflrun inspect model.tflite --signature decode --all
  tflrun inspect hands.task:hand_detector.tflite
  tflrun inspect model.tflite --html model.html
"""
_WIDEST_CELL = 120
_MOST_EXTRAS = 5
_MOST_SIGNATURES = 8
_MOST_ENDS = 12
_MOST_MEMBERS = 16
_PROBLEMS = "problems (tflrun check looks for more)"


def _named_shape(text: str) -> tuple[str | None, tuple[int, ...]]:
    name, separator, sizes = text.rpartition("=")
    parts = [part for part in re.split(r"[,x\s]+", sizes.strip("[]() ")) if part]
    if not all(part.isdecimal() and len(part) < 11 for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not like NAME=1,96,96,3")
    return name if separator else None, tuple(map(int, parts))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=1,96,96,3",
        help="infer for another shape of an input; repeatable. Without names, inputs go in order",
    )
    summary.add_all(parser)
    parser.add_argument("--tensors", action="store_true", help="list every operator, and every tensor too")
    either = parser.add_mutually_exclusive_group()  # the page has a menu of its own
    options.add_signature(either, "only this entry point, and what it calls")
    either.add_argument(
        "--html",
        type=paths.written("the page (--html)", PAGE),
        metavar="FILE",
        help="write a page that draws the graph",
    )


def main(args: argparse.Namespace) -> int:
    limits = options.limits_of(args)
    try:
        model = read_model(args.model, args.format, limits)
    except NoSingleModel as error:
        if args.html or args.shape or args.signature is not None:
            raise
        _print_bundle(inspect_bundle(error.bundle, args.model), args)
        return 0
    entry = 0 if args.signature is None else find_signature(model, args.signature).subgraph
    inputs = iter(model.subgraphs[entry].inputs if model.subgraphs else ())
    shapes: dict[TensorKey, tuple[int, ...]] = {}
    for name, shape in args.shape:
        if (key := next(inputs, None) if name is None else name) is None:
            raise InputError("there are more shapes than the model has inputs")
        shapes[key] = shape
    inspection = summarize(model, shapes, limits, args.signature, for_page=bool(args.html))
    if args.html:
        write_text(args.html, [inspection.to_html()])
    if args.json:
        print_json(inspection)
    elif not (args.html or args.tensors) and summary.is_due(args, _length(inspection), model):
        _print_summary(inspection, model)
        summary.print_ending(args, model)
    else:
        _print(inspection, args)
    # Looking at an invalid model succeeds; asking for shapes that cannot be inferred does not.
    return int(bool(shapes) and any(problem.severity == "error" for problem in inspection.problems))


def _print_bundle(inspection: Inspection, args: argparse.Namespace) -> None:
    if args.json:
        print_json(inspection)
        return
    count = sum(member.kind == "model" for member in inspection.members)
    title = f"{inspection.name}: a bundle of {count:,} models, {wording.size_text(inspection.file_bytes)}"
    _print_pairs(title, wording.members(inspection))
    if count:
        print_lines("", f"To inspect a model, name it as {args.model}:MEMBER.")


def _print(inspection: Inspection, args: argparse.Namespace) -> None:
    _print_pairs(inspection.name, wording.overview(inspection))
    if args.html:
        print_lines("", f"wrote {args.html}")
    else:
        for subgraph in inspection.subgraphs:
            _print_subgraph(subgraph, len(inspection.subgraphs) > 1, args.tensors)
        for title, rows in wording.extras(inspection):
            print_lines("")
            _print_pairs(title, rows)
    if inspection.problems:
        print_lines("", _PROBLEMS)
        for problem in inspection.problems:
            print_message(problem, indent="  ")


def _length(inspection: Inspection) -> int:
    return sum(len(each.inputs + each.outputs) + len(each.operators) for each in inspection.subgraphs)


def _print_summary(inspection: Inspection, model: ir.Model) -> None:
    _print_pairs(inspection.name, wording.overview(inspection))
    print_lines("")
    _print_costs(inspection, model)
    _print_entry_points(inspection)
    for title, rows in wording.extras(inspection._replace(signatures=[])):
        most = _MOST_MEMBERS if title == "members" else _MOST_EXTRAS
        _print_pairs(title, rows[:most])
        summary.print_rest(len(rows) - most)
        print_lines("")
    if inspection.problems:
        print_lines(_PROBLEMS)
        summary.print_problems(inspection.problems, "  ", _MOST_EXTRAS)
        print_lines("")


def _print_costs(inspection: Inspection, model: ir.Model) -> None:
    def costs(placed: list[tuple[SubgraphSummary, OperatorSummary]]) -> tuple[int, int, int]:
        return sum(x.macs or 0 for _, x in placed), sum(x.parameters for _, x in placed), len(placed)

    def cells(parameters: int, macs: int) -> list[str]:
        share = f"{macs / (inspection.macs or 1):.1%}" * bool(macs)
        return [f"{parameters:,}" * bool(parameters), f"{macs:,}" * bool(macs), share]

    placed = [
        (graph, operator._replace(name=summary.operator_type(model, graph.index, operator.index)))
        for graph in inspection.subgraphs
        for operator in graph.operators
    ]
    columns = ["parameters", "MACs", "share"]
    uncounted = weights(model, placed)  # what two types share goes to the costlier, so the column adds up
    rows = []
    for alike in sorted(summary.gathered(placed, lambda pair: pair[1].name), key=costs, reverse=True):
        parameters = sum(uncounted.pop(storage, 0) for storage in weights(model, alike))
        rows.append([shortened(alike[0][1].name), f"{len(alike):,}", *cells(parameters, costs(alike)[0])])
    summary.print_section("by operator type", ["operator", "count", *columns], rows, ["count", *columns])
    rows = []
    for graph, operator in sorted(placed, key=lambda pair: costs([pair]), reverse=True)[: summary.TOP]:
        names = [graph.tensors[x].name for x in operator.outputs[:1] if 0 <= x < len(graph.tensors)]
        place, output = summary.place(graph.index, operator.index), _outputs_text(graph, operator)
        figures = cells(operator.parameters, operator.macs or 0)
        rows.append([place, shortened(operator.name), output, *figures, shortened("".join(names))])
    summary.print_section(
        "the costliest operators", ["", "operator", "output", *columns, "name"], rows, ["", *columns]
    )


def _print_entry_points(inspection: Inspection) -> None:
    """Each signature, and subgraph 0 if it has none. Those that take and give the same share their rows."""
    graphs = {graph.index: graph for graph in inspection.subgraphs}
    entries = [each for each in inspection.signatures if each["subgraph"] in graphs]
    if all(each["subgraph"] != inspection.subgraphs[0].index for each in entries):
        entries.insert(0, {"key": "", "subgraph": inspection.subgraphs[0].index, "inputs": {}, "outputs": {}})
    totals = []
    ends: dict[str, list[tuple[str, tuple[object, ...]]]] = {"inputs": [], "outputs": []}
    for entry in entries:
        graph, key = graphs[entry["subgraph"]], shortened(entry["key"]) or "-"
        figures = f"{len(graph.operators):,}", f"{graph.macs:,}", wording.size_text(graph.memory.peak_bytes)
        totals.append([key, graph.index, *figures])
        for side, tensors in ("inputs", graph.inputs), ("outputs", graph.outputs):
            aliases = {index: name for name, index in entry[side].items()}
            named = [each._replace(name=aliases.get(each.index, each.name)) for each in tensors]
            for name, members in grouped(named, lambda each: each.name, wording.type_text):
                ends[side].append((key, (len(members), shortened(name), *_type_cells(members))))
    if len(entries) > 1:
        header = ["signature", "subgraph", "operators", "MACs", "peak memory"]
        summary.print_section(
            "signatures, without what they call", header, totals, header[1:], _MOST_SIGNATURES
        )
    for side, described in ends.items():
        rows = []
        for same in summary.gathered(described, lambda end: end[1]):
            keys = list(dict.fromkeys(key for key, _ in same))
            rows.append([*same[0][1], "all" if len(keys) == len(entries) > 1 else _first_few(keys, 3)])
        header = ["count", "name", "type", "quantisation", "signature"]
        summary.print_section(side, header, rows, ["count"], _MOST_ENDS)


def _type_cells(tensors: list[TensorSummary]) -> tuple[str, str]:
    scales, *others = dict.fromkeys(map(wording.quantization_text, tensors))
    return _clipped(wording.type_text(tensors[0])), "varies" if others else scales


def _print_pairs(title: str, rows: Iterable[tuple[str, str]]) -> None:
    pairs = [(printable(name), value) for name, value in rows]
    width = min(max((len(name) for name, _ in pairs), default=0), _WIDEST_CELL)
    print_lines(title)
    for name, value in pairs:
        print_lines(f"  {name:{width}}  {value}")


def _print_subgraph(subgraph: SubgraphSummary, is_titled: bool, all_tensors: bool) -> None:
    if is_titled:
        peak = wording.memory_text(subgraph.memory)
        print_lines("", f"subgraph {subgraph.index} {subgraph.name!r}: activations peak at {peak}")
    listed = [("input", tensor) for tensor in subgraph.inputs]
    listed += [("output", tensor) for tensor in subgraph.outputs]
    if all_tensors:
        ends = {tensor.index for _, tensor in listed}
        listed += [(tensor.kind, tensor) for tensor in subgraph.tensors if tensor.index not in ends]
    rows = []
    for role, tensor in listed:
        name, type = shortened(tensor.name, _WIDEST_CELL), _clipped(wording.type_text(tensor))
        rows.append([role, f"#{tensor.index}", name, type, wording.quantization_text(tensor)])
    print_lines("")
    print_table(["", "tensor", "name", "type", "quantisation"], rows)
    print_lines("")
    print_table(
        ["", "operator", "inputs", "outputs", "parameters", "MACs", "alive", "options"],
        [_operator_row(subgraph, operator) for operator in subgraph.operators],
        right=["", "parameters", "MACs", "alive"],
    )


def _outputs_text(subgraph: SubgraphSummary, operator: OperatorSummary) -> str:
    outputs = [
        f"#{index} {subgraph.tensors[index].type.lower()} {wording.shape_text(shape)}"
        if 0 <= index < len(subgraph.tensors)
        else f"#{index}"
        for index, shape in zip(operator.outputs, operator.output_shapes, strict=True)
    ]
    return _first_few(outputs, 1)


def _operator_row(subgraph: SubgraphSummary, operator: OperatorSummary) -> list[object]:
    defaults = default_options(options_type(operator.name))
    chosen = [
        f"{name}={value_text(value)}"
        for name, value in operator.options.items()
        if name == "padding" or value != defaults.get(name)
    ]
    return [
        operator.index,
        _clipped(operator.name),
        _first_few(["-" if index == -1 else f"#{index}" for index in operator.inputs], 4),
        _outputs_text(subgraph, operator),
        f"{operator.parameters:,}" if operator.parameters else "",
        "?" if operator.macs is None else f"{operator.macs:,}" if operator.macs else "",
        wording.size_text(operator.live_bytes),
        _clipped(" ".join(chosen), 2 * _WIDEST_CELL),
    ]


def _clipped(text: str, width: int = _WIDEST_CELL) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _first_few(items: list[str], count: int) -> str:
    return " ".join(items[:count]) + f" +{len(items) - count}" * (len(items) > count)
