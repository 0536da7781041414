"""Changes to single tensors."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from tflparse.arguments import checked
from tflparse.dtypes import numpy_dtype
from tflparse.edit.indices import describe, drop_unused_buffers, find_tensors, store, tidy_copy
from tflparse.errors import InputError, UnsupportedError
from tflparse.ir import Model, Subgraph, Tensor
from tflparse.names import TensorKey
from tflparse.values import encode_constant

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@checked
def rename_tensor(model: Model, tensor: TensorKey, name: str, *, subgraph: int = 0) -> Model:
    """The model with a tensor renamed. Signatures keep their own names for it."""
    [(subgraph, index)] = find_tensors(model, subgraph, [tensor])
    edited = copy.deepcopy(model)
    tensors = edited.subgraphs[subgraph].tensors
    for other, found in enumerate(tensors):
        if name and found.name == name and other != index:
            raise InputError(f"tensor #{other} is already named {name!r}")
    tensors[index].name = name
    return edited


@checked
def declare_shapes(model: Model, shapes: Mapping[TensorKey, Iterable[int]], *, subgraph: int = 0) -> Model:
    """The model with these shapes written into it, such as those that `infer_shapes` found."""
    edited = copy.deepcopy(model)
    for (number, index), shape in zip(find_tensors(model, subgraph, shapes), shapes.values(), strict=True):
        tensor = edited.subgraphs[number].tensors[index]
        sizes = tuple(map(int, shape))
        if not all(-1 <= size < 2**31 for size in sizes):
            raise InputError(f"{list(sizes)} is no shape: a size is from 0 and under 2**31, or -1 if dynamic")
        if len(model.data(tensor)) and sizes != tensor.shape:
            raise InputError(f"{describe(model.subgraphs[number], index)} is a constant: its shape is fixed")
        if sizes != tensor.shape:
            tensor.shape = tuple(1 if size == -1 else size for size in sizes)
            tensor.shape_signature = sizes if -1 in sizes else None
        tensor.has_rank = True
    return edited


def lacks_shape(tensor: Tensor) -> bool:
    """Older converters write a scalar in the same way."""
    return not tensor.shape and not tensor.has_rank


def require_shape(graph: Subgraph, index: int) -> None:
    if lacks_shape(graph.tensors[index]):
        raise InputError(f"{describe(graph, index)} declares no shape; give it one with declare_shapes")


@checked
def replace_weight(
    model: Model, tensor: TensorKey, values: ArrayLike, *, subgraph: int = 0, quantize: bool = False
) -> Model:
    """The model with new values, of the same shape, in one constant. Others that shared its buffer stay.

    A quantised constant takes its stored integers; with `quantize`, real values, at its present scales.
    """
    [(subgraph, index)] = find_tensors(model, subgraph, [tensor])
    edited = tidy_copy(model)
    target = edited.subgraphs[subgraph].tensors[index]
    try:
        store(edited, target, _encode_weight(edited, target, values, quantize))
    except (InputError, UnsupportedError) as error:
        raise type(error)(f"cannot replace {describe(model.subgraphs[subgraph], index)}: {error}") from None
    drop_unused_buffers(edited)
    return edited


def _encode_weight(model: Model, tensor: Tensor, values: ArrayLike, quantize: bool) -> bytes:
    if not len(model.data(tensor)):
        raise InputError("it is not a constant")
    if tensor.sparsity or tensor.extra.get("compression_type"):
        raise UnsupportedError("it is sparse or compressed")
    array = np.asarray(values, object if tensor.type == "STRING" else None)
    if array.shape != tensor.shape:
        raise InputError(f"it has shape {list(tensor.shape)}, and the new values {list(array.shape)}")
    if tensor.quantization and numpy_dtype(tensor.type).kind in "iu":
        if quantize:
            array = _quantize(array, tensor)
        elif array.dtype.kind == "f":
            raise InputError("it is quantised: pass its stored integers, or real values with quantize=True")
    return encode_constant(array, tensor.type)


def _quantize(real: np.ndarray, tensor: Tensor) -> np.ndarray:
    """Halves round away from zero, as in the converter. Nothing is clipped: what does not fit is refused."""
    assert tensor.quantization
    scales, axis = tensor.quantization.scale, tensor.quantization.quantized_dimension
    given = tensor.quantization.zero_point  # a lone one serves every channel; other missing ones are 0
    zero_points = (given + (given if len(given) == 1 else (0,)) * len(scales))[: len(scales)]
    axis = axis if real.ndim > 1 else 0  # old converters give a bias its filter's axis
    if len(scales) != 1 and not (scales and axis >= 0 and real.shape[axis : axis + 1] == (len(scales),)):
        raise UnsupportedError("it has neither one scale, nor one for each channel")
    shape = [len(scales) if position == axis else 1 for position in range(real.ndim)]
    with np.errstate(all="ignore"):
        steps = real / np.reshape(scales, shape)
    return np.trunc(steps + np.copysign(0.5, steps)) + np.reshape(zero_points, shape)
