"""Following the batch from the inputs, operator by operator.

In every tensor that it reaches, the batch must stay the outermost part of axis 0, and samples must not mix.
Each rule says whether an operator keeps it so, and rewrites the constants that pin its size.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tflparse.edit import indices
from tflparse.edit.indices import describe, present
from tflparse.edit.tensors import require_shape
from tflparse.errors import InputError, UnsupportedError, ValidationError
from tflparse.ir import Model, Operator, Shape, Tensor
from tflparse.options import options_of
from tflparse.values import encode_constant, read_constant

_MAX_SIZE = 2**31 - 1


def _require(condition: object, reason: str = "it works along the batch axis") -> None:
    if not condition:
        raise UnsupportedError(reason)


class BatchWalk:
    """The state of the walk, and what the rules may ask about the operator at hand."""

    operator: Operator
    options: dict[str, Any]
    output: Tensor  # the operator's first

    def __init__(self, model: Model, batched: set[int], old: int, new: int) -> None:
        self.model, self.graph, self.batched = model, model.subgraphs[0], batched
        self.old, self.new = old, new
        self.uses = Counter([*self.graph.outputs, *(i for op in self.graph.operators for i in op.inputs)])

    def follow(self, operator: Operator) -> None:
        if operator.name in ("SHAPE", "RANK"):
            return
        _require(operator.name in _RULES, "what it does with the batch is not known")
        outputs = present(operator.outputs)
        _require(outputs, "it has no output")
        self.operator, self.options = operator, options_of(operator)
        self.output = self.graph.tensors[outputs[0]]
        carriers, rule = _RULES[operator.name]
        for position, index in enumerate(operator.inputs):
            if index in self.batched and carriers is not None:
                _require(position in carriers, f"the batch reaches its operand {position}")
        for index in outputs:
            require_shape(self.graph, index)
            shape = self.graph.tensors[index].shape
            _require(shape and shape[0] % self.old == 0, f"{describe(self.graph, index)} has no batch axis")
        rule(self)
        self.batched.update(outputs)

    def scaled(self, size: int) -> int:
        scaled = size // self.old * self.new
        if scaled > _MAX_SIZE:
            raise InputError(f"a batch of {self.new:,} makes an axis longer than the format can hold")
        return scaled

    def operand(self, position: int) -> Tensor:
        if position >= len(self.operator.inputs) or self.operator.inputs[position] == -1:
            raise ValidationError(f"operand {position} is missing")
        return self.graph.tensors[self.operator.inputs[position]]

    def constant(self, position: int) -> list[int]:
        tensor = self.operand(position)
        _require(self.is_constant(tensor), f"its operand {position} is computed")
        is_plain = tensor.type in ("INT32", "INT64") and not tensor.sparsity
        _require(is_plain, f"its operand {position} does not hold plain integers")
        return read_constant(self.model, tensor).reshape(-1).tolist()

    def is_constant(self, tensor: Tensor) -> bool:
        return bool(len(self.model.data(tensor))) or 0 in tensor.shape

    def pin_first(self, position: int, value: int) -> None:
        """Set the first element of a constant operand; in a copy, if it has other uses."""
        _require(self.constant(position), f"its operand {position} is empty")
        values, inputs = [value, *self.constant(position)[1:]], list(self.operator.inputs)
        tensor = self.operand(position)
        self.uses[inputs[position]] -= 1
        if self.uses[inputs[position]]:
            inputs[position] = len(self.graph.tensors)
            tensor = Tensor(f"{tensor.name}/{inputs[position]}", tensor.type, tensor.shape)
            self.graph.tensors.append(tensor)
            self.operator.inputs = tuple(inputs)
        indices.store(self.model, tensor, encode_constant(values, tensor.type))

    def spares_batch(self, axes: Iterable[int], shape: Shape | None = None) -> None:
        rank = len(self.operand(0).shape if shape is None else shape)
        _require(all(axis not in (0, -rank) for axis in axes))


def _same_rows(walk: BatchWalk) -> None:
    _require(walk.operand(0).shape[:1] == walk.output.shape[:1] and len(walk.output.shape) > 1)


def _broadcast(walk: BatchWalk) -> None:
    for index in present(walk.operator.inputs):
        shape = walk.graph.tensors[index].shape
        reaches_batch = len(shape) == len(walk.output.shape)
        if index in walk.batched:
            _require(reaches_batch and shape[0] == walk.output.shape[0], "it broadcasts the batch")
        else:
            _require(not reaches_batch or shape[0] == 1, f"{describe(walk.graph, index)} has a fixed batch")


def _same_shapes(walk: BatchWalk, first: int = 0) -> None:
    """From `first` on, the operands are never broadcast."""
    _broadcast(walk)
    for index in present(walk.operator.inputs[first:]):
        _require(
            not walk.is_constant(walk.graph.tensors[index]),
            f"{describe(walk.graph, index)} has a fixed batch",
        )


def _matmul(walk: BatchWalk) -> None:
    if len(walk.output.shape) > 2:
        _broadcast(walk)
    else:
        inputs = walk.operator.inputs
        _require(inputs[1:] and inputs[1] not in walk.batched and not walk.options["adj_x"])


def _join(walk: BatchWalk) -> None:
    walk.spares_batch([walk.options["axis"]], walk.output.shape)
    for index in present(walk.operator.inputs):
        _require(index in walk.batched, f"{describe(walk.graph, index)} has a fixed batch")


def _gather(walk: BatchWalk) -> None:
    table, indices = walk.operand(0), walk.operand(1)
    in_table, in_indices = (index in walk.batched for index in walk.operator.inputs[:2])
    if walk.options["batch_dims"]:
        _require(in_table and in_indices and table.shape[0] == indices.shape[0])
    else:
        _require(in_table != in_indices and in_indices == (walk.options["axis"] in (0, -len(table.shape))))


def _resize_target(walk: BatchWalk, position: int) -> None:
    """The operand at `position` is the output's shape."""
    if not walk.is_constant(walk.operand(position)):
        _require((walk.output.shape_signature or ())[:1] == (-1,), "its computed shape has a fixed batch")
    elif walk.constant(position)[:1] != [-1]:
        walk.pin_first(position, walk.scaled(walk.output.shape[0]))


def _reshape(walk: BatchWalk) -> None:
    target: Sequence[int] = walk.options["new_shape"] or ()
    if len(present(walk.operator.inputs)) > 1 and len(walk.operand(1).shape) == 1:
        _resize_target(walk, 1)
    else:
        _require(target, "it has no target shape")
    if target and target[0] != -1:
        walk.operator.options["new_shape"] = (walk.scaled(walk.output.shape[0]), *target[1:])


def _slice(walk: BatchWalk) -> None:
    _same_rows(walk)
    _require(walk.constant(1)[:1] == [0])
    if walk.constant(2)[:1] != [-1]:
        walk.pin_first(2, walk.scaled(walk.output.shape[0]))


def _strided_slice(walk: BatchWalk) -> None:
    masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    first = {name: walk.options[f"{name}_mask"] & 1 for name in masks}
    _require(walk.operand(0).shape[:1] == walk.output.shape[:1])
    if first["ellipsis"]:
        sliced_axes = len(walk.constant(1)) - walk.options["new_axis_mask"].bit_count()
        _require(sliced_axes <= len(walk.operand(0).shape))
        return
    _require(not first["new_axis"] and not first["shrink_axis"] and walk.constant(3)[:1] == [1])
    _require(first["begin"] or walk.constant(1)[:1] == [0])
    if not first["end"]:
        walk.pin_first(2, walk.scaled(walk.output.shape[0]))


def _squeeze(walk: BatchWalk) -> None:
    # Without axes it drops every axis of size 1, so what it does depends on the batch size.
    _require(walk.options["squeeze_dims"], "it does not name its axes")
    walk.spares_batch(walk.options["squeeze_dims"])


def _recurrent(walk: BatchWalk) -> None:
    _require(not walk.options.get("time_major"), "its first axis is time")
    for index in present(walk.operator.inputs):
        tensor = walk.graph.tensors[index]
        if tensor.is_variable:
            _require(tensor.shape[:1] == walk.output.shape[:1], "its state has no batch axis")
            walk.batched.add(index)


_ELEMENTWISE = """
    ABS ADD BITWISE_XOR CAST CEIL COMPLEX_ABS COS DEQUANTIZE DIV ELU EQUAL EXP FAKE_QUANT FLOOR
    FLOOR_DIV FLOOR_MOD GELU GREATER GREATER_EQUAL HARD_SWISH IMAG LEAKY_RELU LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW PRELU QUANTIZE REAL
    RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RIGHT_SHIFT ROUND RSQRT SELECT_V2 SIGN SIN SQRT SQUARE
    SQUARED_DIFFERENCE SUB TANH ZEROS_LIKE
"""
_PER_SAMPLE = """
    AVERAGE_POOL_2D CONV_2D CONV_3D DEPTHWISE_CONV_2D DEPTH_TO_SPACE EMBEDDING_LOOKUP INSTANCE_NORM
    L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOG_SOFTMAX MAX_POOL_2D RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR RMS_NORM SOFTMAX SPACE_TO_DEPTH TOPK_V2
"""
_ALONG_AXES = """
    ARG_MAX ARG_MIN CUMSUM MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD REVERSE_V2 SUM
"""

# The operands that may carry the batch (None: any), and the rule.
_Rule = tuple[tuple[int, ...] | None, Callable[[BatchWalk], object]]
_GROUPS: dict[str, _Rule] = {
    _ELEMENTWISE: (None, _broadcast),
    _PER_SAMPLE: ((0,), _same_rows),
    _ALONG_AXES: ((0,), lambda walk: walk.spares_batch(walk.constant(1))),
    "ADD_N ATAN2": (None, _same_shapes),
    "BATCH_MATMUL": (None, _matmul),
    "BATCH_TO_SPACE_ND FULLY_CONNECTED SPACE_TO_BATCH_ND": (
        (0,),
        lambda walk: _require(len(walk.output.shape) > 1),
    ),
    "CONCATENATION PACK": (None, _join),
    "EXPAND_DIMS": ((0,), lambda walk: walk.spares_batch(walk.constant(1), walk.output.shape)),
    "GATHER": (None, _gather),
    "LSTM RNN SVDF UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN": ((0,), _recurrent),
    "MIRROR_PAD PAD PADV2": ((0,), lambda walk: _require(walk.constant(1)[:2] == [0, 0])),
    "RESHAPE": ((0,), _reshape),
    "SELECT": (None, lambda walk: _same_shapes(walk, 1)),
    "SLICE": ((0,), _slice),
    "SPLIT": ((1,), lambda walk: walk.spares_batch(walk.constant(0), walk.output.shape)),
    "SPLIT_V": ((0,), lambda walk: walk.spares_batch(walk.constant(2))),
    "SQUEEZE": ((0,), _squeeze),
    "STRIDED_SLICE": ((0,), _strided_slice),
    "TILE": ((0,), lambda walk: _require(walk.constant(1)[:1] == [1])),
    "TRANSPOSE": ((0,), lambda walk: _require(walk.constant(1)[:1] in ([0], [-len(walk.output.shape)]))),
    "TRANSPOSE_CONV": ((2,), lambda walk: _resize_target(walk, 0)),
    "UNPACK": ((0,), lambda walk: walk.spares_batch([walk.options["axis"]])),
}
_RULES = {name: rule for names, rule in _GROUPS.items() for name in names.split()}
