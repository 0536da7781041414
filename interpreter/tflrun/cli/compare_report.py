"""Prints a comparison: its layers or their summary, and the verdict."""

import argparse
import math
from collections.abc import Iterable

from tflparse.listing import listed
from tflparse.names import shortened
from tflrun import Model
from tflrun.cli import summary
from tflrun.cli.output import print_lines, print_table
from tflrun.entry import EntryPoint
from tflrun.grouping import grouped
from tflrun.tools.comparison.formats import is_coarser
from tflrun.tools.comparison.page import COLUMNS, figures, measures
from tflrun.tools.comparison.result import Comparison, Layer
from tflrun.tools.comparison.verdict import innocence

_HEADER = "tensor", "operator", "name", *COLUMNS, ""


def print_comparison(comparison: Comparison, args: argparse.Namespace, model: Model, other: Model) -> None:
    if summary.is_due(args, len(comparison.layers), model.ir, other.ir) and comparison.layers:
        subject = model if is_coarser(model, other) else other
        _print_summary(comparison, subject.entry(args.signature))
        summary.print_ending(args, subject.ir)
        _print_verdict(comparison, summary.TOP)
        return
    if args.outputs_only:
        rows = [
            [shortened(x.name), *(measures(x.difference) if x.difference else "----"), "differs" * x.differs]
            for x in comparison.outputs
            if comparison.outcome != "undecided" or (x.difference and x.difference.max_error)
        ]
        if rows:
            print_table(["output", *COLUMNS[:4], ""], rows, right=COLUMNS)
    else:
        width = 64 if summary.is_large(model.ir, other.ir) else 28
        print_table(_HEADER, [_cells(layer, comparison, width) for layer in comparison.layers], right=COLUMNS)
    print_lines("")
    _print_verdict(comparison, len(comparison.layers) + len(comparison.outputs))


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


def _print_verdict(comparison: Comparison, most: int) -> None:
    faults = [f"scale fault: {layer.label}: {layer.fault}" for layer in comparison.layers if layer.fault]
    print_lines(*faults[:most])
    summary.print_rest(len(faults) - most)
    lines = []
    if comparison.unpaired:
        lines.append(f"not compared: {listed(comparison.unpaired)}")
    if comparison.first:
        lines.append(f"first to differ: {_in_words(comparison.first)}")
    if comparison.worst:
        lines += [f"worst: {_in_words(comparison.worst)}", *(f"  {x}" for x in [comparison.blame] if x)]
    elif comparison.passed and not any(x.difference and x.difference.max_error for x in comparison.outputs):
        lines.append("every compared tensor is equal")
    most = max(most, summary.TOP)
    print_lines(*lines, *comparison.reasons[:most])
    summary.print_rest(len(comparison.reasons) - most)
    print_lines(*filter(None, [comparison.cause]))
    print_lines(last_line(comparison.outcome, comparison.criterion))


def last_line(outcome: str, criterion: str) -> str:
    if outcome == "undecided":
        return "UNDECIDED: there is no verdict"
    return f"{'passed' if outcome == 'passed' else 'FAILED'} the test that {criterion}"


def _mark(layer: Layer, comparison: Comparison) -> str:
    if comparison.passed or not (layer.differs or layer is comparison.worst):
        return ""
    return "<- worst" if layer is comparison.worst else "differs"
