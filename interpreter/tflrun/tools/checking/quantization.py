"""Quantisation that breaks TFLite's specification, or the looser conventions of uint8 and of Circle."""

import math
from collections.abc import Iterator

import numpy as np

from tflparse.dtypes import integer_range
from tflrun.tools.checking.structure import first_uses
from tflrun.tools.survey.parts import (
    CHANNEL_AXIS,
    OperatorView,
    Problem,
    TensorView,
    by_name,
    problem,
    value_text,
)
from tflrun.tools.survey.survey import Survey

Flaw = tuple[str, str, TensorView]  # severity, message, tensor

_FLATC = "flatc writes JSON with only six decimals: go back to the binary, and use `tflrun convert`"
_BIAS_TOLERANCE = 0.02  # relative; runtimes ignore the bias's scale, so this is the error in the bias itself
_WRONG_BIAS = 0.1  # relative; an error, if it also moves the output by over half a step
_WRONG_SHARE = 0.005  # of a tensor's range: a little over one step of 8 bits
_FIXED_TOLERANCE = 2e-5  # lets 1/65535 pass for 1/65536, but not 0.003906 for 1/256
_NARROW = ("INT2", "INT4", "UINT4", "INT8", "UINT8", "INT16", "UINT16")
_PROBABILITY = {"UINT8": (1 / 256, 0), "INT8": (1 / 256, -128), "INT16": (1 / 32768, 0)}
_UNIT = {"UINT8": (1 / 128, 128), "INT8": (1 / 128, 0), "INT16": (1 / 32768, 0)}
# The scale and zero point that an operator's output must have, by its type.
FIXED_OUTPUTS = by_name(
    {
        "LOGISTIC SOFTMAX": _PROBABILITY,
        "TANH L2_NORMALIZATION": _UNIT,
        "LOG_SOFTMAX": {"UINT8": (1 / 16, 255), "INT8": (1 / 16, 127)},
    }
)
# These pass integers on without rescaling them; True where the specification says so.
_COPYING = by_name(
    {
        "AVERAGE_POOL_2D MAX_POOL_2D MAXIMUM MINIMUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RESHAPE SQUEEZE "
        "EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE GATHER GATHER_ND PAD PADV2 MIRROR_PAD PACK UNPACK SPLIT "
        "SPLIT_V TILE REVERSE_V2 SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND "
        "BROADCAST_TO": True,
        "SELECT SELECT_V2": False,
    }
)


def quantization_problems(found: Survey) -> Iterator[Problem]:
    is_tflite = found.model.format == "tflite"
    for graph in found.graphs:
        broken = set()
        for value, where in first_uses(graph):
            for severity, message in _tensor_flaws(value):
                yield problem(severity, "quantization", message, where, value)
                if severity == "error":
                    broken.add(value.index)
        for op in graph.operators:
            flaws = [*_layer_flaws(op, is_tflite, broken), *_output_flaws(op, broken)]
            for severity, message, value in flaws:
                yield problem(severity, "quantization", message, op, value)
    yield from _six_decimals(found)


def _tensor_flaws(value: TensorView) -> Iterator[tuple[str, str]]:
    scales, zero_points = value.scales, value.zero_points
    if not scales:
        return
    if bad := [scale for scale in scales if not 0 <= scale < math.inf]:
        yield "error", f"it has the scale {value_text(bad[0])}; a scale must be positive and finite"
    elif not any(scales) and value.type in _NARROW:
        yield "error", f"its scale is 0, where it must be positive. {_FLATC}"
    if len(zero_points) not in (1, len(scales)):
        severity = "error" if zero_points else "warning"
        yield severity, f"it has {len(scales)} scales, but {len(zero_points)} zero points"
    low, high = integer_range(value.type)
    if outside := [point for point in zero_points if not low <= point <= high]:
        yield "error", f"its zero point {outside[0]} is outside {value.type}'s range, {low} to {high}"
    elif value.type == "INT16" and any(zero_points) and zero_points != (low,):  # that is SOFTMAX's
        yield "warning", f"INT16 is symmetric, but its zero point is {max(zero_points, key=abs)}"
    shape, axis = value.shape, value.axis
    if len(scales) > 1 and shape is not None and (shape[axis:][:1] != (len(scales),) or axis < 0):
        # Early converters gave a depthwise layer's bias the axis of its weights.
        severity = "warning" if shape == (len(scales),) else "error"
        yield severity, f"it has {len(scales)} scales along axis {axis}, but its shape is {list(shape)}"


def _layer_flaws(op: OperatorView, is_tflite: bool, broken: set[int]) -> Iterator[Flaw]:
    if not op.layer:
        return
    x, weights, bias, y = op.layer
    axis = CHANNEL_AXIS[op.name]
    if len(weights.scales) > 1 and weights.axis != axis and weights.index not in broken:
        message = f"its scales lie along axis {weights.axis}, but the output channels along {axis}"
        # Convolutions take the scales for the output channels', whatever the axis says.
        fits = op.name != "FULLY_CONNECTED" and (weights.shape or ())[axis:][:1] == (len(weights.scales),)
        yield "warning" if fits else "error", message, weights
        return
    if is_tflite and weights.type in ("INT8", "INT4", "INT2") and any(weights.zero_points):
        point = max(weights.zero_points, key=abs)
        is_applied = op.name == "FULLY_CONNECTED" and weights.type == "INT8" and len(weights.scales) == 1
        if not (is_applied and x.scales):
            yield "error", f"{weights.type} weights must have the zero point 0, not {point}", weights
        elif weights.kind == "constant":
            yield "warning", f"INT8 weights should have the zero point 0, not {point}", weights
    if is_tflite and weights.type == "UINT8" and len(weights.scales) > 1:
        message = "UINT8 weights must have one scale; only signed ones may have one for each channel"
        yield "error", message, weights
    if not (bias and bias.scales and x.scales and weights.scales) or broken & {bias.index, weights.index}:
        return
    if len(bias.scales) not in (1, len(weights.scales)) and len(weights.scales) > 1:
        yield "error", f"the bias has {len(bias.scales)} scales, but the weights {len(weights.scales)}", bias
    elif x.index not in broken:
        yield from _bias_flaws(x, weights, bias, y)


def _bias_flaws(x: TensorView, weights: TensorView, bias: TensorView, y: TensorView) -> Iterator[Flaw]:
    """Runtimes add the stored integers as they are, so what counts is how far that moves the output."""
    wanted, stored = np.broadcast_arrays(x.scale * np.array(weights.scales), np.array(bias.scales))
    if point := max(bias.zero_points, key=abs, default=0):
        severity = "error" if abs(point) * stored.max() > y.scale / 2 else "warning"
        yield severity, f"a bias must have the zero point 0, not {point}", bias
    # Products below float32's normal range are stored with few digits, or none.
    off = abs(stored - wanted) - np.finfo(np.float32).tiny
    wrong = np.flatnonzero(off > _BIAS_TOLERANCE * wanted)
    values = bias.integers() if wrong.size else None
    if not wrong.size or (values and not any(values)):  # converters share zeros between layers of any scale
        return
    is_harmful = off > _WRONG_BIAS * wanted
    if values and off.size in (1, len(values)):
        is_harmful &= (off * abs(np.array(values, float)) > y.scale / 2).reshape(off.size, -1).any(axis=1)
    channel = is_harmful.argmax() if is_harmful.any() else wrong[0]
    have, want = float(stored[channel]), float(wanted[channel])
    message = f"the bias's scale is {value_text(have)}, but input scale x weight scale is {value_text(want)}"
    if wanted.size > 1:
        message += f" (channel {channel}; {wrong.size} of {wanted.size} are wrong)"
    yield "error" if is_harmful.any() else "warning", message + _cause(have, want), bias


def _output_flaws(op: OperatorView, broken: set[int]) -> Iterator[Flaw]:
    outputs = [value for value in op.outputs if value and value.index not in broken and _is_per_tensor(value)]
    if not outputs:
        return
    output = outputs[0]
    if fixed := fixed_output(op, output):
        scale, zero_point = fixed
        # In 8 bits, these go through a table that is made for whatever the output has.
        is_tabled = op.name in ("LOGISTIC", "TANH") and output.type != "INT16"
        severity = "warning" if is_tabled else _severity(output, scale, zero_point)
        if not math.isclose(output.scale, scale, rel_tol=_FIXED_TOLERANCE):
            message = f"its scale must be 1/{1 / scale:.0f} = {scale}, not {value_text(output.scale)}"
            yield severity, message + _cause(output.scale, scale), output
        if output.zero_point != zero_point:
            yield severity, f"its zero point must be {zero_point}, not {output.zero_point}", output
    if op.name in _COPYING or (op.name == "CONCATENATION" and output.type != "UINT8"):
        sources = [value for value in op.data if value.index not in broken and _is_per_tensor(value)]
        for x, y in [*((x, output) for x in sources), *((x, y) for x in sources[:1] for y in outputs[1:])]:
            if x.zero_point != y.zero_point or not math.isclose(x.scale, y.scale, rel_tol=1e-3):
                difference = f"has {describe(y)}, but the input {x} has {describe(x)}"
                if op.name in _COPYING:
                    severity = _severity(y, x.scale, x.zero_point) if _COPYING[op.name] else "warning"
                    yield severity, f"the operator does not rescale, and its output {difference}", y
                else:
                    yield "warning", f"tflrun rescales, but other runtimes refuse: the output {difference}", y


def fixed_output(op: OperatorView, output: TensorView) -> tuple[float, int] | None:
    if op.name == "SOFTMAX" and output.type == "INT16" and op.main and op.main.type != "INT16":
        return 1 / 65536, -32768  # from 8 bits, it spans the whole type
    return FIXED_OUTPUTS.get(op.name, {}).get(output.type)


def _severity(value: TensorView, scale: float, zero_point: int) -> str:
    return "error" if is_misread(value, scale, zero_point) else "warning"


def is_misread(value: TensorView, scale: float, zero_point: int) -> bool:
    """Of integers that are written at this scale and zero point, and read at those of `value`."""
    low, high = integer_range(value.type)
    gaps = [abs(scale * (q - zero_point) - value.scale * (q - value.zero_point)) for q in (low, high)]
    return max(gaps) > _WRONG_SHARE * (high - low) * value.scale


def describe(value: TensorView) -> str:
    return f"scale {value_text(value.scale)} and zero point {value.zero_point}"


def _is_per_tensor(value: TensorView) -> bool:
    return value.type in _NARROW and len(value.scales) == 1


def _has_decimals(scale: float, count: int) -> bool:
    return math.isclose(round(scale, count), scale, rel_tol=2e-7)


def _cause(stored: float, wanted: float) -> str:
    return f". {_FLATC}" if _has_decimals(stored, 6) and abs(stored - wanted) < 1e-6 else ""


def _six_decimals(found: Survey) -> Iterator[Problem]:
    """A calibrated scale fills float32's digits, so it is no accident if all stop at the sixth decimal."""
    used = [pair for graph in found.graphs for pair in first_uses(graph)]
    if not all(_has_decimals(s, 6) for value, _ in used for s in value.scales if 0 < s < math.inf):
        return
    small = ((s, value, where) for value, where in used for s in value.scales if 0 < s < 0.01)
    if cut := [entry for entry in small if not _has_decimals(entry[0], 5)]:
        scale, value, where = min(cut, key=lambda entry: entry[0])
        message = f"no scale has over six decimals, so this one, {scale:.6f}, may be {5e-5 / scale:.2g}% off"
        yield problem("warning", "quantization", f"{message}. {_FLATC}", where, value)
