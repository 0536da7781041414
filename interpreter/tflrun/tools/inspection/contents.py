"""What the page shows beyond an inspection's fields, and so takes from the model itself."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tflparse import Limits, TflError, ir
from tflparse.formats.flexbuffer import decode_flexbuffer
from tflparse.names import TensorId
from tflparse.values import read_constant
from tflrun.prepare.operand import Quantization
from tflrun.tools.checking.check import check_survey
from tflrun.tools.inspection.wording import option_text
from tflrun.tools.survey.parts import Problem
from tflrun.tools.survey.survey import Survey

_MOST_VALUES = 64


class Contents(NamedTuple):
    findings: list[Problem] | None  # of `check`; None if the model is not at hand
    values: dict[TensorId, dict[str, str]]  # of small constants
    attributes: dict[tuple[int, int], dict[str, Any]]  # of composites, by subgraph and operator


def read_contents(found: Survey, damage: list[Problem], limits: Limits) -> Contents:
    model, contents = found.model, Contents(check_survey(found, damage).problems, {}, {})
    for number, subgraph in enumerate(model.subgraphs):
        # What cannot be decoded is left out. Where that is a fault, it is among the findings.
        for index, tensor in enumerate(subgraph.tensors):
            if model.data(tensor) and math.prod(max(size, 1) for size in tensor.shape[:64]) <= _MOST_VALUES:
                with suppress(TflError):
                    contents.values[number, index] = _values(tensor, read_constant(model, tensor, limits))
        for index, operator in enumerate(subgraph.operators):
            if stored := operator.options.get("composite_attributes"):
                with suppress(TflError):
                    if isinstance(decoded := decode_flexbuffer(stored), dict):
                        contents.attributes[number, index] = decoded
    return contents


def _values(tensor: ir.Tensor, array: np.ndarray) -> dict[str, str]:
    texts = {"value": _array_text(array)}
    if quantization := Quantization.of(tensor):
        scale, zero_point, axis = quantization
        layout = [scale.size if each == axis or array.ndim == 1 else 1 for each in range(array.ndim)]
        if scale.size == math.prod(layout) and all(
            a in (1, b) for a, b in zip(layout, array.shape, strict=True)
        ):
            with np.errstate(all="ignore"):
                real = scale.reshape(layout) * (array - zero_point.reshape(layout))
                texts["dequantised"] = _array_text(np.asarray(real, np.float32))
    return texts


def _array_text(array: Any) -> str:
    if isinstance(array, np.ndarray) and array.ndim:
        return f"[{', '.join(map(_array_text, array))}]"
    item = array[()] if isinstance(array, np.ndarray) else array
    if isinstance(item, bytes):
        return option_text([item.decode(errors="surrogateescape")])[1:-1]
    return str(item)
