"""Whether to show a progress bar."""

import argparse
import sys
from importlib.util import find_spec

from tflrun.cli import inputs


def add_progress(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="show a bar (default: on a terminal)"
    )


def shows_progress(args: argparse.Namespace) -> bool:
    if args.progress is not None or not sys.stderr.isatty():
        return bool(args.progress)
    if not (is_installed := bool(find_spec("tqdm"))):
        inputs.note("the progress bar needs tqdm, which comes with the `eval` extra")
    return is_installed
