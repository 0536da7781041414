"""Operators from a name and keyword options, checked against the format's tables."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tflparse.errors import InputError
from tflparse.ir import Operator
from tflparse.options import default_options, options_type


def option_names(name: str) -> Collection[str]:
    kind = "" if name.startswith("CUSTOM:") else options_type(name)
    return default_options(kind).keys() if kind else ()


def make_operator(name: str, options: Mapping[str, Any], format: str) -> Operator:
    if name.startswith("CUSTOM:"):
        from flatbuffers import flexbuffers

        data = options.get("custom_options") or (flexbuffers.Dumps(dict(options)) if options else b"")
        return Operator("CUSTOM", custom_code=name.removeprefix("CUSTOM:"), custom_options=bytes(data))
    kind = options_type(name)
    values = dict(default_options(kind)) if kind else {}
    for key, value in options.items():
        if key not in values:
            raise InputError(f"{name} has no option {key!r}")
        plain = np.asarray(value).tolist()
        values[key] = tuple(plain) if isinstance(plain, list) else plain
    return Operator(name, options_type=kind or "", options=values)
