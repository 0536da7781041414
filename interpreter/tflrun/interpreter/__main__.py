"""Run a Python program unchanged, with tflrun answering its imports of ai_edge_litert and tflite_runtime."""

import argparse
import builtins
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from types import CodeType, ModuleType
from typing import Any

from tflparse.names import printable
from tflrun.interpreter import install

Program = tuple[ModuleType, CodeType]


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
    sys.argv = [args.script, *arguments[ours:]]
    install()
    if not (program := _module(args.script) if args.m else _script(os.path.abspath(args.script))):
        parser.error(f"there is no {'module' if args.m else 'file'} {printable(args.script)} to run")
    module, code = program
    if args.m:
        sys.argv[0] = code.co_filename
    # `runpy` would take these back after the last line, while threads and exit handlers still need them.
    sys.modules["__main__"] = module
    vars(module).update(__name__="__main__", __builtins__=builtins)
    exec(code, vars(module))


def _module(name: str) -> Program | None:
    """A package stands for its `__main__`."""
    try:
        spec = find_spec(name) if name.partition(".")[0] else None
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise  # from an import in the program's own package
    return _module(f"{name}.__main__") if spec and spec.submodule_search_locations else _loaded(spec)


def _script(path: str) -> Program | None:
    """A file, or a folder or zip archive that has a `__main__.py`."""
    has_own_folder = not getattr(sys.flags, "safe_path", sys.flags.isolated)
    if spec := PathFinder.find_spec("__main__", [path]):
        sys.path[:has_own_folder] = [path]
        return _loaded(spec)
    if not os.path.exists(path) or os.path.isdir(path):
        return None
    if has_own_folder:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    module, loader = ModuleType("__main__"), SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __loader__=loader, __cached__=None)
    return module, loader.source_to_code(loader.get_data(path), path)


def _loaded(spec: ModuleSpec | None) -> Program | None:
    loader: Any = spec and spec.loader
    return (module_from_spec(spec), code) if spec and (code := loader.get_code(spec.name)) else None


if __name__ == "__main__":
    main(sys.argv[1:])
