"""List every problem of a model, or say whether it will run on NNAPI, TFLite Micro or LiteRT."""

import argparse

from tflrun.cli import options
from tflrun.cli.output import print_json, print_lines, print_message, print_table
from tflrun.tools.checking.check import RUNTIMES, CheckReport, check_model

EXAMPLES = """
  tflrun check model.tflite
  tflrun check model.tflite --for micro
  tflrun check model.tflite --for nnapi --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--for", dest="runtime", choices=RUNTIMES, help="the runtime that must take the model"
    )


def main(args: argparse.Namespace) -> int:
    report = check_model(args.model, args.runtime, format=args.format, limits=options.limits_of(args))
    if args.json:
        print_json(report)
    else:
        _print_needs(report)
        for problem in report.problems:
            print_message(problem)
        print_lines(_conclusion(report))
    return int(not report.ok)


def _print_needs(report: CheckReport) -> None:
    if report.runtime == "nnapi":
        rows = []
        for each in report.operators:
            place = f"{each.subgraph}:{each.index}" if each.subgraph else each.index
            rows.append([place, each.name, each.level or "refused", each.reason])
        print_table(["", "operator", "level", "because of"], rows, right=[""])
    elif report.resolver is not None:
        print_lines(*report.resolver)
    elif report.versions is not None:
        print_table(["operator", "version"], report.versions.items())
    if report.runtime:
        print_lines("")


def _conclusion(report: CheckReport) -> str:
    errors = sum(problem.severity == "error" for problem in report.problems)
    counts = [(errors, "error"), (len(report.problems) - errors, "warning")]
    counted = [f"{count} {word}{'s' * (count > 1)}" for count, word in counts if count]
    tally = ", ".join(counted) or "no problems"
    if report.runtime is None:
        return tally
    title = {"nnapi": "NNAPI", "micro": "TFLite Micro", "litert": "LiteRT"}[report.runtime]
    level = f" from feature level {report.level}" if report.level else ""
    return f"runs on {title}{level}: {tally}" if report.ok else f"will not run on {title}: {tally}"
