"""Which operators LiteRT's GPU delegate refuses, by the compatibility check that its backends share."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tflrun.prepare import Shape
from tflrun.tools.checking.runtimes import gpu_table as table
from tflrun.tools.checking.runtimes.kernel_rules import Refusal, is_stored
from tflrun.tools.survey.parts import OperatorView, TensorView, by_name, value_text
from tflrun.tools.survey.survey import SurveyedGraph

Refusals = Iterator[Refusal]


def widens_constant(op: OperatorView) -> bool:
    """A DEQUANTIZE of float16 weights, which the delegate reads for itself."""
    x = op.input(0)
    return op.name == "DEQUANTIZE" and x is not None and x.type == "FLOAT16" and is_stored(x)


def as_delegated(graph: SurveyedGraph) -> SurveyedGraph:
    """The graph as the delegate judges it: float16 weights stand in for their float32 copies."""
    halves = {op.output.index: op.input(0) for op in graph.operators if op.output and widens_constant(op)}
    judged = [op._replace(inputs=[x and halves.get(x.index, x) for x in op.inputs]) for op in graph.operators]
    return graph._replace(operators=judged)


def refusals(op: OperatorView) -> list[Refusal]:
    if op.name == "STABLEHLO_COMPOSITE":
        return [("the GPU delegate has no composites, though LiteRT's newer accelerators take some", None)]
    if op.name not in table.COUNTS:
        return [(f"the GPU delegate has no such {'custom ' * (op.operator.name == 'CUSTOM')}operator", None)]
    # The conditions rely on the operands' number and ranks.
    found = [*_inputs(op)] or [*_counts(op)]
    if not found and (condition := _CONDITIONS.get(op.name)):
        x, y = op.input(0), op.output
        found += condition(op, x, y) if x and y else [("the operator needs an input and an output", None)]
    return [(f"on the GPU, {message}", value) for message, value in (*found, *_options(op))]


def dimensions(value: TensorView | None) -> Shape:
    """The delegate meets a graph that is prepared, so a declared shape counts only where none is inferred."""
    return () if value is None else value.tensor.shape if value.shape is None else value.shape


def _either(choices: Iterable[Any]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def _counts(op: OperatorView) -> Refusals:
    counts = table.COUNTS[op.name]
    if op.name == "LSTM":
        counts = table.LSTM_COUNTS.get(op.options.get("kernel_type", ""), table.LSTM_COUNTS["FULL"])
    for side, operands, taken in ("in", op.inputs, counts.inputs), ("out", op.outputs, counts.outputs):
        if taken and len(operands) not in taken:
            yield f"the number of {side}puts must be {_either(taken)}, not {len(operands)}", None
    computed = [x for x in op.inputs if x and not is_stored(x)]
    if counts.computed and len(computed) not in counts.computed:
        most = max(counts.computed)
        if len(computed) > most:
            yield f"all inputs{f' but {most}' * bool(most)} must be constants of the file", computed[most]
        else:
            least = min(counts.computed)
            yield f"{least} of the inputs must be computed, not constant", None


def _inputs(op: OperatorView) -> Refusals:
    for position, role, types, ranks, is_constant in table.INPUTS.get(op.name, ()):
        if (x := op.input(position)) is None:
            yield f"{role} cannot be left out", None
            continue
        if types and x.type not in types:
            yield f"{role} must be {_either(types)}, not {x.type}", x
        if ranks and len(dimensions(x)) not in ranks:
            yield f"{role} must have rank {_either(ranks)}, not {len(dimensions(x))}", x
        if is_constant not in (None, is_stored(x)):
            yield f"{role} {'must' if is_constant else 'cannot'} be a constant of the file", x


def _options(op: OperatorView) -> Refusals:
    for name, value in op.options.items() if op.operator.name != "CUSTOM" else ():
        if (taken := table.OPTIONS.get(op.name, {}).get(name)) and value not in taken:
            yield f"{name} must be {_either(taken)}, not {value_text(value)}", None
        if name in table.LEAST and value < table.LEAST[name]:
            yield f"{name} must be at least {table.LEAST[name]}, not {value}", None


def _shaped(value: TensorView | None, role: str, *shapes: Shape) -> Refusals:
    if dimensions(value) not in shapes:
        wanted = _either(dict.fromkeys(map(value_text, shapes)))
        yield f"{role} must have shape {wanted}, not {value_text(dimensions(value))}", value


def _same_type(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    if y.type != x.type:
        yield f"the output must be {x.type}, like the input", y


def _broadcast(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    a, b = dimensions(x), dimensions(op.input(1))
    clash = any(1 != m != n != 1 for m, n in zip(a[::-1], b[::-1], strict=False))
    if clash and len(a) != len(b) and min(len(a), len(b)) > 1:
        yield f"{value_text(a)} and {value_text(b)} do not broadcast", None


def _bitcast(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    widths = [value._replace(shape=(1,)).nbytes or 0 for value in (x, y)]
    if not all(widths):
        yield "both types must have a fixed size", None
        return
    narrow, wide = (x, y) if widths[0] < widths[1] else (y, x)
    parts = max(widths) // min(widths)
    yield from _shaped(narrow, "the narrower side", dimensions(wide) + (parts,) * (parts > 1))


def _cast(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    if y.type not in table.CASTS.get(x.type, ()):
        yield f"{x.type} cannot be cast to {y.type}", None


def _clamp(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    if len({value.type for value in op.inputs if value}) > 1:
        yield "the input and its bounds must have one type", None
    for bound in x, op.input(2):
        if math.prod(dimensions(bound)) != 1:
            yield from _shaped(bound, "a bound of several values", dimensions(op.input(1)))


def _dense(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    if op.options.get("keep_num_dims") and len(dimensions(x)) != len(dimensions(y)):
        yield "keep_num_dims needs an output of the input's rank", y


def _depthwise(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    batch, _, _, depth = dimensions(x)
    channels, multiplier = dimensions(op.input(1))[3], op.options.get("depth_multiplier", 0)
    if len(dimensions(y)) != 4 or dimensions(y)[::3] != (batch, channels):
        yield f"the output must have shape [{batch},height,width,{channels}]", y
    if depth * multiplier != channels:
        yield f"depth_multiplier is {multiplier}, and must turn {depth} channels into {channels}", None
    if len(op.inputs) > 2 and math.prod(dimensions(op.input(2))) != channels:
        yield f"a bias that is listed must have {channels} values", op.input(2)


def _dequantize(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    if x.type == "INT16":
        yield "the input cannot be INT16", x


def _embedding(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    if row := dimensions(op.input(1))[1:]:
        yield from _shaped(y, "the output", (dimensions(y) or dimensions(x))[:1] + row)
    else:
        yield "the table must have rank 2 or more", op.input(1)


def _lstm(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    if op.options.get("kernel_type") == "BASIC":
        if any(size % 4 for size in dimensions(op.outputs[3])[-1:]):
            yield "the gates' width must be a multiple of 4", op.outputs[3]
        for name in filter(op.options.get, ("cell_clip", "proj_clip")):
            yield f"the basic kernel has no {name}", None


def _one_hot(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    shape = dimensions(x)
    # The delegate compares the axis with the last dimension's size, not with its position.
    if op.options.get("axis") not in (-1, *shape[-1:]):
        yield "axis must be -1", None
    if any(size != 1 for size in shape[len(shape) > 3 : -1]):
        yield "only the last dimension of the indices may exceed 1, and from rank 4 the first", x
    for value in op.inputs[2:]:
        if math.prod(dimensions(value)) > 1:
            yield "the on and off values must be scalars", value


def _pad(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    return _shaped(op.input(1), "the paddings", (3, 2), (4, 2))


def _resampler(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    batch, _, _, coordinates = dimensions(op.input(1))
    if batch != dimensions(x)[0] or coordinates < 2:
        yield "the coordinates must have the image's batch, and 2 channels", op.input(1)


def _resize(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    if op.options.get("align_corners") and op.options.get("half_pixel_centers"):
        yield "align_corners and half_pixel_centers exclude each other", None


def _select(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    shape, condition = dimensions(y), dimensions(x)
    pairs = zip(condition[::-1], shape[::-1], strict=False)
    if len(condition) > len(shape) or any(size not in (1, full) for size, full in pairs):
        yield f"the condition must broadcast to {value_text(shape)}", x
    for value in filter(None, op.inputs[1:]):
        if dimensions(value) not in ((), (0,), (1,)):
            yield from _shaped(value, "a choice that is no scalar", shape)
        if len(dimensions(value)) == 2 and not is_stored(value):
            yield "a choice of rank 2 must be a constant of the file", value


def _spread(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    return _shaped(op.input(1), "the indices", (len(dimensions(x)),))


def _update(op: OperatorView, x: TensorView, y: TensorView) -> Refusals:
    update = op.input(1)
    if not update or (update.type, len(dimensions(update))) != (x.type, len(dimensions(x))):
        yield "the update must have the input's type and rank", update


_CONDITIONS: dict[str, Callable[[OperatorView, TensorView, TensorView], Refusals]] = by_name(
    {
        "ADD MUL": _broadcast,
        "BITCAST": _bitcast,
        "CAST": _cast,
        "CUMSUM STABLEHLO_CBRT": _same_type,
        "CUSTOM:Resampler": _resampler,
        "DEPTHWISE_CONV_2D": _depthwise,
        "DEQUANTIZE": _dequantize,
        "DYNAMIC_UPDATE_SLICE": _update,
        "EMBEDDING_LOOKUP": _embedding,
        "FULLY_CONNECTED": _dense,
        "LSTM": _lstm,
        "ONE_HOT": _one_hot,
        "PAD PADV2 MIRROR_PAD": _pad,
        "RESIZE_BILINEAR": _resize,
        "SELECT SELECT_V2": _select,
        "STABLEHLO_BROADCAST_IN_DIM": _spread,
        "STABLEHLO_CLAMP": _clamp,
    }
)
