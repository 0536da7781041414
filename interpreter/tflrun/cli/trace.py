"""Run a model and keep its intermediate tensors: list them, or save them."""

import argparse
import math
from typing import Any

import numpy as np

from tflparse.files import read_file
from tflparse.names import TensorKey, shortened
from tflrun.cli import paths, summary
from tflrun.cli.inputs import add_inputs, read_inputs
from tflrun.cli.options import add_carry, add_model, add_runtime, load_entry
from tflrun.cli.output import print_json, print_lines, print_table
from tflrun.entry import EntryPoint
from tflrun.grouping import grouped
from tflrun.prepare import Array
from tflrun.tools.differences import real_values
from tflrun.tools.io.files import naming
from tflrun.tools.io.npy import read_npy, widened
from tflrun.tools.io.ports import Ports
from tflrun.tools.io.traces.saving import TRACE, check_destination, save_trace
from tflrun.tracing import Record, Trace

EXAMPLES = """
  tflrun trace model.tflite --input x.npy
  tflrun trace model.tflite --input x.npy --match '*/Relu*' --output trace.npz
  tflrun trace model.tflite --input x.npy --internals --no-constants --output golden.c --name kws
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
        "--name", type=str, help="starts the name of each C array, so that several files can be linked"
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
    summary.add_all(parser)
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
    add_carry(parser)


def main(args: argparse.Namespace) -> int:
    if args.output:
        check_destination(args.output, args.name)
    elif args.name is not None:
        args.usage_error("--name is for the C arrays that --output writes")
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
        save_trace(trace, args.output, name=args.name)
    latest = {record.tensor: record for record in trace.records}
    rows = [_describe(record, trace) for record in latest.values()]
    if args.json:
        print_json({"tensors": rows, "output": args.output})
        return 0
    listed = [row for row in rows if args.match or row["origin"] != "constant"]
    if not args.match and summary.is_due(args, len(listed), entry.ir):
        _print_summary(
            [row | _extent(latest[row["subgraph"], row["index"]], row) for row in listed], trace, entry
        )
        summary.print_ending(args, entry.ir)
    else:
        print_table(*_table(listed, trace))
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


def _table(rows: list[dict[str, Any]], trace: Trace) -> tuple[list[str], list[list[str]]]:
    internals = list(dict.fromkeys(name for row in rows for name in row["internals"]))
    return ["tensor", "from", "name", "type", "shape", "range", *internals], [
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
    ]


def _extent(record: Record, row: dict[str, Any]) -> dict[str, Any]:
    """`largest` is a magnitude in real values. Plain integers tend to be indices, and have none."""
    largest = -1.0
    if row["min"] is not None and (record.quantization or record.value.dtype.kind not in "iub"):
        is_per_channel = record.quantization and record.quantization.scale.size > 1
        ends = record.value if is_per_channel else np.array([row["min"], row["max"]])
        largest = float(abs(real_values(ends, record.quantization)).max())
    return {"largest": largest, "bytes": record.value.nbytes}


def _urgency(row: dict[str, Any]) -> tuple[bool, float]:
    return (True, 0.0) if math.isnan(row["largest"]) else (False, row["largest"])


def _largest(row: dict[str, Any]) -> str:
    return "" if row["largest"] < 0 else f"{row['largest']:.5g}"


def _print_summary(rows: list[dict[str, Any]], trace: Trace, entry: EntryPoint) -> None:
    computed: list[dict[str, Any]] = [
        row | {"operator": shortened(summary.operator_type(entry.ir, row["subgraph"], row["operator_index"]))}
        for row in rows
        if row["operator"]
    ]
    computed.sort(key=_urgency, reverse=True)  # equals stay in the order that they ran
    types = [
        [
            each[0]["operator"],
            f"{len(each):,}",
            f"{sum(row['bytes'] for row in each):,}",
            _largest(each[0]),
            sum(not math.isfinite(row["largest"]) for row in each) or "",
        ]
        for each in summary.gathered(computed, lambda row: row["operator"])
    ]
    header = ["operator", "tensors", "bytes", "largest", "not finite"]
    summary.print_section("by operator type", header, types, header[1:])

    # Operators that only move data repeat a value, and the first to have it is its source.
    top = [each[0] for each in summary.gathered(computed, _urgency)[: summary.TOP]]
    header, cells = _table(top, trace)
    cells = [[_largest(row), *line] for row, line in zip(top, cells, strict=True)]
    summary.print_section(
        "the largest values, where each first arises", ["largest", *header], cells, ["largest"]
    )

    own = {row["index"]: row for row in rows if row["subgraph"] == entry.signature.subgraph}
    for side in "input", "output":
        ends = []
        ports = [port for port in Ports(entry, side).all if port.index in own]
        for name, members in grouped(ports, lambda port: port.name, lambda port: port.type_text):
            alike = [own[port.index] for port in members]
            bounds = [row[end] for row in alike for end in ("min", "max") if row[end] is not None]
            span = _range({"min": np.min(bounds), "max": np.max(bounds)} if bounds else None)
            ends.append([len(alike), shortened(name), alike[0]["dtype"], list(alike[0]["shape"]), span])
        summary.print_section(f"{side}s", ["count", "name", "type", "shape", "range"], ends, ["count"])
