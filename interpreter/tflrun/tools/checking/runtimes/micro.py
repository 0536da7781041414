"""What TFLite Micro's reference kernels take."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from tflparse import ir
from tflparse.references import MEMORY_PLAN
from tflrun.prepare.types import QUANTIZED
from tflrun.tools.checking.quantization import FIXED_OUTPUTS, describe, fixed_output, is_misread
from tflrun.tools.checking.runtimes import kernel_rules as rules
from tflrun.tools.checking.runtimes import micro_table as table
from tflrun.tools.checking.runtimes.kernel_rules import SHORT_TYPES, Refusal
from tflrun.tools.survey.parts import COMPARISONS, OperatorView, TensorView
from tflrun.tools.survey.survey import SurveyedGraph


def offline_plan(model: ir.Model) -> list[int] | None:
    """Each tensor's offset in the arena, through all subgraphs, or -1 where the planner is to choose."""
    buffers = [each.buffer for each in model.metadata if each.name == MEMORY_PLAN]
    if not buffers or not 0 <= buffers[-1] < len(model.buffers):
        return None
    plan = model.buffers[buffers[-1]]
    count = int.from_bytes(plan[8:12], "little")  # after a version and a subgraph
    return np.frombuffer(plan, "<i4", len(plan) // 4)[3 : 3 + count].tolist()


def unseen_constants(model: ir.Model) -> set[tuple[int, int]]:
    """By subgraph and index. It reads only the flatbuffer, and takes these for tensors to be computed."""
    outside = set(model.outside_buffers)
    return {
        (number, index)
        for number, subgraph in enumerate(model.subgraphs)
        for index, tensor in enumerate(subgraph.tensors)
        if tensor.buffer in outside or "external_buffer" in tensor.extra
    }


def output_shape(op: OperatorView, y: TensorView) -> ir.Shape:
    """What it has once the kernel is prepared."""
    declared, size = y.tensor.shape, op.main and op.main.size
    if op.name in table.RESHAPING and y.operand and y.rank == len(declared):
        is_short = op.name == "EMBEDDING_LOOKUP" and (y.size or 0) > math.prod(declared)
        return declared if is_short else y.operand.shape
    if op.name == "RESHAPE" and declared == (0,) and len(op.inputs) == 1:  # an old way to write a scalar
        return ()
    if op.name == "RESHAPE" and size and declared.count(-1) == 1 and (rest := -math.prod(declared[:64])) > 0:
        return tuple(size // rest if each == -1 else each for each in declared)
    return declared


def refusals(op: OperatorView) -> Iterator[Refusal]:
    if op.name not in table.TYPES:
        advice = "; the firmware must supply it to AddCustom" if op.operator.name == "CUSTOM" else ""
        yield f"TFLite Micro has no such operator{advice}", None
        return
    yield from rules.type_refusals(op, table.TYPES, "TFLite Micro")
    yield from rules.shared_refusals(op)
    yield from rules.rank_refusals(op, table.HIGHEST_RANKS)
    yield from rules.broadcast_refusals(op, table.HIGHEST_BROADCAST)
    yield from rules.index_refusals(op, table.INT32_INPUTS)
    yield from rules.bias_scale_refusals(op)
    if op.name in table.SYMMETRIC:
        yield from rules.asymmetries(op)
    if op.name in table.COPYING:
        yield from rules.rescalings(op, table.COPYING[op.name])
    if op.operator.name != "CUSTOM" and op.operator.custom_options:
        yield "a builtin operator cannot have custom options", None
    for value in filter(None, op.outputs):
        shape = output_shape(op, value)
        if 0 in shape and shape != (0,):  # that is an old way to write a scalar
            yield "TFLite Micro takes an empty output for a dynamic one, and has none", value
        elif (size := _size(op, value)) is not None and size != math.prod(shape[:64]):
            wanted = list(value.shape or ()) if value.operand else f"with {size} elements"
            yield f"TFLite Micro infers no shapes, so it must be declared {wanted}", value
    yield from tensor_refusals(op.operands)
    for operand in map(op.input, table.CONSTANT_INPUTS.get(op.name, ())):
        if operand and operand.kind != "constant":
            yield "this input must be a stored constant", operand
    if op.main and op.output:
        yield from _type_limits(op, op.main, op.output)
        yield from _feature_limits(op, op.main)
        for message, blamed in _misreadings(op, op.main, op.output):
            yield f"the results would be wrong: TFLite Micro {message}", blamed


def _size(op: OperatorView, y: TensorView) -> int | None:
    """The elements that an output must have room for, if that is known."""
    if y.operand:
        return None if y.nbytes is None else y.size
    return op.main.size if op.name == "RESHAPE" and op.main else None


def tensor_refusals(values: Iterable[TensorView]) -> Iterator[Refusal]:
    for value in values:
        if value.tensor.sparsity or value.type not in table.WIDTHS:
            yield f"TFLite Micro has no {'sparse' if value.tensor.sparsity else value.type} tensors", value
        elif value.is_blockwise:
            yield "TFLite Micro has no blockwise quantisation", value
        elif value.is_output or value.kind not in ("computed", "folded"):  # see `output_shape`
            yield from rules.negative_sizes(value)


def graph_refusals(model: ir.Model, graph: SurveyedGraph) -> Iterator[Refusal]:
    """Of the tensors, beyond what their operators tell."""
    used = {value.index for op in graph.operators for value in op.operands}
    intermediates = {index for op in graph.operators for index in op.operator.intermediates}
    yield from tensor_refusals(value for value in graph.values if value.index not in used)
    for value in graph.values:
        if value.index in intermediates and 0 not in value.tensor.shape:
            yield "an operator's intermediate tensor must be empty, as with the shape [0]", value
        if value.kind == "variable" and np.frombuffer(model.data(value.tensor), np.uint8).any():
            yield "the results would be wrong: TFLite Micro ignores a variable's stored value", value


def doubts(op: OperatorView) -> Iterator[Refusal]:
    """Why an operator that runs may give wrong results."""
    yield from rules.missing_scales(op, "TFLite Micro")
    for value in op.operands:
        if (value.rank or 0) > table.SAFE_RANK:
            yield (
                f"TFLite Micro's kernels have room for {table.SAFE_RANK} dimensions, not {value.rank}",
                value,
            )
    is_first = all(value.operand for value in op.inputs if value)  # of those whose shapes are open
    if (
        is_first
        and op.name in table.TYPES
        and op.operator.name != "CUSTOM"
        and op.output
        and not op.output.operand
    ):
        kept = list(output_shape(op, op.output))
        yield f"its shape is known only as it runs, and TFLite Micro keeps it at {kept}", op.output


def _misreadings(op: OperatorView, x: TensorView, y: TensorView) -> Iterator[Refusal]:
    """What the kernels neither handle nor check for."""
    if activation := _ignored_activation(op, x):
        yield f"ignores the fused activation {activation}", None
    if op.name in ("DEQUANTIZE", "EMBEDDING_LOOKUP") and y.type == "FLOAT32" and len(set(x.scales)) > 1:
        yield "uses the first scale for every channel", x
    elif op.name == "GREATER" and x.type == "INT16":
        yield "rescales INT16 by multipliers that it prepares only for INT8", x
    elif op.name == "MUL" and x.type == "INT16" and not y.scales:
        yield "takes INT16 for quantised", y
    elif op.name == "RELU6" and y.type in QUANTIZED and is_misread(y, x.scale, x.zero_point):
        yield f"does not rescale: this input has {describe(x)}, the output {describe(y)}", x
    elif op.name == "SPACE_TO_BATCH_ND" and y.zero_point and (paddings := op.input(2)):
        if any(paddings.integers() or [x.size != y.size]):
            yield "pads with 0, not with the zero point", y
    elif op.options.get("max_classes_per_detection", 1) != 1 and not op.options.get("use_regular_nms"):
        yield "lays out one class for each detection", None
    elif op.name in ("LOGISTIC", "TANH") and y.type == "INT8":
        scale, zero_point = FIXED_OUTPUTS[op.name]["INT8"]
        if y.zero_point != zero_point or not math.isclose(y.scale, scale, rel_tol=0.01):
            yield f"writes the output at scale {scale} and zero point {zero_point}", y
    if not op.layer:
        return
    _, weights, bias, _ = op.layer
    if op.name != "FULLY_CONNECTED" and weights.type != "UINT8" and any(weights.zero_points):
        yield "ignores the weights' zero point", weights
    if op.name == "TRANSPOSE_CONV" and x.type == "INT16" and bias and bias.type == "INT32":
        yield "reads this bias as INT64", bias
    multiplier = op.options.get("depth_multiplier")
    if multiplier is not None and x.shape and y.shape and x.shape[-1] * multiplier != y.shape[-1]:
        yield "goes by depth_multiplier, which does not fit the channels", None


def _ignored_activation(op: OperatorView, x: TensorView) -> str | None:
    activation = op.options.get("fused_activation_function", "NONE")
    if (op.name, x.type) == ("ADD", "INT32") and activation != "NONE":
        return activation
    if op.name == "UNIDIRECTIONAL_SEQUENCE_LSTM" and activation not in ("NONE", "TANH"):
        return activation
    return rules.unclamped_activation(op) if op.name == "FULLY_CONNECTED" else rules.ignored_activation(op)


def _type_limits(op: OperatorView, x: TensorView, y: TensorView) -> Iterator[Refusal]:
    if table.TYPES[op.name] and x.type not in SHORT_TYPES.values():
        yield f"TFLite Micro does not have it for {x.type}", x
    if y.type not in table.OUTPUT_TYPES.get(op.name, (y.type,)):
        yield f"the output must be {' or '.join(table.OUTPUT_TYPES[op.name])}, not {y.type}", y
    second = op.input(2 if op.name.endswith("LSTM") else 1)
    if op.name in table.WEIGHTED and second:
        is_wide = op.layer and second.type == "INT16"
        if x.type == "FLOAT32" != second.type or (x.type, second.type) == ("INT16", "INT4") or is_wide:
            yield f"TFLite Micro has no kernel for {x.type} input with {second.type} weights", second
        elif op.name == "BATCH_MATMUL" and second.type != x.type:
            yield f"both operands must be {x.type}, not {second.type}", second
        elif op.name == "FULLY_CONNECTED" and second.type == "INT4" and len(second.scales) > 1:
            yield "INT4 weights cannot be per-channel", second
    elif op.name == "PRELU" and x.type == "INT16" and second and second.type != "INT8":
        yield f"for INT16 the slopes must be INT8, not {second.type}", second
    elif op.name == "QUANTIZE":
        if "UINT8" in (x.type, y.type) and "INT8" not in (x.type, y.type):
            yield f"UINT8 converts only to and from INT8, not {x.type} to {y.type}", y
        if y.scales and not y.zero_points:
            yield "the output must list a zero point", y
        if len(y.scales) > 1:
            yield "the output cannot be per-channel", y
    if op.name in ("BATCH_MATMUL", "FULLY_CONNECTED") and y.type != x.type:
        yield f"the output must be {x.type}, not {y.type}", y
    if op.name in ("ADD", "SUB") and x.type == "INT16" and not y.scales:
        yield "INT16 must be quantised", y
    if op.name in COMPARISONS.split() and x.type == "INT8":
        yield from (rules.comparison_abort(value) for value in op.data if not 0 < value.scale < 1)


def _feature_limits(op: OperatorView, x: TensorView) -> Iterator[Refusal]:
    if (op.name, x.type) == ("PRELU", "FLOAT32"):
        yield from rules.rank_refusals(op, {"PRELU": 4})
    elif op.name == "CONCATENATION" and len(op.inputs) > table.MOST_CONCATENATED:
        yield f"TFLite Micro joins up to {table.MOST_CONCATENATED} inputs, not {len(op.inputs)}", None
    elif op.name == "GATHER_ND" and (indices := op.input(1)) and indices.shape:
        if indices.shape[-1] > table.MOST_COORDINATES:
            yield f"an index can have up to {table.MOST_COORDINATES} coordinates", indices
    elif op.name == "ADD_N":
        for value in op.data:
            if not value.is_quantized_like(x):
                yield f"the inputs must be quantised alike: this has {describe(value)}", value
    elif op.name == "STRIDED_SLICE":
        for name in ("ellipsis_mask", "new_axis_mask", "offset"):
            if op.options.get(name):
                yield f"TFLite Micro has no {name}", None
    elif op.name == "SOFTMAX" and (y := op.output) and (fixed := fixed_output(op, y)):
        slack = 1e-3 * fixed[0] * (y.type == "INT16")
        if abs(y.scale - fixed[0]) > slack or y.zero_point != fixed[1]:
            yield f"the output must have scale {fixed[0]} and zero point {fixed[1]}", y
    elif op.name == "SVDF":
        weights, bias, state = map(op.input, (2, 3, 4))
        if not bias:
            yield "it must list a bias, or the kernel crashes", None
        elif x.type == "INT8" and weights and state and abs(bias.scale - state.scale * weights.scale) >= 1e-5:
            yield "the bias's scale must be state scale x time weight scale", bias
    elif op.name == "TRANSPOSE" and (axes := op.input(1)) and min(axes.integers() or [0]) < 0:
        yield "axes cannot be negative", axes
    elif op.name == "UNIDIRECTIONAL_SEQUENCE_LSTM" and (
        len(op.inputs) != 24
        or not all(map(op.input, table.LSTM_GATES))
        or any(map(op.input, table.LSTM_EXTRAS))
    ):
        yield "it must list 24 inputs, with all four gates and no peephole, projection or layer norm", None
