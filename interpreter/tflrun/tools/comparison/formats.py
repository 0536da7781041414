"""Tells from how two models store their numbers whether one has been quantised anew."""

import math
from collections import Counter

from tflparse import ir
from tflrun.engine.support import is_quantized
from tflrun.model import Model

_COARSENESS = {
    **dict.fromkeys(("FLOAT16", "BFLOAT16", "INT16"), 1),
    **dict.fromkeys(("INT8", "UINT8"), 2),
    **dict.fromkeys(("INT4", "UINT4"), 3),
    "INT2": 4,
}


def is_one_model(model: Model, other: Model) -> bool:
    ours, theirs = model.ir, other.ir
    if (ours.format, ours.subgraphs) != (theirs.format, theirs.subgraphs):
        return False
    tensors = (tensor for graph in ours.subgraphs for tensor in graph.tensors)
    # As bytes: memoryviews compare item by item.
    return ours is theirs or all(bytes(ours.data(x)) == bytes(theirs.data(x)) for x in tensors)


def only_halves_floats(model: Model, other: Model) -> bool:
    """Whether floats of 16 bits are the only narrow numbers in either."""
    return {type for each in (model, other) for type, _ in _narrow_formats(each)} <= {"FLOAT16", "BFLOAT16"}


def is_lossy(model: Model, other: Model) -> bool:
    """Whether there are other types, or weights have changed theirs, or most scales are new."""
    if (formats := _narrow_formats(model)) != _narrow_formats(other):
        return True
    if model.ir.format != other.ir.format and formats and all(is_weights for _, is_weights in formats):
        return True  # beside such weights TFLite quantises the activations too, and Circle does not
    ours, theirs = _weights_by_type(model), _weights_by_type(other)
    if ours - theirs and theirs - ours:
        return True
    for of_weights in False, True:
        scales = _scales(model, of_weights), _scales(other, of_weights)
        if any(len(one - two) > max(len(one) / 2, 2) for one, two in (scales, scales[::-1])):
            return True
    return False


def is_coarser(model: Model, other: Model) -> bool:
    """Whether `model` is the quantised one of two twins."""

    def coarseness(model: Model) -> float:
        types = [tensor.type for graph in model.ir.subgraphs for tensor in graph.tensors]
        return sum(_COARSENESS.get(type, 3 * type.startswith("GGML")) for type in types) / max(len(types), 1)

    return coarseness(model) > coarseness(other) and is_lossy(model, other)


def _numbers(model: Model) -> list[tuple[ir.Tensor, bool]]:
    """The tensors in use, and whether each is a layer's weights. Plain integers do not count."""
    return [
        (tensor, len(tensor.shape) > 1 and len(model.ir.data(tensor)) > 0)
        for graph in model.ir.subgraphs
        for index in {index for op in graph.operators for index in (*op.inputs, *op.outputs) if index >= 0}
        if (tensor := graph.tensors[index]).type not in ("INT32", "INT64")  # a bias follows its layer
        and (is_quantized(tensor) or "FLOAT" in tensor.type or tensor.type.startswith("GGML"))
    ]


def _narrow_formats(model: Model) -> set[tuple[str, bool]]:
    return {(x.type, is_weights) for x, is_weights in _numbers(model) if x.type not in ("FLOAT32", "FLOAT64")}


def _weights_by_type(model: Model) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for tensor, is_weights in _numbers(model):
        # Vectors that broadcast are what folding and fusing make and remove.
        if is_weights and sum(size > 1 for size in tensor.shape) > 1:
            sizes[tensor.type] += math.prod(tensor.shape)
    return sizes


def _scales(model: Model, of_weights: bool) -> set[tuple[float, ...]]:
    return {
        tuple(tensor.quantization.scale)
        for tensor, is_weights in _numbers(model)
        if is_weights == of_weights and tensor.quantization and tensor.quantization.scale
    }
