"""Time a model's load, first and steady runs, and each operator. Inputs are random unless given."""

from argparse import ArgumentParser, Namespace
from functools import partial

from tflrun.cli import options
from tflrun.cli.inputs import add_inputs, read_inputs
from tflrun.cli.output import print_json, print_lines, print_table
from tflrun.tools.bench import Benchmark, benchmark

EXAMPLES = """
  tflrun bench model.tflite
  tflrun bench model.tflite --backend native --threads 2 --runs 200
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--runs", type=options.positive, metavar="N", help="steady runs (default: a second's worth)"
    )
    add_inputs(parser)
    options.add_runtime(parser)


def main(args: Namespace) -> int:
    inputs = partial(read_inputs, args=args) if args.input or args.random else None
    result = benchmark(
        args.model, inputs, runs=args.runs, signature=args.signature, **options.load_options(args)
    )
    if args.json:
        print_json(result)
    else:
        _print(result)
    return 0


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"


def _print(result: Benchmark) -> None:
    total = sum(row.seconds for row in result.operators) or 1.0
    rows = []
    for row in result.operators:
        place = f"{row.subgraph}:{row.index}" if row.subgraph else row.index
        share = f"{row.seconds / total:.1%}"
        rows.append([place, row.operator, list(row.shape), row.backend, _duration(row.seconds), share])
    print_table(["#", "operator", "output", "backend", "time", "share"], rows, right=("#", "time", "share"))
    print_lines(
        "Each operator is timed alone. A whole run fuses compiled ones, and takes less than their sum.", ""
    )
    spread = f"best {_duration(result.best)}, 10% to 90%: {_duration(result.p10)} to {_duration(result.p90)}"
    print_lines(f"load         {_duration(result.load)}")
    print_lines(f"first run    {_duration(result.first_run)}")
    print_lines(f"steady       {_duration(result.median)} (median of {result.runs:,}; {spread})")
    if result.peak_memory is not None:
        print_lines(f"peak memory  {result.peak_memory / 1e6:,.1f} MB, the whole process")
