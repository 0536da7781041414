"""Run a Python program unchanged, with tflrun answering its imports of ai_edge_litert and tflite_runtime."""

import argparse
import os
import runpy
import sys
from importlib.util import find_spec

from tflparse.names import printable
from tflrun.interpreter import install


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tflrun.interpreter",
        usage="%(prog)s (SCRIPT | -m MODULE) [ARGS]",
        description=__doc__,
    )
    parser.add_argument("script", metavar="SCRIPT", help="what follows it is the program's own")
    parser.add_argument("-m", action="store_true", help="run a module, as python -m does")
    ours = 2 if arguments[:1] == ["-m"] else 1
    args = parser.parse_args(arguments[:ours])
    if not (find_spec(args.script.partition(".")[0] or "-") if args.m else os.path.exists(args.script)):
        parser.error(f"there is no {'module' if args.m else 'file'} {printable(args.script)}")
    sys.argv = [args.script, *arguments[ours:]]
    install()
    if args.m:
        runpy.run_module(args.script, run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(args.script))
    runpy.run_path(os.path.abspath(args.script), run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
