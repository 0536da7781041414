"""Edits that make a network compute something else. Each returns the operator to blame, if there is one."""

import numpy as np

from tests.support.surgery import activation


def lose_the_last_operator(p):
    last = p.graph.operators[-1]
    p.pick([last] * (last.name not in ("RESHAPE", "DEQUANTIZE")))
    p.bypass(last, last.inputs[0])


def gain_an_output(p):
    p.graph.outputs += p.pick(p.layers()[:-1]).outputs
    p.model.signatures = []


def shuffle_weights(p):
    layer = p.pick(p.layers())
    p.edit(layer, 1, lambda weights: p.rng.permutation(weights.ravel()).reshape(weights.shape))
    return layer


def negate_weights(p):
    layer = p.pick(p.layers())
    p.edit(layer, 1, lambda weights: -np.maximum(weights, -127))
    return layer


def zero_weights(p):
    layer = p.pick(p.layers())
    p.edit(layer, 1, np.zeros_like)
    return layer


def scale_weights(p):
    layer = p.pick(p.layers())
    p.multiply(layer, 1, p.pick([0.4, 3.0]))
    return layer


def transpose_weights(p):
    """Stored in another layout than declared."""
    layer = p.pick(p.layers())
    p.edit(layer, 1, lambda weights: weights.T.reshape(weights.shape))
    return layer


def wrong_output_scale(p):
    layer = p.pick(x for x in p.layers() if p.is_quantized(x.outputs[0]))
    p.rescale(layer.outputs[0], 1 / 16)
    return layer


def wrong_zero_point(p):
    """At the wrong end of the range."""
    layer = p.pick(x for x in p.layers() if p.is_quantized(x.outputs[0]) and activation(x) != "NONE")
    p.tensors[layer.outputs[0]].quantization.zero_point = (127,)
    return layer


def lose_an_activation(p):
    operator = p.pick(
        x for x in p.graph.operators if activation(x) != "NONE" and not p.is_quantized(x.outputs[0])
    )
    operator.options["fused_activation_function"] = "NONE"
    return operator


def _joins(p):
    def is_join(operator):
        shapes = {p.tensors[index].shape for index in operator.inputs}
        return len(shapes) == 1 and not any(map(p.is_constant, operator.inputs))

    return list(filter(is_join, p.operators("ADD")))


def subtract_for_add(p):
    operator = p.pick(_joins(p))
    operator.name, operator.options_type = "SUB", "SubOptions"
    return operator


def lose_a_branch(p):
    """The join reads one operand twice."""
    operator = p.pick(_joins(p))
    operator.inputs = (p.pick(operator.inputs),) * 2


def average_for_maximum(p):
    pool = p.pick(p.operators("AVERAGE_POOL_2D", "MAX_POOL_2D"))
    pool.name = "MAX_POOL_2D" if pool.name == "AVERAGE_POOL_2D" else "AVERAGE_POOL_2D"
    return pool


def a_nan_in_the_weights(p):
    layer = p.pick(x for x in p.layers() if p.tensors[x.inputs[1]].type == "FLOAT32")
    p.edit(layer, 1, lambda weights: np.where(weights == weights.max(), np.nan, weights))
    return layer


DAMAGES = [
    *(lose_the_last_operator, gain_an_output, shuffle_weights, negate_weights, zero_weights, scale_weights),
    *(transpose_weights, wrong_output_scale, wrong_zero_point, lose_an_activation, subtract_for_add),
    *(lose_a_branch, average_for_maximum, a_nan_in_the_weights),
]
