"""The lowest NNAPI feature level that takes an operator as it stands, or why none does."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tflparse.dtypes import integer_range
from tflrun.tools.checking.runtimes.nnapi_table import RULES, TYPE_LEVELS
from tflrun.tools.survey.parts import CHANNEL_AXIS, OperatorView, TensorView, by_name


class Need(NamedTuple):
    level: int | None  # None refuses
    reason: str
    value: TensorView | None = None


Needs = Iterator[Need]
_FLOATS = ("FLOAT32", "FLOAT16")
_BYTES = ("UINT8", "INT8")
_PLAIN = (*_FLOATS, "UINT8", "INT32")


def needs(op: OperatorView) -> list[Need]:
    """Every refusal, or else the one need that sets the level."""
    if op.name not in RULES:
        reason = "only experimental builds have it" if op.name == "DENSIFY" else "it has no counterpart"
        return [Need(None, reason)]
    rule, x = RULES[op.name], op.main
    if x is None or op.output is None:
        return [Need(None, "it lacks an operand")]
    if x.type not in rule.levels:
        return [Need(None, f"it takes {', '.join(rule.levels)}, not {x.type}", x)]
    found = [Need(rule.levels[x.type], x.type, x), *_ranks(op), *_types(op, x), *_options(op)]
    if condition := _CONDITIONS.get(op.name):
        found += condition(op, x, op.output)
    for value in op.operands:
        found += _operand(op, value)
    refusals = {(need.reason, need.value and need.value.index): need for need in found if need.level is None}
    return list(refusals.values()) or [max(found, key=lambda need: need.level or 0)]


def _operand(op: OperatorView, value: TensorView) -> Needs:
    if value.type not in TYPE_LEVELS:
        yield Need(None, f"it has no type {value.type}", value)
        return
    if _is_symmetric(op, value):
        yield Need(3, "symmetric or per-channel INT8", value)
    else:
        yield Need(TYPE_LEVELS[value.type], value.type, value)
    stored = value.tensor.quantization
    is_hits = op.name == "HASHTABLE_LOOKUP" and value is op.outputs[-1]
    if value.type in _FLOATS and stored and any(stored.scale + stored.zero_point):
        yield Need(None, "a float operand cannot have a scale or a zero point", value)
    if value.type in _BYTES and not is_hits:
        low, high = integer_range(value.type)
        if not all(scale > 0 for scale in value.scales or (0,)):
            yield Need(None, f"{value.type} needs a scale above 0", value)
        if not all(low <= point <= high for point in value.zero_points):
            yield Need(None, f"the zero point must be from {low} to {high}", value)
        if len(value.scales) > 1 and not (_is_symmetric(op, value) and _takes_per_channel(op, value)):
            yield Need(None, "only symmetric INT8 filters and inputs of DEQUANTIZE may be per-channel", value)
    if value.shape is None:
        yield Need(None if value.kind == "constant" else 3, "a tensor of unknown rank", value)
    elif value.kind in ("constant", "empty") and 0 in value.shape:
        yield Need(None, "a constant cannot have a dimension of 0", value)
    if value.tensor.sparsity:
        yield Need(None, "it has no sparse tensors", value)


def _takes_per_channel(op: OperatorView, value: TensorView) -> bool:
    is_filter = op.name in CHANNEL_AXIS and op.name != "FULLY_CONNECTED" and value is op.input(1)
    return is_filter or op.name in ("DEQUANTIZE", "RANK", "IF", "WHILE")


def _is_symmetric(op: OperatorView, value: TensorView) -> bool:
    """TFLite has one INT8 for NNAPI's three. Without zero points, it is the earliest that fits its place."""
    return value.type == "INT8" and not any(value.zero_points) and _takes_per_channel(op, value)


def _ranks(op: OperatorView) -> Needs:
    _, lowest, highest, _ = RULES[op.name]
    for value in op.data:
        if value.rank is not None and highest is not None and not lowest <= value.rank <= highest:
            allowed = (
                highest if lowest == highest else f"{lowest} to {highest}" if lowest else f"at most {highest}"
            )
            yield Need(None, f"the rank must be {allowed}, not {value.rank}", value)


def _typed(value: TensorView | None, role: str, *types: str) -> Needs:
    if value and value.type not in types:
        yield Need(None, f"{role} must be {' or '.join(types)}, not {value.type}", value)


def _types(op: OperatorView, x: TensorView) -> Needs:
    """Data is of one type, and whatever else is an input holds sizes or indices."""
    if op.name in _OWN_TYPES:
        return
    data = {value.index for value in op.data}
    for value in filter(None, op.inputs):
        if value.index in data:
            yield from _typed(value, "the input", x.type)
        elif op.name == "SELECT":
            yield from _typed(value, "the condition", "BOOL")
        elif op.name == "LSH_PROJECTION":
            yield from _typed(value, "the data", *_PLAIN)
        else:
            yield from _typed(value, "indices, axes and sizes", "INT32")
    second = {"TOPK_V2": "INT32", "HASHTABLE_LOOKUP": "UINT8"}.get(op.name, x.type)
    for position, output in enumerate(op.outputs):
        yield from _typed(output, "the output", second if position else RULES[op.name].output or x.type)


def _options(op: OperatorView) -> Needs:
    """What TFLite can say and NNAPI's operation has no operand for."""
    activations = ["NONE"]
    if op.name not in ("CONCATENATION", "L2_NORMALIZATION"):
        activations += ["RELU", "RELU_N1_TO_1", "RELU6", *["TANH"] * (op.name in _RECURRENT)]
    if (activation := op.options.get("fused_activation_function", "NONE")) not in activations:
        yield Need(None, f"it cannot fuse {activation}")
    for name in ("batch_dims", "ellipsis_mask", "new_axis_mask", "offset"):
        if op.options.get(name):
            yield Need(None, f"it has no {name}")
    for name in ("align_corners", "half_pixel_centers"):
        if op.options.get(name):
            yield Need(4, name)


def _is_scaled_down(x: TensorView, other: TensorView, y: TensorView) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.float32(y.scale) > np.float32(x.scale) * np.float32(other.scale))


def _multiply(op: OperatorView, x: TensorView, y: TensorView) -> Needs:
    if x.type in _BYTES and (other := op.input(1)) and not _is_scaled_down(x, other, y):
        yield Need(None, "the output's scale must exceed the product of the inputs' scales", y)


def _layer(op: OperatorView, x: TensorView, y: TensorView) -> Needs:
    if not op.layer:
        yield Need(None, "it has no weights")
        return
    _, weights, bias, _ = op.layer
    is_quantized = x.type in _BYTES
    yield from _typed(y, "the output", x.type)
    yield from _typed(bias, "the bias", "INT32" if is_quantized else x.type)
    axis = CHANNEL_AXIS[op.name]
    has_channel_scales = len(weights.scales) > 1 or (weights.shape or ())[axis : axis + 1] == (1,)
    if not (is_quantized and has_channel_scales and _is_symmetric(op, weights)):
        yield from _typed(weights, "the weights", x.type)
    elif len(weights.scales) > 1 and weights.axis != axis:
        yield Need(None, f"per-channel scales must lie along dimension {axis}, not {weights.axis}", weights)
    if x.type == weights.type == "UINT8" and not _is_scaled_down(x, weights, y):
        yield Need(3, "an output scale no greater than input scale x weight scale", y)
    if any(op.options.get(f"dilation_{side}_factor", 1) != 1 for side in "hw"):
        yield Need(3, "dilation")
    if op.name == "TRANSPOSE_CONV":
        yield from _typed(op.input(0), "the output's shape", "INT32")
    elif op.name == "FULLY_CONNECTED":
        yield from _dense_shapes(x, weights, bias)
    elif op.name == "CONV_2D" and weights.shape is not None:
        if weights.rank != 4:
            yield Need(None, f"the filter's rank must be 4, not {weights.rank}", weights)
        elif x.shape and x.shape[-1] != weights.shape[-1]:
            yield Need(3, "grouped convolution")


def _dense_shapes(x: TensorView, weights: TensorView, bias: TensorView | None) -> Needs:
    if weights.shape is None:
        return
    if weights.rank != 2:
        yield Need(None, f"the weights' rank must be 2, not {weights.rank}", weights)
        return
    units, width = weights.shape
    if bias and bias.shape not in (None, (units,)):
        yield Need(None, f"the bias's shape must be [{units}]", bias)
    if x.size is not None and (not width or x.size % width):
        yield Need(None, f"the input's size must be a multiple of the weights' width, {width}", x)


def _early_ranks(*ranks: int) -> Callable[[OperatorView, TensorView, TensorView], Needs]:
    def condition(op: OperatorView, x: TensorView, y: TensorView) -> Needs:
        if x.rank is not None and x.rank not in ranks:
            yield Need(3, f"rank {x.rank}", x)

    return condition


def _concatenation(op: OperatorView, x: TensorView, y: TensorView) -> Needs:
    for value in op.data:
        if x.type == "UINT8" and not value.is_quantized_like(y):
            yield Need(3, "an input quantised unlike the output", value)


def _rearranging(op: OperatorView, x: TensorView, y: TensorView) -> Needs:
    added = op.name == "PACK"
    for value in op.data:
        if x.type in _BYTES and not value.is_quantized_like(y):
            yield Need(None, "the input must be quantised like the output", value)
        if value.rank is not None and y.rank not in (None, value.rank + added):
            yield Need(None, f"the output's rank must be {value.rank + added}, not {y.rank}", y)
    if (second := op.input(1)) and second.shape is not None:
        if op.name == "REVERSE_V2" and second.size != 1:
            yield Need(None, f"it takes exactly one axis, not {second.size}", second)
        if op.name == "MIRROR_PAD" and x.rank is not None and second.shape != (x.rank, 2):
            yield Need(None, f"the paddings' shape must be [{x.rank}, 2]", second)


def _padding(op: OperatorView, x: TensorView, y: TensorView) -> Needs:
    if x.type == "UINT8" and x.zero_point:
        yield Need(3, "padding with a zero point other than 0", x)
    if op.name == "PADV2" and (fill := op.input(2)) and fill.size not in (None, 1):
        yield Need(None, "the value must be a scalar", fill)


def _crops(op: OperatorView, x: TensorView, y: TensorView) -> Needs:
    if (crops := op.input(2)) and any(crops.integers() or [1]):
        yield Need(None, "it cannot crop, so the crops must be constant zeros", crops)


def _cast(op: OperatorView, x: TensorView, y: TensorView) -> Needs:
    yield from _typed(y, "the output", *(_PLAIN if x.type in _PLAIN else [x.type]))
    declared = y.tensor.shape
    is_fixed = declared and -1 not in (y.tensor.shape_signature or declared)
    if is_fixed and x.shape not in (None, declared):
        yield Need(None, "the output must have the input's shape", y)


def _converts_to(*types: str) -> Callable[[OperatorView, TensorView, TensorView], Needs]:
    return lambda op, x, y: _typed(y, "the output", *types)


def _recurrent(op: OperatorView, x: TensorView, y: TensorView) -> Needs:
    is_basic = op.options.get("kernel_type") == "BASIC"
    if is_basic != (x.type == "UINT8"):
        yield Need(None, "UINT8 goes with the basic kernel, and with that alone", x)
    elif x.type in _FLOATS:
        for value in op.operands:
            yield from _typed(value, "every operand", x.type)
    else:
        for positions, role, type in _BASIC_LSTM if is_basic else _INTEGER_LSTM:
            for value in filter(None, map(op.input, positions)):
                yield from _typed(value, role, type)
                if role == "the weights" and type == "INT8" and any(value.zero_points):
                    yield Need(None, "the weights must be symmetric", value)
        yield from _typed(y, "the output", x.type)
    if op.name == "LSTM" and any(op.inputs[20:24]):
        yield Need(3, "layer normalisation")
    for value in op.operands if "SEQUENCE" in op.name else ():
        if value.kind == "variable" and value.is_output:
            yield Need(4, "the final state as an output", value)


def _detection(op: OperatorView, x: TensorView, y: TensorView) -> Needs:
    for value in (*op.inputs, y):
        yield from _typed(value, "boxes, scores and anchors", x.type)


def _branch(op: OperatorView, x: TensorView, y: TensorView) -> Needs:
    return _typed(x, "the condition", "BOOL")


_BASIC_LSTM = (
    ((1,), "the state", "UINT8"),
    ((2,), "the weights", "UINT8"),
    ((3,), "the bias", "INT32"),
    ((4,), "the cell state", "INT16"),
)
_INTEGER_LSTM = (
    ((*range(1, 9), 16), "the weights", "INT8"),
    ((*range(12, 16), 17), "the biases", "INT32"),
    ((18,), "the state", "INT8"),
    ((9, 10, 11, *range(19, 24)), "peepholes, layer norms and the cell state", "INT16"),
)
_RECURRENT = {name: _recurrent for name in RULES if name.endswith(("RNN", "LSTM", "SVDF"))}
# These conditions answer for their operands' types too.
_OWN_TYPES = _RECURRENT | by_name(
    {
        " ".join(CHANNEL_AXIS): _layer,
        "CAST": _cast,
        "QUANTIZE": _converts_to(*_BYTES),
        "DEQUANTIZE": _converts_to(*_FLOATS),
        "CUSTOM:TFLite_Detection_PostProcess": _detection,
        "IF": _branch,
        "WHILE": None,
    }
)
_CONDITIONS = _OWN_TYPES | by_name(
    {
        "MUL": _multiply,
        "SOFTMAX": _early_ranks(2, 4),
        "L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION": _early_ranks(4),
        "CONCATENATION": _concatenation,
        "PACK REVERSE_V2 MIRROR_PAD": _rearranging,
        "PAD PADV2 SPACE_TO_BATCH_ND": _padding,
        "BATCH_TO_SPACE_ND": _crops,
    }
)
