"""Run a TFLite or Circle model, and show, save or check its outputs."""

import argparse
import math

from tflrun.cli import inputs, options, paths, progress, summary
from tflrun.tools.io.folders import is_folder_of_files
from tflrun.tools.io.inputs.matching import FileArgument
from tflrun.tools.io.overwriting import MODEL, TENSORS

EXAMPLES = """
  tflrun model.tflite --input x.npy
  tflrun model.circle --input a=x.npy --input '#12=y.npy' --output out.npz
  tflrun classifier.tflite --input photo.jpg --top 5
  tflrun detector.tflite --input photo.jpg --draw boxes.png
  tflrun int8.tflite --input floats.csv --quantize --expect y.npy --atol 0.02
  tflrun detector.tflite --input photos/ --output results.csv
  tflrun keywords.tflite --input long.wav --stream --front-end features.tflite --top 1
  tflrun model.json --random --json
"""


def tolerance(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def score(text: str) -> float:
    if math.isnan(float(text)):
        raise ValueError(text)
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    inputs.add_inputs(parser, also=". A FOLDER runs every file in it")
    _add_stream(parser)
    group = parser.add_argument_group("outputs")
    group.add_argument(
        "--output",
        "-o",
        type=paths.written("the outputs (--output)", TENSORS),
        metavar="FILE",
        help="save them: .npz, or .npy if there is one; for a stream or a folder, also .csv or .json",
    )
    group.add_argument(
        "--top", type=options.positive, metavar="K", help="list the best classes or detections"
    )
    group.add_argument(
        "--labels",
        type=paths.read("the labels (--labels)"),
        metavar="FILE",
        help="class names, one a line (default: the model's own)",
    )
    group.add_argument(
        "--draw",
        type=paths.written("the drawing (--draw)"),
        metavar="FILE.png",
        help="save the input picture with its detections",
    )
    group.add_argument(
        "--threshold",
        type=score,
        metavar="X",
        help="the least score to show (default: the model's own, or 0.5 for detections without --top)",
    )
    summary.add_all(parser)
    progress.add_progress(parser)
    group = parser.add_argument_group(
        "checking",
        "A value passes if |got - want| <= atol + rtol * |want|. With neither given, integers\n"
        "must be equal and floats close (atol 1e-5, rtol 1e-4).",
    )
    group.add_argument(
        "--expect",
        type=paths.read("the expected values (--expect)"),
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="exit 1 unless the outputs match",
    )
    group.add_argument(
        "--atol", "--tolerance", type=tolerance, metavar="X", help="in steps, between integers"
    )
    group.add_argument("--rtol", type=tolerance, metavar="X")
    options.add_runtime(parser)
    options.add_carry(parser)


def _add_stream(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("streams")
    group.add_argument(
        "--stream",
        action="store_true",
        help="run a long recording or a stack of rows call by call, keeping state",
    )
    group.add_argument(
        "--hop",
        type=options.positive,
        metavar="N",
        help="samples or rows from one window's start to the next (default: a whole window)",
    )
    group.add_argument(
        "--rate",
        type=options.positive,
        metavar="HZ",
        help="samples or rows a second; a recording is resampled",
    )
    group.add_argument(
        "--front-end",
        type=paths.read("the front end (--front-end)", MODEL),
        metavar="MODEL",
        help="a model that turns each window into features, which fill the input as a sliding window",
    )


def main(args: argparse.Namespace) -> int:
    if not args.stream and (args.hop or args.rate or args.front_end):
        args.usage_error("--hop, --rate and --front-end need --stream")
    if args.stream or any(is_folder_of_files(FileArgument.parse(text).path) for text in args.input):
        from tflrun.cli.run_rows import run
    else:
        from tflrun.cli.run_once import run
    return run(args)
