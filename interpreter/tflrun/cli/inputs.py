"""The arguments that say what to feed a model."""

import argparse
import sys

from tflrun.cli import paths
from tflrun.cli.output import print_lines
from tflrun.entry import EntryPoint
from tflrun.prepare import Array
from tflrun.tools.io.inputs.feeding import other_values, reading_notes, values_of
from tflrun.tools.io.inputs.matching import FileArgument, Match, match_files
from tflrun.tools.io.inputs.preparation import LAYOUTS, RESIZES, Preparation
from tflrun.tools.io.ports import Ports


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def add_inputs(parser: argparse.ArgumentParser, also: str = "") -> None:
    group = parser.add_argument_group("inputs")
    group.add_argument(
        "--input",
        "-i",
        type=paths.INPUT,
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help=".npy, .npz, picture, .wav, .csv or raw .bin; one for each input, in order, by name or '#12'; "
        f"or a saved trace{also}",
    )
    group.add_argument("--random", action="store_true", help="fill the other inputs with random values")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="for --random (default: 0)")
    group.add_argument("--quantize", action="store_true", help="take and give floats for a quantised model")
    add_pictures(parser)


def add_pictures(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "pictures",
        "Values from 0 to 255 become (value - mean) / std, by default as the model's metadata says.",
    )
    for flag in ("--mean", "--std"):
        group.add_argument(flag, type=numbers, metavar="X[,X,X]", help="one number, or one for each channel")
    group.add_argument(
        "--resize",
        choices=RESIZES,
        default="stretch",
        metavar="HOW",
        help="stretch (the default), or crop or pad to keep proportions: antialiased, as Pillow resizes; "
        "stretch-plain, crop-plain or pad-plain: plain bilinear, as OpenCV and TensorFlow resize and the "
        "Task library shrinks",
    )
    group.add_argument("--layout", choices=LAYOUTS, type=str.lower, help="default: by the input's shape")
    group.add_argument("--bgr", action="store_true", help="blue first, as OpenCV has it")


def preparation(args: argparse.Namespace) -> Preparation:
    return Preparation(*(getattr(args, name) for name in Preparation._fields))


def note(text: str) -> None:
    print_lines(f"tflrun: {text}", file=sys.stderr)


def read_inputs(entry_point: EntryPoint, args: argparse.Namespace) -> dict[int, Array]:
    """The mapping for `invoke`: an array of the input's own type for each tensor index."""
    return read_files(entry_point, args)[0]


def read_files(entry_point: EntryPoint, args: argparse.Namespace) -> tuple[dict[int, Array], list[Match]]:
    """That mapping, and where its values came from."""
    ports, how = Ports(entry_point, "input"), preparation(args)
    files = match_files(map(FileArgument.parse, args.input), ports, how)
    arrays = values_of(files, how)
    for text in reading_notes(files, how):
        note(text)
    return arrays | other_values(entry_point, ports, arrays, args.seed if args.random else None), files
