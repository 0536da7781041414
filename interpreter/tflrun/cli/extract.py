"""Cut out a runnable model, by operators or between tensors, and save data to test it on."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from tflparse import TflError, edit, ir
from tflparse.files import atomic_write
from tflparse.names import TensorKey
from tflrun import load_model
from tflrun.cli import convert, inputs, options, paths
from tflrun.cli.output import print_lines
from tflrun.tools.cases import extract_case
from tflrun.tools.io.npz import write_npz

EXAMPLES = """
  tflrun extract model.tflite head.tflite --to pool
  tflrun extract model.tflite middle.tflite --from '#12' --to '#20'
  tflrun extract model.tflite part.tflite --operators 3-7 --input x.npy --test-data part.npz
  tflrun extract model.tflite decode.tflite --signature decode
"""


def _ranges(text: str) -> list[range]:
    ranges = []
    for item in text.split(","):
        found = re.fullmatch(r" *([0-9]{1,18}) *(?:- *([0-9]{1,18}) *)?", item)
        if not found or not (numbers := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise ArgumentTypeError(
                f"{text!r} is not an operator's index, a range as 3-7, or a list as 1,3-7"
            )
        ranges.append(numbers)
    return ranges


def add_arguments(parser: ArgumentParser) -> None:
    convert.add_files(parser)
    group = parser.add_argument_group("what to cut")
    group.add_argument(
        "--operators",
        type=_ranges,
        action="extend",
        metavar="3[-7]",
        help="exactly these, as inspect numbers them, with 7 included; commas separate several ranges",
    )
    for flag, side in (("--from", "inputs"), ("--to", "outputs")):
        help = f"one of the new {side}, by name, as '#12' or as '#1:12'; repeatable (default: the model's)"
        group.add_argument(flag, dest=side, type=str, action="append", metavar="TENSOR", help=help)
    group.add_argument("--subgraph", type=int, default=0, help="the subgraph to cut from (default: 0)")
    options.add_signature(group, "the same, by its signature")
    parser.add_argument(
        "--test-data",
        type=paths.written("the test data (--test-data)"),
        metavar="FILE.npz",
        help="run the whole model on --input or --random, and save the part's inputs and expected outputs",
    )
    inputs.add_inputs(parser)
    options.add_runtime(parser, has_signature=False)


def main(args: Namespace) -> int:
    if args.operators and (args.inputs or args.outputs):
        args.usage_error("give --operators, or --from and --to, not both")
    if (args.input or args.random) and not args.test_data:
        args.usage_error("--input and --random are for --test-data FILE.npz")
    if args.test_data is not None and not args.test_data.lower().endswith(".npz"):
        args.usage_error("the file for --test-data must end in .npz")
    model = convert.read(args)
    choice = {name: getattr(args, name) for name in ("inputs", "outputs", "subgraph", "signature")}
    choice["operators"] = args.operators and chain(*args.operators)
    if args.test_data:
        report = _write_case(model, choice, args)
    else:
        if args.inputs or args.operators:
            model = _with_inferred_shapes(model, args)
        part = edit.extract(model, **choice)
        report = convert.write(part, args) | {"ends": convert.ends_of(part)}
    convert.print_report(report, args)
    if args.test_data and not args.json:
        target = f", with --target {args.target}" * (args.target != "reference")
        print_lines(f"wrote {args.test_data!r}: give it to the part as --input and --expect{target}")
    return 0


def _write_case(model: ir.Model, choice: dict[str, Any], args: Namespace) -> dict[str, Any]:
    case = extract_case(model, partial(inputs.read_inputs, args=args), **choice, **options.load_options(args))
    with atomic_write(args.test_data) as file:  # which is dropped if the model cannot be written
        write_npz(file, case.inputs | case.outputs)
        file.flush()
        report = convert.write(case.model, args)
    data = {"path": args.test_data, "inputs": list(case.inputs), "outputs": list(case.outputs)}
    return report | {"ends": convert.ends_of(case.model), "test_data": data}


def _with_inferred_shapes(model: ir.Model, args: Namespace) -> ir.Model:
    """A new input needs a shape, which a model may have left to inference."""
    given, tables = options.load_options(args), []
    with suppress(TflError):  # one that we cannot run is still cut, where it declares the shape
        loaded = load_model(model, backend="numpy", custom_ops=given["custom_ops"], limits=given["limits"])
        for entry in (loaded, *loaded.signatures.values()):
            with suppress(TflError):
                tables.append(entry.infer_shapes())
    missing: dict[TensorKey, ir.Shape] = {
        (subgraph, index): shape
        for shapes in tables
        for (subgraph, index), shape in shapes.items()
        if shape is not None and not model.subgraphs[subgraph].tensors[index].shape
    }
    return edit.declare_shapes(model, missing)
