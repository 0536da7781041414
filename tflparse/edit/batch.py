"""Changing the batch size.

The batch is followed from the inputs, operator by operator. In every tensor that it reaches it must stay
the outermost part of axis 0, and samples must not mix. Each rule below says whether an operator keeps it so,
and rewrites the constants that pin its size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tflparse.edit import references
from tflparse.edit.references import describe, present
from tflparse.edit.tensors import require_shape
from tflparse.errors import InputError, UnsupportedError, ValidationError
from tflparse.ir import Model, Operator, Shape, Tensor
from tflparse.options import options_of
from tflparse.values import encode_constant, read_constant

_MAX_SIZE = 2**31 - 1


def set_batch_size(model: Model, size: int) -> Model:
    """The model for `size` samples at a time. Axis 0 of every input, scalars aside, is the batch."""
    if size < 1:
        raise InputError(f"the batch size must be at least 1, not {size}")
    references.find_subgraph(model, 0)
    references.check_references(model)
    edited = references.clone(model)
    references.drop_unused_buffers(edited)  # so that no stray index can come to mean a buffer that we add
    graph = edited.subgraphs[0]
    batched = {i for i in graph.inputs if graph.tensors[i].shape and not len(edited.data(graph.tensors[i]))}
    sizes = sorted({graph.tensors[index].shape[0] for index in batched})
    if len(sizes) != 1 or sizes[0] < 1:
        raise UnsupportedError(f"the inputs share no batch: their first axes have sizes {sizes}")
    change = _Change(edited, batched, sizes[0], size)
    for number, operator in enumerate(graph.operators):
        if batched.intersection(operator.inputs):
            try:
                change.follow(operator)
            except (UnsupportedError, ValidationError) as error:
                where = f"operator {number} ({operator.label})"
                raise type(error)(f"cannot change the batch size at {where}: {error}") from None
    for tensor in (graph.tensors[index] for index in batched):
        tensor.shape = (change.scaled(tensor.shape[0]), *tensor.shape[1:])
        if tensor.shape_signature and tensor.shape_signature[0] != -1:
            tensor.shape_signature = (tensor.shape[0], *tensor.shape_signature[1:])
    # A memory plan made for the old sizes would make tensors overlap.
    edited.metadata = [entry for entry in edited.metadata if entry.name != "OfflineMemoryAllocation"]
    references.drop_unused_tensors(edited, 0)
    references.drop_unused_buffers(edited)
    return edited


def _require(condition: object, reason: str = "it works along the batch axis") -> None:
    if not condition:
        raise UnsupportedError(reason)


class _Change:
    """The state of the walk, and what the rules may ask about the operator at hand."""

    def __init__(self, model: Model, batched: set[int], old: int, new: int) -> None:
        self.model, self.graph, self.batched, self.old, self.new = (
            model,
            model.subgraphs[0],
            batched,
            old,
            new,
        )

    def follow(self, operator: Operator) -> None:
        if operator.name in ("SHAPE", "RANK"):
            return
        _require(operator.name in _RULES, "what it does with the batch is not known")
        outputs = present(operator.outputs)
        _require(outputs, "it has no output")
        self.operator, self.options, self.output = (
            operator,
            options_of(operator),
            self.graph.tensors[outputs[0]],
        )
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
        values = read_constant(self.model, tensor)
        _require(values.dtype.kind in "iu", f"its operand {position} does not hold integers")
        return values.reshape(-1).tolist()

    def is_constant(self, tensor: Tensor) -> bool:
        return bool(len(self.model.data(tensor))) or 0 in tensor.shape

    def pin_first(self, position: int, value: int) -> None:
        """Set a constant operand's first element, in a copy, as other operators may share it."""
        old, values = self.operand(position), [value, *self.constant(position)[1:]]
        self.model.buffers.append(encode_constant(np.array(values), old.type))
        name = f"{old.name}/batch_{self.new}_{len(self.graph.tensors)}"
        self.graph.tensors.append(Tensor(name, old.type, old.shape, len(self.model.buffers) - 1))
        inputs = list(self.operator.inputs)
        inputs[position] = len(self.graph.tensors) - 1
        self.operator.inputs = tuple(inputs)

    def spares_batch(self, axes: Iterable[int], shape: Shape | None = None) -> None:
        rank = len(self.operand(0).shape if shape is None else shape)
        _require(all(axis not in (0, -rank) for axis in axes))


def _same_rows(c: _Change) -> None:
    _require(c.operand(0).shape[:1] == c.output.shape[:1] and len(c.output.shape) > 1)


def _broadcast(c: _Change) -> None:
    for index in present(c.operator.inputs):
        shape = c.graph.tensors[index].shape
        reaches_batch = len(shape) == len(c.output.shape)
        if index in c.batched:
            _require(reaches_batch and shape[0] == c.output.shape[0], "it broadcasts the batch")
        else:
            _require(not reaches_batch or shape[0] == 1, f"{describe(c.graph, index)} has a fixed batch")


def _matmul(c: _Change) -> None:
    if len(c.output.shape) > 2:
        _broadcast(c)
    else:
        _require(c.operator.inputs[1:] and c.operator.inputs[1] not in c.batched and not c.options["adj_x"])


def _join(c: _Change) -> None:
    c.spares_batch([c.options["axis"]], c.output.shape)
    for index in present(c.operator.inputs):
        _require(index in c.batched, f"{describe(c.graph, index)} has a fixed batch")


def _gather(c: _Change) -> None:
    table, indices = c.operand(0), c.operand(1)
    in_table, in_indices = (index in c.batched for index in c.operator.inputs[:2])
    if c.options["batch_dims"]:
        _require(in_table and in_indices and table.shape[0] == indices.shape[0])
    else:
        _require(in_table != in_indices and in_indices == (c.options["axis"] in (0, -len(table.shape))))


def _resize_target(c: _Change, position: int) -> None:
    """The operand at `position` is the output's shape."""
    if not c.is_constant(c.operand(position)):
        _require((c.output.shape_signature or ())[:1] == (-1,), "its computed shape has a fixed batch")
    elif c.constant(position)[:1] != [-1]:
        c.pin_first(position, c.scaled(c.output.shape[0]))


def _reshape(c: _Change) -> None:
    target: Sequence[int] = c.options["new_shape"] or ()
    if len(present(c.operator.inputs)) > 1 and len(c.operand(1).shape) == 1:
        _resize_target(c, 1)
    else:
        _require(target, "it has no target shape")
    if target and target[0] != -1:
        c.operator.options["new_shape"] = (c.scaled(c.output.shape[0]), *target[1:])


def _slice(c: _Change) -> None:
    _same_rows(c)
    _require(c.constant(1)[:1] == [0])
    if c.constant(2)[:1] != [-1]:
        c.pin_first(2, c.scaled(c.output.shape[0]))


def _strided_slice(c: _Change) -> None:
    first = {
        name: c.options[f"{name}_mask"] & 1
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    }
    _require(c.operand(0).shape[0] == c.output.shape[0])
    if first["ellipsis"]:
        _require(len(c.constant(1)) - c.options["new_axis_mask"].bit_count() <= len(c.operand(0).shape))
        return
    _require(not first["new_axis"] and not first["shrink_axis"] and c.constant(3)[:1] == [1])
    _require(first["begin"] or c.constant(1)[:1] == [0])
    if not first["end"]:
        c.pin_first(2, c.scaled(c.output.shape[0]))


def _squeeze(c: _Change) -> None:
    # Without axes it drops every axis of size 1, so what it does depends on the batch size.
    _require(c.options["squeeze_dims"], "it does not name its axes")
    c.spares_batch(c.options["squeeze_dims"])


def _recurrent(c: _Change) -> None:
    _require(not c.options.get("time_major"), "its first axis is time")
    for index in present(c.operator.inputs):
        if c.graph.tensors[index].is_variable:
            _require(c.graph.tensors[index].shape[:1] == c.output.shape[:1], "its state has no batch axis")
            c.batched.add(index)


_ELEMENTWISE = """
    ABS ADD ADD_N ATAN2 BITWISE_XOR CAST CEIL COMPLEX_ABS COS DEQUANTIZE DIV ELU EQUAL EXP FAKE_QUANT FLOOR
    FLOOR_DIV FLOOR_MOD GELU GREATER GREATER_EQUAL HARD_SWISH IMAG LEAKY_RELU LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW PRELU QUANTIZE REAL
    RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RIGHT_SHIFT ROUND RSQRT SELECT SELECT_V2 SIGN SIN SQRT SQUARE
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
_Rule = tuple[tuple[int, ...] | None, Callable[[_Change], object]]
_GROUPS: dict[str, _Rule] = {
    _ELEMENTWISE: (None, _broadcast),
    _PER_SAMPLE: ((0,), _same_rows),
    _ALONG_AXES: ((0,), lambda c: c.spares_batch(c.constant(1))),
    "BATCH_MATMUL": (None, _matmul),
    "BATCH_TO_SPACE_ND FULLY_CONNECTED SPACE_TO_BATCH_ND": (
        (0,),
        lambda c: _require(len(c.output.shape) > 1),
    ),
    "CONCATENATION PACK": (None, _join),
    "EXPAND_DIMS": ((0,), lambda c: c.spares_batch(c.constant(1), c.output.shape)),
    "GATHER": (None, _gather),
    "LSTM RNN SVDF UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN": ((0,), _recurrent),
    "MIRROR_PAD PAD PADV2": ((0,), lambda c: _require(c.constant(1)[:2] == [0, 0])),
    "RESHAPE": ((0,), _reshape),
    "SLICE": ((0,), _slice),
    "SPLIT": ((1,), lambda c: c.spares_batch(c.constant(0), c.output.shape)),
    "SPLIT_V": ((0,), lambda c: c.spares_batch(c.constant(2))),
    "SQUEEZE": ((0,), _squeeze),
    "STRIDED_SLICE": ((0,), _strided_slice),
    "TILE": ((0,), lambda c: _require(c.constant(1)[:1] == [1])),
    "TRANSPOSE": ((0,), lambda c: _require(c.constant(1)[:1] in ([0], [-len(c.output.shape)]))),
    "TRANSPOSE_CONV": ((2,), lambda c: _resize_target(c, 0)),
    "UNPACK": ((0,), lambda c: c.spares_batch([c.options["axis"]])),
}
_RULES = {name: rule for names, rule in _GROUPS.items() for name in names.split()}
