"""List every problem of a model, or say whether it will run on NNAPI, TFLite Micro, LiteRT or a GPU."""

import argparse

from tflrun.cli import arena_report, gpu_report, options, summary
from tflrun.cli.output import print_json, print_lines, print_message, print_table
from tflrun.tools.checking.arena.layout import POINTER
from tflrun.tools.checking.check import RUNTIMES, CheckReport, check_model
from tflrun.tools.survey.survey import read_model

EXAMPLES = """
  tflrun check model.tflite
  tflrun check model.tflite --for micro
  tflrun check model.tflite --for nnapi --json
"""
_CAVEATS = {
    "xnnpack": " only with its default delegate, XNNPACK",
    "no_xnnpack": " only without its default delegate, XNNPACK",
    "results": ", but may give wrong results",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--for", dest="runtime", choices=RUNTIMES, help="the runtime that must take the model"
    )
    parser.add_argument(
        "--pointer-bytes", type=int, choices=POINTER, help="for the arena of --for micro (default: 4)"
    )
    options.add_signature(parser, "only this entry point, and what it calls")
    summary.add_all(parser)


def main(args: argparse.Namespace) -> int:
    if args.pointer_bytes and args.runtime != "micro":
        args.usage_error("--pointer-bytes needs --for micro")
    limits = options.limits_of(args)
    model = read_model(args.model, args.format, limits)
    report = check_model(
        model, args.runtime, limits=limits, signature=args.signature, pointer_bytes=args.pointer_bytes or 4
    )
    listed = len(report.problems) + len(report.operators) * (report.runtime == "nnapi")
    if args.json:
        print_json(report)
        return int(not report.ok)
    gpu_report.print_pieces(report, args.all)
    arena_report.print_arena(report, args.all)
    if summary.is_due(args, listed, model):
        (_print_levels if report.runtime == "nnapi" else _print_needs)(report)
        summary.print_problems(report.problems)
        summary.print_ending(args, model)
    else:
        _print_needs(report)
        for problem in report.problems:
            print_message(problem)
    print_lines(_conclusion(report))
    return int(not report.ok)


def _print_levels(report: CheckReport) -> None:
    kinds = summary.gathered(report.operators, lambda each: (each.name, each.level, each.reason))
    kinds.sort(key=lambda kind: (kind[0].supported, -(kind[0].level or 0)))
    rows = [[kind[0].name, f"{len(kind):,}", kind[0].level or "refused", kind[0].reason] for kind in kinds]
    summary.print_section("by operator type", ["operator", "count", "level", "because of"], rows, ["count"])


def _print_needs(report: CheckReport) -> None:
    if report.runtime == "nnapi":
        rows = [
            [summary.place(each.subgraph, each.index), each.name, each.level or "refused", each.reason]
            for each in report.operators
        ]
        print_table(["", "operator", "level", "because of"], rows, right=[""])
    elif report.resolver is not None:
        print_lines(*report.resolver, *(report.setup or ()))
    elif report.versions is not None:
        print_table(["operator", "version"], report.versions.items())
    if report.runtime not in (None, "gpu"):
        print_lines("")


def _conclusion(report: CheckReport) -> str:
    errors = sum(problem.severity == "error" for problem in report.problems)
    counts = [(errors, "error"), (len(report.problems) - errors, "warning")]
    counted = [f"{count} {word}{'s' * (count > 1)}" for count, word in counts if count]
    tally = ", ".join(counted) or "no problems"
    if report.runtime is None:
        return tally
    if report.runtime == "gpu":
        return f"{gpu_report.conclusion(report)}: {tally}"
    title = {"nnapi": "NNAPI", "micro": "TFLite Micro", "litert": "LiteRT"}[report.runtime]
    condition = f" from feature level {report.level}" if report.level else ""
    kinds = {problem.kind for problem in report.problems}
    condition += "".join(caveat for kind, caveat in _CAVEATS.items() if kind in kinds)
    return f"runs on {title}{condition}: {tally}" if report.ok else f"will not run on {title}: {tally}"
