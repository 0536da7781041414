"""List what changed between two models, without running them. Exits 1 if they differ."""

import argparse
import sys

from tflrun.cli import options, paths, summary
from tflrun.cli.output import print_json, print_lines
from tflrun.tools.diffing.changes import Change
from tflrun.tools.diffing.diff import diff_models
from tflrun.tools.io.overwriting import MODEL

EXAMPLES = """
  tflrun diff before.tflite after.tflite
  tflrun diff model.tflite model.circle --json
  tflrun diff old.task:detector.tflite new.task:detector.tflite --all
"""
_MARKS = {"added": "+", "removed": "-", "changed": "~"}
_FEW_NAMES = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "other", type=paths.read("the second model", MODEL), metavar="OTHER", help="what it became"
    )
    parser.add_argument("--all", action="store_true", help="list every change and every new name")


def main(args: argparse.Namespace) -> int:
    found = diff_models(args.model, args.other, format=args.format, limits=options.limits_of(args))
    if args.json:
        print_json(found)
        return int(not found.same)
    print_lines(*(f"tflrun: note: {note}" for note in found.notes), file=sys.stderr)
    renames = [change for change in found.changes if change.kind == "name"]
    if args.all or len(renames) <= _FEW_NAMES:
        listed, renames = found.changes, []
    else:
        listed = [change for change in found.changes if change.kind != "name"]
    if args.all or len(listed) <= summary.SHORT_LIST:
        print_lines(*map(_line, listed))
    else:
        _print_summary(listed)
    if renames:
        print_lines(f"~ {len(renames):,} names, which --all lists; the first is {renames[0].text}")
    if found.same:
        print_lines("no differences")
    return int(not found.same)


def _line(change: Change) -> str:
    return f"{_MARKS[change.action]} {change.text}"


def _print_summary(changes: list[Change]) -> None:
    """The first of each kind, and the weights that moved most."""
    kinds = summary.gathered(changes, lambda change: (change.kind, change.action))
    rows = [[kind[0].kind, kind[0].action, f"{len(kind):,}"] for kind in kinds]
    summary.print_section(f"{len(changes):,} changes", ["kind", "", "count"], rows, ["count"])
    shown = min(summary.TOP, summary.SHORT_LIST // len(kinds))
    for kind in kinds:
        print_lines(*map(_line, sorted(kind, key=_rank)[:shown]))
        summary.print_rest(len(kind) - shown)
    print_lines("This is a summary: --all lists everything.")


def _rank(change: Change) -> tuple[bool, float]:
    largest = change.details.get("largest") or 0 if change.kind == "weights" else 0
    return largest == largest, -largest  # a NaN first
