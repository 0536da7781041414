"""The arguments that say which model to load, and how."""

import argparse
from collections.abc import Callable
from typing import Any

from tflparse import Limits
from tflrun import load_model
from tflrun.cli import paths
from tflrun.engine.backend import BACKENDS
from tflrun.entry import EntryPoint
from tflrun.targets import TARGETS
from tflrun.tools.io.overwriting import MODEL


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _limit(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if name not in Limits._fields:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(Limits._fields)}")
    return name, positive(value)


def add_model(parser: argparse.ArgumentParser, format_help: str = "which of the two a JSON model is") -> None:
    """For commands that read a model."""
    parser.add_argument(
        "model",
        type=paths.read("the model", MODEL),
        metavar="MODEL",
        help="a .tflite, .circle or .json file, a C array, an nnpackage, or a .litertlm or .task bundle. "
        "PATH:MEMBER chooses one of several models",
    )
    parser.add_argument("--format", choices=("tflite", "circle"), help=format_help)
    parser.add_argument(
        "--limit", type=_limit, action="append", default=[], metavar="NAME=N", help="change a resource limit"
    )


def add_signature(parser: "argparse._ActionsContainer", help: str) -> None:
    parser.add_argument("--signature", type=str, metavar="KEY", help=help)


def add_runtime(
    parser: argparse.ArgumentParser, target: str = "reference", has_signature: bool = True
) -> None:
    """For commands that run one."""
    group = parser.add_argument_group("how to run")
    group.add_argument(
        "--backend",
        choices=BACKENDS,
        default="auto",
        help="native compiles, with the `fast` extra; so does auto (the default), for the usual shapes",
    )
    group.add_argument("--threads", type=positive, default=1, metavar="N", help="for large compiled layers")
    group.add_argument(
        "--target",
        choices=TARGETS,
        default=target,
        help="whose integer arithmetic to match (default: %(default)s). An unconfigured LiteRT is xnnpack",
    )
    if has_signature:
        add_signature(group, "an entry point other than subgraph 0")
    group.add_argument(
        "--plugin",
        type=paths.read("a plug-in (--plugin)"),
        action="append",
        default=[],
        metavar="FILE.py",
        help="Python that defines custom operators",
    )


def _pair(text: str) -> tuple[str, str]:
    source, _, result = text.partition("=")
    if not (source and result):
        raise argparse.ArgumentTypeError(f"{text!r} is not IN=OUT; a bare --carry goes after MODEL")
    return source, result


def add_carry(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--carry",
        type=_pair,
        nargs="?",
        action="append",
        metavar="IN=OUT",
        help="keep what is fed back, such as caches, inside the model, starting from zero: "
        "outputs that are named like inputs, or this pair; repeatable",
    )


def _carried(args: argparse.Namespace) -> bool | dict[str, str]:
    if not any(given := args.carry):
        return True
    if None in given:
        args.usage_error("give --carry either bare or with pairs, not both")
    if len(dict(given)) < len(set(given)):
        args.usage_error("--carry gives an input two outputs")
    return dict(given)


def limits_of(args: argparse.Namespace) -> Limits:
    return Limits(**dict(args.limit))


def load_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `load_model`."""
    custom_ops: dict[str, Callable[..., Any]] = {}
    for path in args.plugin:
        from tflrun.tools.io.plugins import load_plugin

        custom_ops |= load_plugin(path)
    options = {name: getattr(args, name) for name in ("backend", "threads", "target", "format")}
    if getattr(args, "carry", None):
        options["carry"] = _carried(args)
    return options | {"custom_ops": custom_ops, "limits": limits_of(args)}


def load_entry(args: argparse.Namespace) -> EntryPoint:
    return load_model(args.model, **load_options(args)).entry(args.signature)
