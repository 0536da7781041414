"""Convert a model among .tflite, .circle, .json and C source, losing nothing."""

import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from operator import itemgetter
from pathlib import Path
from typing import Any

import tflparse
from tflparse import edit, ir
from tflparse.c_array import c_source, identifier
from tflparse.files import write_text
from tflparse.formats.schema import MODEL_FORMATS
from tflparse.listing import listed
from tflparse.names import shortened
from tflrun.cli import options, paths
from tflrun.cli.output import print_json, print_lines
from tflrun.grouping import grouped
from tflrun.prepare.operand import Quantization
from tflrun.tools.io.overwriting import C_ARRAY, MODEL

EXAMPLES = """
  tflrun convert model.tflite model.circle
  tflrun convert model.circle model.json --format tflite
  tflrun convert model.tflite model.cc --name g_model --no-packed-files
  tflrun convert model.tflite integers.tflite --strip-float-io
"""

_C_EXTENSIONS = (".c", ".cc", ".cpp", ".h")
_EXTENSIONS = (".tflite", ".circle", ".json", *_C_EXTENSIONS)


def add_arguments(parser: ArgumentParser) -> None:
    add_files(parser)
    parser.add_argument(
        "--strip-float-io",
        action="store_true",
        help="remove the QUANTIZE of float inputs and the DEQUANTIZE to float outputs, and list the new ends",
    )


def add_files(parser: ArgumentParser) -> None:
    options.add_model(parser, format_help="what a JSON or C output holds, or else a JSON input")
    help = f"ends in one of {', '.join(_EXTENSIONS)}"
    parser.add_argument("destination", nargs="?", type=_output_path, metavar="OUTPUT", help=help)
    parser.add_argument("-o", "--output", type=_output_path, help="the same, as a flag")
    parser.add_argument(
        "--name", type=str, help="the name of the C array (default: from the output's file name)"
    )
    parser.add_argument(
        "--no-packed-files", action="store_true", help="leave out the labels and other files packed into it"
    )


def main(args: Namespace) -> int:
    model, ends = read(args), {}
    if args.strip_float_io:
        stripped = edit.strip_float_io(model)
        ends["ends"] = _changed_ends(stripped, model)
        model = stripped
    print_report(write(model, args) | ends, args)
    return 0


def _changed_ends(stripped: ir.Model, model: ir.Model) -> list[dict[str, Any]]:
    pairs = zip(ends_of(stripped), ends_of(model), strict=True)
    ends = [new | {"stripped": new["type"] != old["type"]} for new, old in pairs]
    if not any(end["stripped"] for end in ends):
        warnings.warn(
            "there is nothing to strip: no end is only a conversion from or to floats", stacklevel=1
        )
    elif floats := [repr(shortened(end["name"])) for end in ends if "float" in end["type"]]:
        warnings.warn(
            f"floats remain at {listed(floats)}, where the model does more than convert them at one scale",
            stacklevel=1,
        )
    return ends


def _output_path(text: str) -> str:
    if Path(text).suffix.lower() not in _EXTENSIONS:
        raise ArgumentTypeError(f"{text!r} must end in one of {', '.join(_EXTENSIONS)}")
    if Path(text).suffix.lower() in _C_EXTENSIONS:
        return paths.written("the C array", C_ARRAY)(text)
    return paths.written("the new model", MODEL)(text)


def _named_format(path: Path) -> str | None:
    extension = path.suffix.lower().removeprefix(".")
    return extension if extension in MODEL_FORMATS else None


def _destination(args: Namespace) -> Path:
    if (args.output is None) == (args.destination is None):
        args.usage_error("name one file to write, as OUTPUT or with --output")
    return Path(args.output or args.destination)


def read(args: Namespace) -> ir.Model:
    """`--format` is about the input only when the output's extension has already settled the output."""
    format = args.format if _named_format(_destination(args)) else None
    return tflparse.parse(args.model, format=format, limits=options.limits_of(args))


def write(model: ir.Model, args: Namespace) -> dict[str, Any]:
    """Write the output, and give the report on it."""
    if args.no_packed_files:
        model = edit.drop_packed_files(model)
    path = _destination(args)
    format = _named_format(path) or args.format or model.format
    report: dict[str, Any] = {"output": str(path), "format": format}
    if path.suffix.lower() in _C_EXTENSIONS:
        name, data = args.name or path.stem, tflparse.serialize(model, format=format)
        write_text(path, c_source([(name, data)]))
        report |= {"array": identifier(name), "bytes": len(data), "packed_bytes": len(model.packed_files)}
    else:
        tflparse.save(model, path, format=format)
        report["bytes"] = path.stat().st_size
    return report | {"operators": sum(len(graph.operators) for graph in model.subgraphs)}


def ends_of(model: ir.Model) -> list[dict[str, Any]]:
    """The inputs and outputs of each signature, and of subgraph 0 if it has none."""
    signatures = [each for each in model.signatures if 0 <= each.subgraph < len(model.subgraphs)]
    if model.subgraphs and all(each.subgraph for each in signatures):
        signatures.insert(0, ir.Signature())
    ends = []
    for signature in signatures:
        graph = model.subgraphs[signature.subgraph]
        for side in "input", "output":
            aliases = {index: name for name, index in reversed(getattr(signature, f"{side}s").items())}
            for index in getattr(graph, f"{side}s"):
                tensor = graph.tensors[index]
                ends.append(
                    {
                        "signature": signature.key or None,
                        "side": side,
                        "index": index,
                        "name": aliases.get(index, tensor.name),
                        "type": tensor.type.lower(),
                        "shape": tensor.shape,
                        "quantization": Quantization.of(tensor),
                    }
                )
    return ends


def print_report(report: dict[str, Any], args: Namespace) -> None:
    if args.json:
        print_json(report)
        return
    array = f" in the array {report['array']}" if "array" in report else ""
    size = f"{report['bytes']:,} bytes"
    if report.get("packed_bytes"):
        size += f", {report['packed_bytes']:,} of them packed files (see --no-packed-files)"
    print_lines(
        f"wrote {report['output']!r}: {report['format']}{array}, {report['operators']:,} operators, {size}"
    )
    ends = report.get("ends", [])
    has_several = len({end["signature"] for end in ends}) > 1
    for name, (end, *_) in grouped(ends, itemgetter("name"), lambda x: (x["signature"], x["side"], _form(x))):
        signature = f"{end['signature'] or 'subgraph 0'}: " * has_several
        print_lines(f"  {signature}{end['side']} {shortened(name)!r}: {_form(end)}")


def _form(end: dict[str, Any]) -> str:
    """A scale has all its digits, since firmware is to be given it."""
    text = f"{end['type']} {list(end['shape'])}"
    if (stated := end["quantization"]) is None:
        return text
    if stated.scale.size > 1:
        return f"{text}, {stated.scale.size:,} scales"
    return f"{text}, scale {stated.scale[0]!s}, zero point {stated.zero_point[0]}"
