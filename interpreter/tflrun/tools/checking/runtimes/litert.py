"""What LiteRT 2.4 takes on the CPU."""

import math
from collections.abc import Iterator

from tflparse import ir
from tflparse.versions import required_version
from tflrun.numerics.fixed_point import power_of_two
from tflrun.prepare.types import BYTES, QUANTIZED
from tflrun.tools.checking.runtimes import kernel_rules as rules
from tflrun.tools.checking.runtimes import litert_table as table
from tflrun.tools.checking.runtimes import xnnpack
from tflrun.tools.checking.runtimes.kernel_rules import Refusal
from tflrun.tools.survey.parts import COMPARISONS, OperatorView, TensorView
from tflrun.tools.survey.survey import SurveyedGraph

_BIAS_TYPES = {"FLOAT32": ("FLOAT32",), "INT16": ("INT32", "INT64")}
# Where the auxiliary input is, and weights for it. Without those, it is the backward cell's input.
_AUXILIARY = {"BIDIRECTIONAL_SEQUENCE_LSTM": (39, 41), "BIDIRECTIONAL_SEQUENCE_RNN": (9, 10)}
# XNNPACK's kernels for float inputs with integer weights can be off, so no verdict rests on them.
_DYNAMIC_RANGE = "only the default delegate, XNNPACK, runs it, and only with its dynamic-range kernels on"


def needed_version(graph: SurveyedGraph, op: OperatorView) -> int:
    """A runtime must know the version that the file declares, and have the features that are used."""
    return max(op.operator.version, required_version(graph.subgraph, op.operator))


def tensor_refusals(model: ir.Model, graph: SurveyedGraph) -> Iterator[Refusal]:
    """Most are checked as a model loads, of unused tensors too."""
    read = {value.index for op in graph.operators for value in op.operands} - set(graph.subgraph.inputs)
    weights = {op.layer[1].index for op in graph.operators if op.layer}
    for value in graph.values:
        tensor, stored = value.tensor, value.tensor.quantization
        if value.kind == "constant" and not rules.is_stored(value) and value.index in read:
            yield "its data is in buffer 0, which LiteRT takes for empty", value
        if value.kind == "variable" and tensor.buffer and model.data(tensor):
            yield "a variable cannot have stored data", value
        yield from rules.negative_sizes(value)
        if stored and value.is_blockwise and value.index in weights:
            index = stored.details.get("scales", 0)
            if 0 <= index < len(graph.values) and graph.values[index].type != "FLOAT16":
                yield f"its blocks' scales must be FLOAT16, not {graph.values[index].type}", value
        elif stored and stored.scale and not stored.details_type:
            yield from ((message, value) for message in _miscounts(stored, tensor.shape))


def _miscounts(stored: ir.Quantization, shape: ir.Shape) -> Iterator[str]:
    count, axis = len(stored.scale), stored.quantized_dimension
    if len(stored.zero_point) != count:
        yield "it needs a zero point for each scale"
    if axis < 0 or 0 < len(shape) <= axis:
        yield f"its scales lie along axis {axis}, which it does not have"
    elif shape and count not in (1, shape[axis]):
        yield f"it needs 1 scale or {shape[axis]}, not {count}"


def load_refusals(op: OperatorView) -> Iterator[Refusal]:
    """All that counts in a subgraph that is never prepared. A custom operator can stay unresolved there."""
    if op.name in table.NEWEST_VERSIONS:
        oldest, newest = table.OLDEST_VERSIONS.get(op.name, 1), table.NEWEST_VERSIONS[op.name]
        if not oldest <= op.operator.version <= newest:
            yield f"it declares version {op.operator.version}, and LiteRT has {oldest} to {newest}", None
    elif op.operator.name != "CUSTOM":
        yield "LiteRT has no such operator", None


def refusals(op: OperatorView) -> Iterator[Refusal]:
    if not xnnpack.rescues(op):
        yield from _kernel_gaps(op)
    yield from load_refusals(op)
    if op.name not in table.NEWEST_VERSIONS:
        return
    yield from rules.shared_refusals(op)
    yield from rules.broadcast_refusals(op, table.HIGHEST_BROADCAST)
    yield from _blockwise_refusals(op)
    if op.name in table.SYMMETRIC:
        yield from rules.asymmetries(op)
    if op.name in table.COPYING:
        yield from rules.rescalings(op)
    if op.layer:
        yield from _layer_refusals(op, *op.layer[:3])
    if op.main and op.output:
        yield from _shape_refusals(op, op.main)
        yield from _operand_refusals(op, op.main, op.output)


def left_to_xnnpack(op: OperatorView) -> Iterator[Refusal]:
    """Why the built-in kernels refuse what the default delegate runs."""
    return _kernel_gaps(op) if xnnpack.rescues(op) else iter(())


def doubts(op: OperatorView) -> Iterator[Refusal]:
    """Why an operator that runs may give wrong results."""
    x, second, options = op.main, op.input(1), op.options
    if activation := rules.ignored_activation(op):
        yield f"LiteRT ignores the fused activation {activation}", None
    yield from rules.missing_scales(op, "LiteRT")
    if not (x and second):
        return
    is_hybrid = x.type == "FLOAT32" and "INT" in second.type
    if op.name in COMPARISONS.split():
        if _scales_to_compare(op, x) and max(x.scale, second.scale) > 1:
            yield "LiteRT compares wrongly at a scale over 1", x if x.scale > 1 else second
        elif x.type == "INT16" and not _scales_to_compare(op, x) and x.scale != second.scale:
            yield "LiteRT compares INT16 as stored, though the scales differ", second
    elif op.name == "BATCH_MATMUL" and not is_hybrid and (second.type != x.type or len(second.scales) > 1):
        yield "in integers, LiteRT misreads a second operand that is per-channel or of another type", second
    elif op.name == "CONV_2D" and (x.type, second.type) == ("UINT8", "INT8"):
        yield "LiteRT reads these weights as UINT8", second
    elif op.name == "DEPTHWISE_CONV_2D" and is_hybrid and len(second.scales) == 1:
        yield "on a float input, LiteRT misreads weights with only one scale", second
    elif (op.name, second.type) in (("TRANSPOSE", "INT64"), ("PRELU", "INT16")):
        yield f"LiteRT misreads {second.type} here", second
    elif op.name == "BIDIRECTIONAL_SEQUENCE_RNN" and (
        is_hybrid if options.get("time_major") else op.input(9)
    ):
        yield "LiteRT feeds the backward cell the wrong steps of the sequence", None


def _scales_to_compare(op: OperatorView, x: TensorView) -> bool:
    return x.type in BYTES or (x.type == "INT16" and bool(x.scales) and op.name in ("EQUAL", "NOT_EQUAL"))


def _kernel_gaps(op: OperatorView) -> Iterator[Refusal]:
    """The refusals that do not matter if a delegate takes the operator."""
    if op.name.startswith("CUSTOM:Flex"):
        yield "it is a TensorFlow operator, which needs the Flex delegate", None
    elif op.name not in table.NEWEST_VERSIONS and op.operator.name == "CUSTOM":
        yield "it is a custom operator, which the application must register", None
    yield from rules.type_refusals(op, table.TYPES, "LiteRT")
    yield from rules.rank_refusals(op, table.HIGHEST_RANKS)
    yield from rules.bias_scale_refusals(op)
    if op.name in ("REDUCE_MAX", "REDUCE_MIN"):
        yield from rules.rescalings(op)
    elif op.name == "LOGISTIC" and op.output and op.output.type in BYTES and op.output.scale != 1 / 256:
        yield "the output's scale must be exactly 1/256", op.output


def _shape_refusals(op: OperatorView, x: TensorView) -> Iterator[Refusal]:
    shapes = {value.shape for value in op.inputs if value and value.shape is not None}
    if op.name in table.SAME_SHAPES and len(shapes) > 1:
        yield "its operands must have one shape, since LiteRT does not broadcast them", None
    elif op.name == "LOCAL_RESPONSE_NORMALIZATION" and x.rank not in (None, 4):
        yield f"the rank must be 4, not {x.rank}", x
    elif op.name == "SPARSE_TO_DENSE" and op.output and (op.output.rank or 0) > 4:
        yield f"the rank must be at most 4, not {op.output.rank}", op.output
    elif op.name == "RESHAPE" and not op.options.get("new_shape") and op.output and op.output.rank:
        yield from rules.index_refusals(op, {"RESHAPE": (1,)})


def _operand_refusals(op: OperatorView, x: TensorView, y: TensorView) -> Iterator[Refusal]:
    if op.name in ("ARG_MAX", "ARG_MIN", "SHAPE"):
        option = op.options.get("out_type" if op.name == "SHAPE" else "output_type")
        if option not in (None, "INT32", "INT64"):
            yield f"its options must give the output's type as INT32 or INT64, not {option}", y
    elif op.name in COMPARISONS.split() and _scales_to_compare(op, x):
        yield from (rules.comparison_abort(value) for value in op.data if value.scale in (0, 1))
    elif op.name == "BATCH_MATMUL" and x.type == "FLOAT32" and any(op.data[-1].zero_points):
        yield "integer weights for a float input must have the zero point 0", op.data[-1]
    elif op.name in ("ADD", "SUB") and x.type == "INT16":
        yield from _shifted_sum_refusals(op, y)
    elif (op.name, y.type) == ("SCATTER_ND", "INT16"):
        yield "LiteRT does not have it for INT16", y
    elif (op.name, x.type, y.type) == ("QUANTIZE", "INT16", "UINT8"):
        yield "LiteRT does not convert INT16 to UINT8", y
    elif op.name == "SQUARED_DIFFERENCE" and x.type == "INT8" and y.scale:
        if max(value.scale for value in op.data) ** 2 >= 4096 * y.scale:
            yield "the kernel aborts unless each input's scale, squared, is under 4096 times the output's", y
    elif op.name == "SVDF" and x.type == "INT8":
        if op.options.get("fused_activation_function") != "RELU":
            yield "in INT8 its activation must be RELU", None
        if (state := op.input(4)) and state.type != "INT16":
            yield f"its state must be INT16, not {state.type}, or the kernel overruns it", state
    elif op.name in _AUXILIARY:
        second, weights = map(op.input, _AUXILIARY[op.name])
        if second and not weights and (second.shape or ())[-1:] != (x.shape or ())[-1:]:
            yield "the backward cell's input must be as wide as the forward cell's", second
    elif op.name in ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM") and x.type == "INT8":
        for weights in filter(None, op.inputs[1:9]):
            if weights.kind != "constant":
                yield "in INT8 its weights must be stored constants", weights


def _shifted_sum_refusals(op: OperatorView, y: TensorView) -> Iterator[Refusal]:
    """Where all scales are powers of two, the kernel only shifts one input to the right."""
    if not (op.operator.options_type and op.options.get("pot_scale_int16")):
        return
    values = (*op.data, y)
    *exponents, output = (power_of_two(x.scale) if 0 < x.scale < math.inf else None for x in values)
    if output is None or None in exponents:
        return
    opening = "with pot_scale_int16 and scales that are powers of two,"
    if output not in exponents or any((each or 0) > output for each in exponents):
        yield f"{opening} the output's must be the larger of the inputs'", y
    elif op.name == "ADD" and len({x.size for x in values} - {None}) > 1:
        yield f"{opening} the kernel aborts instead of broadcasting", None


def _layer_refusals(
    op: OperatorView, x: TensorView, weights: TensorView, bias: TensorView | None
) -> Iterator[Refusal]:
    is_dense, is_hybrid = op.name == "FULLY_CONNECTED", x.type == "FLOAT32" and "INT" in weights.type
    if op.name == "CONV_2D" and not bias:
        yield "it must list a bias", None
    elif op.name == "DEPTHWISE_CONV_2D" and len(op.inputs) < 3 and x.type != "INT16":
        yield "it must list a bias, or the kernel crashes", None
    elif is_dense and not is_hybrid and (activation := rules.unclamped_activation(op)):
        yield f"it cannot have the fused activation {activation}", None
    checks_bias = not is_dense and x.type in QUANTIZED and (op.name, x.type) != ("TRANSPOSE_CONV", "UINT8")
    if bias and checks_bias and len(bias.scales) == 1 and bias.zero_point:
        yield "the bias's zero point must be 0", bias
    if x.type == "UINT8" and not is_dense and weights.type != "UINT8" and op.name != "CONV_2D":
        yield f"UINT8 input needs UINT8 weights, not {weights.type}", weights
    if len(weights.scales) > 1 and x.type in QUANTIZED:
        if "UINT8" in (x.type, weights.type):
            yield "with UINT8 the weights cannot be per-channel", weights
        elif is_dense and weights.axis:
            yield "the weights' scales must lie along axis 0", weights
    if bias and bias.type not in (types := _BIAS_TYPES.get(x.type, (bias.type,))):
        yield f"the bias must be {' or '.join(types)}, not {bias.type}", bias
    is_checked = (is_hybrid or weights.type != "INT8") if is_dense else op.name == "CONV_2D" and not is_hybrid
    if is_checked and weights.type != "UINT8" and any(weights.zero_points):
        yield "the weights' zero point must be 0", weights
    is_grouped = op.name == "CONV_2D" and x.shape and weights.shape and x.shape[-1] != weights.shape[-1]
    if is_grouped and is_hybrid and (weights.type == "UINT8" or len(weights.scales) == 1):
        note = f"; {_DYNAMIC_RANGE}" if weights.type == "INT8" else ""
        yield f"with groups and a float input, the weights must be signed and per-channel{note}", weights


def _blockwise_refusals(op: OperatorView) -> Iterator[Refusal]:
    weights = op.input(1 if op.name != "DEQUANTIZE" else 0)
    if not weights or not weights.is_blockwise:
        return
    if op.name == "EMBEDDING_LOOKUP":
        if weights.type not in ("INT4", "INT2"):
            yield f"a blockwise table must be INT4 or INT2, not {weights.type}", weights
    elif op.name == "DEQUANTIZE":
        yield "LiteRT cannot dequantise blocks", weights
    elif op.name == "FULLY_CONNECTED" and op.main and weights.rank == 2 and weights.shape:
        if (op.main.type, weights.type) != ("FLOAT32", "INT4"):
            yield f"blockwise weights must be INT4 on FLOAT32, not {weights.type} on {op.main.type}", weights
        elif weights.shape[0] < 4 or weights.shape[1] < 32:
            note = f"; {_DYNAMIC_RANGE}" if weights.shape[1] % 32 == 0 else ""
            yield f"blockwise weights need at least 4 rows and 32 columns{note}", weights
