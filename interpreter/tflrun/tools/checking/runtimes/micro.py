"""What TFLite Micro's reference kernels take."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from tflparse import ir, metadata
from tflrun.prepare.types import QUANTIZED
from tflrun.tools.checking.quantization import FIXED_OUTPUTS, describe, fixed_output, is_misread
from tflrun.tools.checking.runtimes import kernel_rules as rules
from tflrun.tools.checking.runtimes.kernel_rules import SHORT_TYPES, Refusal
from tflrun.tools.survey.parts import CHANNEL_AXIS, COMPARISONS, OperatorView, TensorView, by_name

_SIGNAL = """
    Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSquareRoot FilterBankSpectralSubtraction
    Framer Irfft OverlapAdd PCAN Rfft Stacker Window
"""
# MicroMutableOpResolver's methods are named after their operators, except for these.
METHODS = {f"CUSTOM:Signal{name}": name for name in _SIGNAL.split()} | {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "CUSTOM:CIRCULAR_BUFFER": "CircularBuffer",
    "CUSTOM:TFLM_DECODE": "Decode",
    "CUSTOM:TFLite_Detection_PostProcess": "DetectionPostprocess",
    "CUSTOM:ethos-u": "EthosU",
}
# Every operator, with the types of its main input; empty where it takes any, or its types are fixed.
TYPES: dict[str, str] = dict.fromkeys(METHODS, "") | by_name(
    {
        "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE "
        "CUSTOM:TFLite_Detection_PostProcess": "f32",
        "ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER "
        "GATHER_ND HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN "
        "RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF": "f32 i8",
        "ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED "
        "LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 "
        "SOFTMAX SUM TANH TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM": "f32 i8 i16",
        "DIV": "f32 i8 i32",
        "ADD DYNAMIC_UPDATE_SLICE FILL MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB "
        "UNPACK": "f32 i8 i16 i32",
        "SLICE STRIDED_SLICE": "f32 i8 i16 i32 bool",
        "CAST": "f32 i8 i16 i32 u32 bool",
        "GREATER MAXIMUM MINIMUM PACK": "f32 i8 i16 i32 i64",
        "CONCATENATION": "f32 i8 i16 i32 i64 bool",
        "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE": "f32 i8 i32 i64",
        "EQUAL NOT_EQUAL": "f32 i8 i32 i64 bool",
        "REVERSE_V2": "f32 i8 u8 i16 i32 i64 bool",
        "QUANTIZE": "f32 i8 u8 i16 i32",
        "DEQUANTIZE": "i8 u8 i16",
        "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL": "bool",
        "ASSIGN_VARIABLE BROADCAST_ARGS BROADCAST_TO CALL_ONCE IF READ_VARIABLE RESHAPE SHAPE SQUEEZE "
        "VAR_HANDLE WHILE": "",
    }
)
# Inputs that decide an output's shape, and must therefore be stored in the file.
_CONSTANT_INPUTS = by_name(
    {
        "PAD PADV2 TRANSPOSE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR EXPAND_DIMS BROADCAST_TO": (1,),
        "SPLIT FILL": (0,),
        "SPLIT_V": (2,),
        "STRIDED_SLICE": (1, 2, 3),
    }
)
_HIGHEST_RANKS = {
    "BROADCAST_TO": 5,
    "TRANSPOSE": 5,
    "STRIDED_SLICE": 4,
    "REVERSE_V2": 6,
    "L2_NORMALIZATION": 4,
}
_OUTPUT_TYPES = by_name(
    {"ARG_MAX ARG_MIN SHAPE": ("INT32",), "CAST": ("FLOAT32", "INT8", "INT16", "INT32", "UINT32", "BOOL")}
)
_WEIGHTED = (*CHANNEL_AXIS, "BATCH_MATMUL", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
_SYMMETRIC = ("ABS", "BATCH_MATMUL", "LOGISTIC", "MUL", "RELU", "RSQRT", "SOFTMAX", "TANH")  # in INT16
# How far the output's scale may be from the input's.
_COPYING = by_name({"AVERAGE_POOL_2D MAX_POOL_2D": 1e-6, "REDUCE_MAX REDUCE_MIN": 0})
_LSTM_GATES = (*range(1, 9), *range(12, 16))
_LSTM_EXTRAS = (9, 10, 11, 16, 17, *range(20, 24))


def offline_plan(model: ir.Model) -> list[int] | None:
    """Each tensor's offset in the arena, through all subgraphs, or -1 where the planner is to choose."""
    plan = metadata.entry(model, "OfflineMemoryAllocation")
    if plan is None:
        return None
    count = int.from_bytes(plan[8:12], "little")  # after a version and a subgraph
    return np.frombuffer(plan, "<i4", len(plan) // 4)[3 : 3 + count].tolist()


def refusals(op: OperatorView) -> Iterator[Refusal]:
    if op.name not in TYPES:
        advice = "; the firmware must supply it to AddCustom" if op.operator.name == "CUSTOM" else ""
        yield f"TFLite Micro has no such operator{advice}", None
        return
    yield from rules.type_refusals(op, TYPES, "TFLite Micro")
    yield from rules.shared_refusals(op)
    yield from rules.bias_scale_refusals(op)
    if op.name in _SYMMETRIC:
        yield from rules.asymmetries(op)
    if op.name in _COPYING:
        yield from rules.rescalings(op, _COPYING[op.name])
    for value in filter(None, op.outputs):
        if 0 in value.tensor.shape and value.tensor.shape != (0,):  # that is an old way to write a scalar
            yield "TFLite Micro takes an empty output for a dynamic one, and has none", value
    yield from tensor_refusals(op.operands)
    for operand in map(op.input, _CONSTANT_INPUTS.get(op.name, ())):
        if operand and operand.kind != "constant":
            yield "this input must be a stored constant", operand
    if op.main and op.output:
        yield from _type_limits(op, op.main, op.output)
        yield from _feature_limits(op, op.main)
        for message, blamed in _misreadings(op, op.main, op.output):
            yield f"the results would be wrong: TFLite Micro {message}", blamed


def tensor_refusals(values: Iterable[TensorView]) -> Iterator[Refusal]:
    for value in values:
        if value.tensor.sparsity or value.type in ("STRING", "INT2"):
            yield f"TFLite Micro has no {'sparse' if value.tensor.sparsity else value.type} tensors", value
        elif value.is_blockwise:
            yield "TFLite Micro has no blockwise quantisation", value


def doubts(op: OperatorView) -> Iterator[Refusal]:
    """Why an operator that runs may give wrong results."""
    yield from rules.missing_scales(op, "TFLite Micro")
    is_first = all(value.operand for value in op.inputs if value)  # of those whose shapes are open
    if is_first and op.name in TYPES and op.operator.name != "CUSTOM" and op.output and not op.output.operand:
        declared = list(op.output.tensor.shape)
        yield f"its shape is known only as it runs, and TFLite Micro keeps it at {declared}", op.output


def _misreadings(op: OperatorView, x: TensorView, y: TensorView) -> Iterator[Refusal]:
    """What the kernels neither handle nor check for."""
    second = op.input(1)
    if activation := _ignored_activation(op, x):
        yield f"ignores the fused activation {activation}", None
    if op.name in ("DEQUANTIZE", "EMBEDDING_LOOKUP") and y.type == "FLOAT32" and len(set(x.scales)) > 1:
        yield "uses the first scale for every channel", x
    elif op.name in ("PAD", "PADV2") and second and second.type != "INT32":
        yield "reads the paddings as INT32", second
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
    if TYPES[op.name] and x.type not in SHORT_TYPES.values():
        yield f"TFLite Micro does not have it for {x.type}", x
    if y.type not in _OUTPUT_TYPES.get(op.name, (y.type,)):
        yield f"the output must be {' or '.join(_OUTPUT_TYPES[op.name])}, not {y.type}", y
    second = op.input(2 if op.name.endswith("LSTM") else 1)
    if op.name in _WEIGHTED and second:
        is_wide = op.layer and second.type == "INT16"
        if x.type == "FLOAT32" != second.type or (x.type, second.type) == ("INT16", "INT4") or is_wide:
            yield f"TFLite Micro has no kernel for {x.type} input with {second.type} weights", second
        elif op.name == "BATCH_MATMUL" and second.type != x.type:
            yield f"both operands must be {x.type}, not {second.type}", second
        elif op.name == "FULLY_CONNECTED" and second.type == "INT4" and len(second.scales) > 1:
            yield "INT4 weights cannot be per-channel", second
    elif op.name in ("GATHER", "GATHER_ND") and second and second.type != "INT32":
        yield f"the indices must be INT32, not {second.type}", second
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
    highest = 4 if (op.name, x.type) == ("PRELU", "FLOAT32") else _HIGHEST_RANKS.get(op.name)
    if highest and (x.rank or 0) > highest:
        yield f"the rank must be at most {highest}, not {x.rank}", x
    if op.name == "STRIDED_SLICE":
        for name in ("ellipsis_mask", "new_axis_mask", "offset"):
            if op.options.get(name):
                yield f"TFLite Micro has no {name}", None
    elif op.name == "RESHAPE" and (y := op.output) and not y.operand and x.size is not None:
        if x.size != y._replace(shape=y.tensor.shape[:64]).size:
            yield f"TFLite Micro infers no shapes, so it must be declared with {x.size} elements", y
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
        len(op.inputs) != 24 or not all(map(op.input, _LSTM_GATES)) or any(map(op.input, _LSTM_EXTRAS))
    ):
        yield "it must list 24 inputs, with all four gates and no peephole, projection or layer norm", None
