"""Run a model and keep its intermediate tensors: list them, or save them."""

import argparse
from typing import Any

import numpy as np

from tflparse.files import read_file
from tflparse.names import TensorKey
from tflrun.cli import paths
from tflrun.cli.inputs import add_inputs, read_inputs
from tflrun.cli.options import add_model, add_runtime, load_entry
from tflrun.cli.output import print_json, print_lines, print_table, shortened
from tflrun.entry import EntryPoint
from tflrun.prepare import Array
from tflrun.tools.io.files import naming
from tflrun.tools.io.npy import read_npy, widened
from tflrun.tools.io.traces.saving import TRACE, check_destination, save_trace
from tflrun.tracing import Record, Trace

EXAMPLES = """
  tflrun trace model.tflite --input x.npy
  tflrun trace model.tflite --input x.npy --match '*/Relu*' --output trace.npz
  tflrun trace model.tflite --input x.npy --internals --no-constants --output golden.c
  tflrun trace model.tflite --input x.npy --override '#12=zeros.npy' --stop-at '#20' --output dump/
  tflrun trace model.tflite --random --check-finite
"""


def _override(text: str) -> tuple[str, str]:
    name, separator, path = text.rpartition("=")
    if not separator or not path:
        raise argparse.ArgumentTypeError(f"{text!r} is not TENSOR=FILE.npy")
    return name, paths.read("an override (--override)")(path)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    group = parser.add_argument_group("what to keep", "A TENSOR is a name, '#12', or '#1:12' in subgraph 1.")
    group.add_argument(
        "--output",
        "-o",
        type=paths.written("the trace (--output)", TRACE),
        metavar="PATH",
        help="a .npz file, C arrays (.c, .cc, .h), or a folder of raw files",
    )
    group.add_argument(
        "--match",
        "--pattern",
        type=str,
        action="append",
        metavar="PATTERN",
        help="only this tensor, or those whose name or operator matches, as '*/Relu*' or CONV_2D; repeatable",
    )
    group.add_argument("--no-constants", action="store_true", help="leave out the weights")
    group.add_argument(
        "--internals", action="store_true", help="add each integer layer's accumulator, multiplier and shift"
    )
    group = parser.add_argument_group("narrowing a fault")
    group.add_argument(
        "--stop-at", type=str, metavar="TENSOR", help="end the run once this tensor has a value"
    )
    group.add_argument(
        "--override",
        type=_override,
        action="append",
        default=[],
        metavar="TENSOR=FILE.npy",
        help="a value that operators read in place of the tensor's own; repeatable",
    )
    group.add_argument(
        "--check-finite", action="store_true", help="fail at the first operator that gives a NaN or inf"
    )
    add_inputs(parser)
    add_runtime(parser)


def main(args: argparse.Namespace) -> int:
    if args.output:
        check_destination(args.output)
    entry = load_entry(args)
    trace = entry.trace(
        read_inputs(entry, args),
        quantize=args.quantize,
        match=args.match and [_key(text) for text in args.match],
        constants=not args.no_constants,
        internals=args.internals,
        stop_at=None if args.stop_at is None else _key(args.stop_at),
        overrides={_key(name): _read_override(path, entry) for name, path in args.override},
        check_finite=args.check_finite,
    )
    if args.output:
        save_trace(trace, args.output)
    latest = {record.tensor: record for record in trace.records}
    rows = [_describe(record, trace) for record in latest.values()]
    if args.json:
        print_json({"tensors": rows, "output": args.output})
        return 0
    _print_rows([row for row in rows if args.match or row["origin"] != "constant"], trace)
    constants = sum(row["origin"] == "constant" for row in rows)
    written = f"; written to {args.output}" if args.output else ""
    print_lines(f"{len(rows)} tensors, {constants} of them constant{written}")
    return 0


def _key(text: str) -> TensorKey:
    """A bare number is an index, since shells take # for a comment."""
    return int(text) if text.isdecimal() and len(text) < 12 else text


def _read_override(path: str, entry: EntryPoint) -> Array:
    with naming(path):
        return read_npy(read_file(path), entry.limits)


def _describe(record: Record, trace: Trace) -> dict[str, Any]:
    value, internals = record.value, trace.internals(record.tensor)
    numbers = widened(value) if value.size and value.dtype.kind not in "Oc" else None
    return {
        "subgraph": record.tensor[0],
        "index": record.tensor[1],
        "name": record.name,
        "origin": record.origin,
        "operator": record.operator,
        "operator_index": record.operator_index,
        "dtype": "string" if record.is_data and value.dtype == object else value.dtype.name,
        "shape": value.shape,
        "min": None if numbers is None else numbers.min(),
        "max": None if numbers is None else numbers.max(),
        "count": len(trace.history(record.tensor)),
        "internals": {name: {"min": x.min(), "max": x.max()} for name, x in internals.items() if x.size},
    }


def _range(span: dict[str, Any] | None) -> str:
    if span is None or span["min"] is None:
        return ""
    ends = span["min"], span["max"]
    low, high = (f"{end:.5g}" if isinstance(end, np.floating) else str(end) for end in ends)
    return low if low == high else f"{low} to {high}"


def _print_rows(rows: list[dict[str, Any]], trace: Trace) -> None:
    internals = list(dict.fromkeys(name for row in rows for name in row["internals"]))
    print_table(
        ["tensor", "from", "name", "type", "shape", "range", *internals],
        (
            [
                trace.names.label((row["subgraph"], row["index"])),
                f"{row['operator_index']} {row['operator']}" if row["operator"] else row["origin"],
                shortened(row["name"]),
                row["dtype"],
                str(list(row["shape"])),
                _range(row) + (f" (last of {row['count']})" if row["count"] > 1 else ""),
                *(_range(row["internals"].get(name)) for name in internals),
            ]
            for row in rows
        ),
    )
