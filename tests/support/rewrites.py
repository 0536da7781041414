"""Edits that leave what a network computes as it is."""

import dataclasses

import numpy as np

from tests.support.surgery import LAYERS, activation, along, channel_axis


def rename(p):
    """Every name points at another tensor."""
    for tensor, name in zip(p.tensors, p.rng.permutation([x.name for x in p.tensors]).tolist(), strict=True):
        tensor.name = name


def reorder(p):
    """Another order of running, another numbering of the tensors, and no names."""
    waiting, p.graph.operators = p.graph.operators, []
    while waiting:
        pending = {index for operator in waiting for index in operator.outputs}
        ready = p.pick(at for at, operator in enumerate(waiting) if pending.isdisjoint(operator.inputs))
        p.graph.operators.append(waiting.pop(ready))
    order = p.rng.permutation(len(p.tensors)).tolist()
    moved = {old: new for new, old in enumerate(order)} | {-1: -1}
    p.tensors[:] = [dataclasses.replace(p.tensors[old], name="") for old in order]
    for each in (*p.graph.operators, p.graph):
        each.inputs, each.outputs = tuple(map(moved.get, each.inputs)), tuple(map(moved.get, each.outputs))
    p.model.signatures = []


def unfuse_activations(p):
    p.pick(fused := [x for x in p.graph.operators if activation(x) in ("RELU", "RELU6")])
    for operator in fused:
        p.append(operator, activation(operator))
        operator.options["fused_activation_function"] = "NONE"


def _float_layers(p):
    return [layer for layer in p.layers() if p.tensors[layer.inputs[1]].type == "FLOAT32"]


def unfuse_bias(p):
    layer = p.pick(x for x in _float_layers(p) if p.is_constant((*x.inputs, -1)[2]))
    p.append(layer, "ADD", p.constant(p.values(layer.inputs[2])), fused_activation_function=activation(layer))
    p.edit(layer, 2, np.zeros_like)
    layer.options["fused_activation_function"] = "NONE"


def unfold_batch_norm(p):
    """The layer keeps the name, as after a converter's folding."""
    layer = p.pick(x for x in _float_layers(p) if p.is_constant((*x.inputs, -1)[2]))
    count, result = len(p.values(layer.inputs[2])), layer.outputs[0]
    gains, offsets = p.rng.uniform(0.3, 4, count), p.rng.normal(size=count)
    p.edit(layer, 1, lambda weights: weights / along(gains, channel_axis(layer), weights.ndim))
    p.edit(layer, 2, lambda bias: (bias - offsets) / gains)
    p.append(layer, "ADD", p.constant(offsets), fused_activation_function=activation(layer))
    p.append(layer, "MUL", p.constant(gains), fused_activation_function="NONE")
    layer.options["fused_activation_function"] = "NONE"
    p.tensors[layer.outputs[0]].name, p.tensors[result].name = p.tensors[result].name, "normalized"


def _chain(p, seconds=LAYERS):
    """Two layers in a row, between which a positive factor passes unchanged."""
    layers = p.layers()
    return p.pick(
        (first, second)
        for first in layers
        if activation(first) in ("NONE", "RELU") and (second := p.sole_reader(first))
        if second.name in seconds and any(second is layer for layer in layers)
    )


def move_a_factor(p):
    first, second = _chain(p)
    factor = p.pick([0.2, 1.3, 3.0])
    p.multiply(first, 1, factor), p.multiply(first, 2, factor), p.multiply(second, 1, 1 / factor)
    if p.is_quantized(first.outputs[0]):
        p.rescale(first.outputs[0], factor)


def equalize_channels(p):
    first, second = _chain(p)
    p.pick([first] * all(p.tensors[layer.inputs[1]].type == "FLOAT32" for layer in (first, second)))
    gains = p.rng.uniform(0.25, 4, p.tensors[first.outputs[0]].shape[-1])
    p.edit(first, 1, lambda weights: weights * along(gains, channel_axis(first), weights.ndim))
    p.edit(first, 2, lambda bias: bias * gains)
    p.edit(second, 1, lambda weights: weights / gains)


def permute_channels(p):
    first, second = _chain(p, ("CONV_2D", "FULLY_CONNECTED"))
    p.pick([first] * (first.name != "DEPTHWISE_CONV_2D"))
    order = p.rng.permutation(p.tensors[first.outputs[0]].shape[-1])
    for position in 1, 2:
        p.edit(first, position, lambda values: values[order])
        stored = (
            p.tensors[first.inputs[position]].quantization if p.is_constant(first.inputs[position]) else None
        )
        if stored and len(stored.scale) > 1:
            stored.scale = tuple(stored.scale[at] for at in order)
    p.edit(second, 1, lambda weights: weights[..., order])


def add_reshapes(p):
    layer = p.pick(p.layers())
    shape = p.tensors[layer.outputs[0]].shape
    p.append(layer, "RESHAPE", p.constant(shape, "INT32"))
    p.append(layer, "RESHAPE", p.constant([-1], "INT32"))
    flat = p.tensors[p.sole_reader(layer).outputs[0]]
    flat.shape, flat.shape_signature = (int(np.prod(shape)),), None


def add_a_round_trip(p):
    """Through floats, as around an operator that has no quantised kernel."""
    layer = p.pick(x for x in p.layers() if p.is_quantized(x.outputs[0]))
    p.append(layer, "QUANTIZE")
    real = p.tensors[p.append(layer, "DEQUANTIZE").outputs[0]]
    real.type, real.quantization = "FLOAT32", None


def swap_operands(p):
    p.pick(operators := p.operators("ADD", "MUL"))
    for operator in operators:
        operator.inputs = operator.inputs[::-1]


def move_beta_into_the_scores(p):
    softmaxes = ((x, p.sole_reader(x)) for x in p.layers() if activation(x) == "NONE")
    layer, softmax = p.pick(pair for pair in softmaxes if pair[1] and pair[1].name == "SOFTMAX")
    p.multiply(layer, 1, 4.0), p.multiply(layer, 2, 4.0)
    softmax.options["beta"] /= 4
    if p.is_quantized(layer.outputs[0]):
        p.rescale(layer.outputs[0], 4.0)


def dense_for_a_convolution(p):
    def is_pointwise(layer):
        strides = layer.options.get("stride_w"), layer.options.get("stride_h")
        return layer.name == "CONV_2D" and p.tensors[layer.inputs[1]].shape[1:3] == strides == (1, 1)

    layer = p.pick(filter(is_pointwise, p.layers()))
    p.edit(layer, 1, lambda weights: weights)
    weights = p.tensors[layer.inputs[1]]
    weights.shape, weights.shape_signature = weights.shape[::3], None
    layer.name, layer.options_type = "FULLY_CONNECTED", "FullyConnectedOptions"
    layer.options = {"fused_activation_function": activation(layer), "keep_num_dims": True}


def keep_dead_code(p):
    layer = p.pick(p.layers())
    unread = dataclasses.replace(layer, outputs=(p.like(layer.outputs[0]),))
    p.graph.operators.insert(p.place(layer), unread)
    p.edit(unread, 1, np.flip)


REWRITES = [
    *(rename, reorder, unfuse_activations, unfuse_bias, unfold_batch_norm, move_a_factor, equalize_channels),
    *(permute_channels, add_reshapes, add_a_round_trip, swap_operands, move_beta_into_the_scores),
    *(dense_for_a_convolution, keep_dead_code),
]
