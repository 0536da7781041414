"""Convert a model among .tflite, .circle, .json and C source, losing nothing."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

import tflparse
from tflparse import ir
from tflparse.c_array import c_source, identifier
from tflparse.files import write_text
from tflparse.formats.schema import MODEL_FORMATS
from tflrun.cli import options, paths
from tflrun.cli.output import print_json, print_lines
from tflrun.tools.io.overwriting import C_ARRAY, MODEL

EXAMPLES = """
  tflrun convert model.tflite model.circle
  tflrun convert model.circle model.json --format tflite
  tflrun convert model.tflite model.cc --name g_model
"""

_C_EXTENSIONS = (".c", ".cc", ".cpp", ".h")
_EXTENSIONS = (".tflite", ".circle", ".json", *_C_EXTENSIONS)


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser, format_help="what a JSON or C output holds, or else a JSON input")
    help = f"ends in one of {', '.join(_EXTENSIONS)}"
    parser.add_argument("target", nargs="?", type=_output_path, metavar="OUTPUT", help=help)
    parser.add_argument("-o", "--output", type=_output_path, help="the same, as a flag")
    parser.add_argument(
        "--name", type=str, help="the name of the C array (default: from the output's file name)"
    )


def main(args: Namespace) -> int:
    write(read(args), args)
    return 0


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
    if (args.output is None) == (args.target is None):
        args.usage_error("name one file to write, as OUTPUT or with --output")
    return Path(args.output or args.target)


def read(args: Namespace) -> ir.Model:
    """`--format` is about the input only when the output's extension has already settled the output."""
    format = args.format if _named_format(_destination(args)) else None
    return tflparse.parse(args.model, format=format, limits=options.limits_of(args))


def write(model: ir.Model, args: Namespace) -> None:
    """Write the output, and report on it."""
    path = _destination(args)
    format = _named_format(path) or args.format or model.format
    report = {"output": str(path), "format": format}
    if path.suffix.lower() in _C_EXTENSIONS:
        report["array"] = identifier(args.name or path.stem)
        write_text(path, c_source([(args.name or path.stem, tflparse.serialize(model, format=format))]))
    else:
        tflparse.save(model, path, format=format)
    size, operators = path.stat().st_size, sum(len(graph.operators) for graph in model.subgraphs)
    if args.json:
        print_json({**report, "bytes": size, "operators": operators})
    else:
        array = f" in the array {report['array']}" if "array" in report else ""
        print_lines(f"wrote {str(path)!r}: {format}{array}, {operators:,} operators, {size:,} bytes")
