"""What `ai_edge_litert.interpreter` and `tflite_runtime.interpreter` are, after `install`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tflrun.interpreter import _interpreter
from tflrun.interpreter._interpreter import OpResolverType, SignatureRunner, load_delegate

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "load_delegate",
]


class Interpreter(_interpreter.Interpreter):
    """With the arithmetic of an unconfigured LiteRT."""

    _default_target = "xnnpack"


class InterpreterWithCustomOps(Interpreter):
    """Registerers are C++, and go unused: `allocate_tensors` names any operator that is missing."""

    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **options: Any) -> None:
        super().__init__(**options)


class Delegate:
    def __init__(self, library: str, options: Mapping[str, Any] | None = None) -> None:
        load_delegate(library, options)
