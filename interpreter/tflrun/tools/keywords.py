"""For the functions that pass their other keywords on to `load_model`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from tflparse.arguments import refuse_unknown
from tflrun.model import load_model


def check_load_options(options: Mapping[str, Any], caller: Callable[..., Any]) -> None:
    """Python's own error would name `load_model`, and come only after other work."""
    parameters = (x for each in (caller, load_model) for x in inspect.signature(each).parameters.values())
    refuse_unknown(sorted(options), [x.name for x in parameters if x.kind == x.KEYWORD_ONLY])
