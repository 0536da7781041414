"""The command line. A command is a module with `EXAMPLES`, `add_arguments(parser)` and `main(args)`."""

import argparse
import atexit
import errno
import gc
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from tflparse import TflError
from tflparse.names import printable
from tflrun.cli.output import print_message
from tflrun.cli.paths import uses_in
from tflrun.tools.io.overwriting import refuse_losses

COMMANDS = {
    "run": "run a model; the default command",
    "inspect": "show a model's inputs, operators, sizes and metadata",
    "check": "list a model's problems, or whether it runs on LiteRT, a GPU, TFLite Micro or NNAPI",
    "convert": "convert among .tflite, .circle, .json and a C array",
    "extract": "cut out some operators or the model between tensors, with data to test it on",
    "trace": "run a model and keep its intermediate tensors",
    "compare": "find the layer where two models, two targets or a device disagree",
    "diff": "list what changed between two models",
    "eval": "measure accuracy on a data set",
    "bench": "time a model, operator by operator",
    "generate": "stream a language model's answer to a prompt",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # it may quote a file's name


def _parse(arguments: list[str]) -> argparse.Namespace:
    is_named = bool(arguments) and arguments[0] in COMMANDS
    name = arguments[0] if is_named else "run"
    command = importlib.import_module(f"tflrun.cli.{name}")
    epilog = f"examples:\n{command.EXAMPLES.strip(chr(10))}"
    if not is_named:
        _refuse_unknown_command(arguments)
        listed = "".join(f"\n  {other:10}{summary}" for other, summary in COMMANDS.items())
        epilog += f"\n\ncommands (see tflrun COMMAND --help):{listed}"
    parser = _Parser(
        prog=f"tflrun {name}" if is_named else "tflrun",
        description=command.__doc__,
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # or each new flag could break a script
    )
    if "--version" in arguments:  # finding it is slow
        from importlib.metadata import version

        parser.add_argument("--version", action="version", version=f"tflrun {version('tflrun')}")
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(main=command.main, usage_error=parser.error)
    return parser.parse_intermixed_args(arguments[is_named:])


def _refuse_unknown_command(arguments: list[str]) -> None:
    """A bare word that is no file was meant as a command."""
    if not arguments or (arguments[0].isalpha() and not os.path.exists(arguments[0])):
        problem = f"{arguments[0]!r} is neither a model's file nor" if arguments else "give a model's file or"
        _say("error", f"{problem} a command: {', '.join(COMMANDS)}. See tflrun --help")
        raise SystemExit(2)


def _say(kind: str, message: object) -> None:
    print_message(f"tflrun: {kind}: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 for success, 1 for a bad model, bad input or failed check, 2 for bad usage."""
    if arguments is None:  # the process is ours, and its last search for garbage would only delay the exit
        atexit.register(gc.freeze)
    _print_any_text()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            args = _parse(list(sys.argv[1:] if arguments is None else arguments))
            refuse_losses(list(uses_in(list(vars(args).values()))))
            status = args.main(args)
            sys.stdout.flush()
            return status
    except TflError as error:
        _say("error", error)
    except MemoryError:
        _say("error", "the process ran out of memory")
    except KeyboardInterrupt:
        _say("error", "interrupted")
        return 128 + signal.SIGINT
    except OSError as error:
        if not _is_closed_pipe(error):
            cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
            _say("error", cause or error)
        _drop_unwritten_output()
    return 1


def _print_any_text() -> None:
    """Into a file or a pipe, Windows' Python would write a code page, which lacks most letters."""
    encoding = "utf-8" if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING") else None
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _is_closed_pipe(error: OSError) -> bool:
    """Windows' C library calls it an invalid argument, as Python does most errors that have a `winerror`."""
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return not (error.filename or error.winerror)
    return isinstance(error, BrokenPipeError)


def _drop_unwritten_output() -> None:
    """Or Python would try again at exit, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
