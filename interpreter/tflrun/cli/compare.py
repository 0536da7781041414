"""Find the layer where float and quantised twins, two targets, or a model and a device disagree."""

import argparse
import math
import os
from collections.abc import Iterable
from typing import Any

from tflparse import InputError
from tflparse.extras import require
from tflparse.files import write_text
from tflparse.names import shortened
from tflrun import Model, load_model
from tflrun.cli import compare_text, paths, summary
from tflrun.cli.inputs import add_inputs, read_inputs
from tflrun.cli.options import add_model, add_runtime, load_options
from tflrun.cli.output import print_json, print_lines, print_table
from tflrun.entry import EntryPoint
from tflrun.grouping import grouped
from tflrun.prepare import Array
from tflrun.targets import TARGETS
from tflrun.tools.comparison.compare import compare
from tflrun.tools.comparison.page import COLUMNS, figures, render_page
from tflrun.tools.comparison.result import Comparison, Layer
from tflrun.tools.comparison.runner import is_coarser
from tflrun.tools.comparison.verdict import innocence
from tflrun.tools.io.overwriting import PAGE
from tflrun.tools.io.traces.dumps import MODEL_OR_DUMP, is_dump

EXAMPLES = """
  tflrun compare float.tflite int8.tflite --input x.npy --html report.html
  tflrun compare int8.tflite --targets reference xnnpack --input x.npy --tolerance 1
  tflrun compare int8.tflite device_dump/
  tflrun compare float.litertlm int4.litertlm --text-file story.txt
"""
_HEADER = "tensor", "operator", "name", *COLUMNS, ""


def _number(text: str) -> float:
    if math.isnan(number := float(text)):
        raise ValueError(text)
    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "other",
        nargs="?",
        type=paths.read("the other side", MODEL_OR_DUMP),
        metavar="OTHER",
        help="a second model, or a dump",
    )
    group = parser.add_argument_group("what to compare")
    group.add_argument(
        "--dump",
        type=paths.read("the dump (--dump)", MODEL_OR_DUMP),
        metavar="PATH",
        help="MODEL's tensors from a device: a folder of INDEX.bin files, a log or a trace",
    )
    group.add_argument(
        "--targets",
        nargs=2,
        choices=TARGETS,
        metavar="TARGET",
        help=f"one for each side: {', '.join(TARGETS)}",
    )
    group.add_argument(
        "--other-input",
        type=paths.read("an input (--other-input)"),
        action="append",
        metavar="[NAME=]FILE",
        help="the second model's own input, if it expects another scaling",
    )
    group = parser.add_argument_group(
        "the verdict",
        "Exit 1 past a bound. With none, integers must be equal and floats close, and each layer of a\n"
        "quantised twin must be sound on its own.",
    )
    group.add_argument(
        "--tolerance",
        type=_number,
        metavar="X",
        help="the largest error in any tensor: in steps, if it is quantised",
    )
    group.add_argument(
        "--min-snr", type=_number, metavar="DB", help="the lowest signal-to-noise ratio in any tensor"
    )
    group.add_argument(
        "--html",
        type=paths.written("the report (--html)", PAGE),
        metavar="FILE",
        help="write a report with plots",
    )
    compare_text.add_arguments(parser)
    summary.add_all(parser)
    add_inputs(parser)
    add_runtime(parser)


def main(args: argparse.Namespace) -> int:
    if compare_text.is_asked(args):
        return compare_text.main(args)
    dump = args.dump or (args.other if args.other and is_dump(args.other) else None)
    if not (args.other or args.dump or args.targets):
        args.usage_error("give a second model, a dump, or --targets with two targets")
    if dump and (args.targets or args.other_input or (args.dump and args.other)):
        args.usage_error("a dump goes with one model, under one --target")
    if args.html:
        require("jinja2", extra="html")

    options = load_options(args)
    bounds = {name: getattr(args, name) for name in ("tolerance", "min_snr", "signature")}
    sources = args.model, dump or args.other or args.model
    if dump:
        model = other = load_model(args.model, **options)
        inputs = [_shared_inputs(args, model, model)[1]] if args.input or args.random else []
        comparison = compare(model, dump, *inputs, **bounds)
    else:
        sides = zip(sources, args.targets or [args.target] * 2, strict=True)
        model, other = (load_model(path, **options | {"target": target}) for path, target in sides)
        if args.other_input:
            bounds["other_inputs"] = [_read(args, other, input=args.other_input)]
            comparison = compare(model, other, _read(args, model), **bounds)
        else:
            reader, feed = _shared_inputs(args, model, other)
            model, other = reader, other if reader is model else model
            comparison = compare(model, other, feed, **bounds)

    if args.html:
        names = [os.path.basename(os.path.normpath(path)) for path in sources]
        titles = map("{} ({})".format, names, args.targets) if args.targets else names
        write_text(args.html, [render_page(comparison, " against ".join(titles))])
    if args.json:
        print_json(comparison)
    elif summary.is_due(args, len(comparison.layers), model.ir, other.ir):
        subject = model if is_coarser(model, other) else other
        _print_summary(comparison, subject.entry(args.signature))
        summary.print_ending(args, subject.ir)
        _print_verdict(comparison, summary.TOP)
    else:
        width = 64 if summary.is_large(model.ir, other.ir) else 28
        print_table(_HEADER, [_cells(layer, comparison, width) for layer in comparison.layers], right=COLUMNS)
        print_lines("")
        _print_verdict(comparison, len(comparison.layers))
    return 0 if comparison.passed else 1


def _read(args: argparse.Namespace, model: Model, **changes: Any) -> dict[int, Array]:
    return read_inputs(model.entry(args.signature), argparse.Namespace(**vars(args) | changes))


def _shared_inputs(args: argparse.Namespace, model: Model, other: Model) -> tuple[Model, dict[int, Array]]:
    """The inputs, and whose they are. A quantised twin goes first: its scale says what pixels mean."""
    fine, coarse = (model, other) if is_coarser(other, model) else (other, model)
    if not is_coarser(coarse, fine):
        fine = model
    try:
        return coarse, _read(args, coarse, quantize=args.quantize and fine is coarse)
    except InputError:  # floats, perhaps
        return fine, _read(args, fine, quantize=True)


def _cells(layer: Layer, comparison: Comparison, width: int = 64) -> list[str]:
    return [layer.label, layer.step, shortened(layer.name, width), *figures(layer), _mark(layer, comparison)]


def _print_summary(comparison: Comparison, subject: EntryPoint) -> None:
    def type_of(layer: Layer) -> str:
        if layer.operator_index is None:
            return layer.operator
        return shortened(summary.operator_type(subject.ir, layer.subgraph, layer.operator_index))

    def lowest(ratios: Iterable[float]) -> str:
        return "equal" if (least := min(ratios)) == math.inf else f"{least:.1f}"

    ranked = sorted(comparison.layers, key=innocence)
    types = [
        [
            type_of(each[0]),
            f"{len(each):,}",
            sum(layer.differs for layer in each) or "",
            lowest(layer.accumulated.snr_db for layer in each),
            lowest(layer.own_snr_db for layer in each),
        ]
        for each in summary.gathered(ranked, type_of)
    ]
    header = ["operator", "tensors", "differ", "lowest SNR dB", "lowest own SNR dB"]
    summary.print_section("by operator type", header, types, header[1:])

    suspects = [layer for layer in ranked if layer.fault or layer.accumulated.max_error][: summary.TOP]
    rows = [_cells(layer, comparison) for layer in suspects]
    summary.print_section("the layers that add most error", _HEADER, rows, COLUMNS)

    own = {layer.index: layer for layer in ranked if layer.subgraph == subject.signature.subgraph}
    outputs, rows = [info for info in subject.outputs if info.index in own], []
    for name, members in grouped(outputs, lambda info: info.name, lambda info: (info.dtype, info.shape)):
        worst = min((own[info.index] for info in members), key=lambda layer: layer.accumulated.snr_db)
        rows.append([str(len(members)), shortened(name), worst.label, *figures(worst)[:4]])
    header = ["count", "name", "tensor", *COLUMNS[:4]]
    summary.print_section("outputs, with the worst of each group", header, rows, ["count", *COLUMNS])


def _in_words(layer: Layer) -> str:
    return str(layer._replace(name=shortened(layer.name, 120)))


def _print_verdict(comparison: Comparison, most_faults: int) -> None:
    faults = [f"scale fault: {layer.label}: {layer.fault}" for layer in comparison.layers if layer.fault]
    print_lines(*faults[:most_faults])
    summary.print_rest(len(faults) - most_faults)
    lines = []
    if unpaired := comparison.unpaired:
        more = f" and {len(unpaired) - 10} more" if unpaired[10:] else ""
        lines.append(f"not compared: {', '.join(unpaired[:10])}{more}")
    if comparison.first:
        lines.append(f"first to differ: {_in_words(comparison.first)}")
    worst = comparison.worst
    lines.append(f"worst: {_in_words(worst)}" if worst else "every compared tensor is equal")
    lines += [*comparison.reasons, *filter(None, [comparison.cause])]
    lines.append(f"{'passed' if comparison.passed else 'FAILED'} the test that {comparison.criterion}")
    print_lines(*lines)


def _mark(layer: Layer, comparison: Comparison) -> str:
    if comparison.passed or not (layer.differs or layer is comparison.worst):
        return ""
    return "<- worst" if layer is comparison.worst else "differs"
