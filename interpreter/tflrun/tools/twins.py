"""Pairs the inputs of two models that do one job."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from tflparse import InputError
from tflrun.tensors import TensorInfo
from tflrun.tools.io.ports import Port

Input = TypeVar("Input", TensorInfo, Port)

_ADDED = re.compile(r"^serving_default_|:0$")  # to a name, by TensorFlow's converter


def twin_inputs(ours: Sequence[Input], theirs: Sequence[Input]) -> list[tuple[Input, Input]]:
    """Converters reorder inputs, so names count if all agree, then shapes if they tell, then positions."""
    if len(ours) != len(theirs):
        raise InputError(f"one model takes {len(ours)} inputs, and the other {len(theirs)}")
    keys: list[Callable[[Input], object]] = [lambda x: _ADDED.sub("", x.name), lambda x: x.shape]
    for key in keys:
        found = {key(info): info for info in theirs}
        if len(found) == len(theirs) and found.keys() == set(map(key, ours)):
            return [(info, found[key(info)]) for info in ours]
    return list(zip(ours, theirs, strict=True))
