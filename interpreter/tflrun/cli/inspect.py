"""Show a model's inputs, outputs, operators, costs and metadata, without running it."""

import argparse
import re
from collections.abc import Iterable

from tflparse import InputError
from tflparse.files import write_text
from tflparse.names import TensorKey, printable
from tflparse.options import default_options, options_type
from tflrun.cli import options, paths
from tflrun.cli.output import print_json, print_lines, print_message, print_table, shortened
from tflrun.tools.inspection import wording
from tflrun.tools.inspection.inspect import Inspection, inspect_model
from tflrun.tools.inspection.summary import OperatorSummary, SubgraphSummary
from tflrun.tools.io.overwriting import PAGE
from tflrun.tools.survey.parts import value_text
from tflrun.tools.survey.survey import read_model

EXAMPLES = """
  tflrun inspect model.tflite
  tflrun inspect model.tflite --shape image=4,96,96,3
  tflrun inspect model.tflite --html model.html
"""
_WIDEST_CELL = 120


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
    parser.add_argument("--tensors", action="store_true", help="list every tensor too")
    parser.add_argument(
        "--html",
        type=paths.written("the page (--html)", PAGE),
        metavar="FILE",
        help="write a page that draws the graph",
    )


def main(args: argparse.Namespace) -> int:
    limits = options.limits_of(args)
    model = read_model(args.model, args.format, limits)
    inputs = iter(model.subgraphs[0].inputs if model.subgraphs else ())
    shapes: dict[TensorKey, tuple[int, ...]] = {}
    for name, shape in args.shape:
        if (key := next(inputs, None) if name is None else name) is None:
            raise InputError("there are more shapes than the model has inputs")
        shapes[key] = shape
    inspection = inspect_model(model, shapes=shapes, limits=limits)
    if args.html:
        write_text(args.html, [inspection.to_html()])
    if args.json:
        print_json(inspection)
    else:
        _print(inspection, args)
    # Looking at an invalid model succeeds; asking for shapes that cannot be inferred does not.
    return int(bool(shapes) and any(problem.severity == "error" for problem in inspection.problems))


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
        print_lines("", "problems (tflrun check looks for more)")
        for problem in inspection.problems:
            print_message(problem, indent="  ")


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
        name, type = shortened(tensor.name, _WIDEST_CELL), shortened(wording.type_text(tensor), _WIDEST_CELL)
        rows.append([role, f"#{tensor.index}", name, type, wording.quantization_text(tensor)])
    print_lines("")
    print_table(["", "tensor", "name", "type", "quantisation"], rows)
    print_lines("")
    print_table(
        ["", "operator", "inputs", "outputs", "parameters", "MACs", "alive", "options"],
        [_operator_row(subgraph, operator) for operator in subgraph.operators],
        right=["", "parameters", "MACs", "alive"],
    )


def _operator_row(subgraph: SubgraphSummary, operator: OperatorSummary) -> list[object]:
    outputs = [
        f"#{index} {subgraph.tensors[index].type.lower()} {wording.shape_text(shape)}"
        if 0 <= index < len(subgraph.tensors)
        else f"#{index}"
        for index, shape in zip(operator.outputs, operator.output_shapes, strict=True)
    ]
    defaults = default_options(options_type(operator.name))
    chosen = [
        f"{name}={value_text(value)}"
        for name, value in operator.options.items()
        if name == "padding" or value != defaults.get(name)
    ]
    return [
        operator.index,
        shortened(operator.name, _WIDEST_CELL),
        _first_few(["-" if index == -1 else f"#{index}" for index in operator.inputs], 4),
        _first_few(outputs, 1),
        f"{operator.parameters:,}" if operator.parameters else "",
        "?" if operator.macs is None else f"{operator.macs:,}" if operator.macs else "",
        wording.size_text(operator.live_bytes),
        shortened(" ".join(chosen), 2 * _WIDEST_CELL),
    ]


def _first_few(items: list[str], count: int) -> str:
    return " ".join(items[:count]) + f" +{len(items) - count}" * (len(items) > count)
