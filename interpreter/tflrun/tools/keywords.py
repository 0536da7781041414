"""For the functions that pass their other keywords on to `load_model`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from tflparse.arguments import WrongType
from tflparse.names import suggestion
from tflrun.model import load_model


def check_load_options(options: Mapping[str, Any], caller: Callable[..., Any]) -> None:
    """Python's own error would name `load_model`, and come only after other work."""
    parameters = (x for each in (caller, load_model) for x in inspect.signature(each).parameters.values())
    known = [x.name for x in parameters if x.kind == x.KEYWORD_ONLY]
    if unknown := min(options.keys() - known, default=None):
        raise WrongType(f"there is no argument {unknown!r}{suggestion(unknown, known)}")
