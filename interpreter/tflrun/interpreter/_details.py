"""Describes tensors in LiteRT's dictionaries."""

from typing import Any

import numpy as np

from tflparse import ir
from tflparse.dtypes import numpy_dtype
from tflparse.values import read_constant
from tflrun.prepare import Array, Shape
from tflrun.prepare.types import FLOAT8

Details = dict[str, Any]


def integers(values: Any) -> Array:
    return np.array(values, np.int64).astype(np.int32)


def shown_type(tensor: ir.Tensor) -> type[np.generic]:
    if tensor.type == "STRING":
        return np.bytes_
    return np.int8 if tensor.type in FLOAT8 else numpy_dtype(tensor.type).type


def tensor_details(
    model: ir.Model, tensors: list[ir.Tensor], index: int, shape: Shape, compresses_zero_points: bool
) -> Details:
    tensor = tensors[index]
    parameters = _quantization(model, tensors, tensor.quantization or ir.Quantization())
    scales, zero_points = parameters["scales"], parameters["zero_points"]
    is_per_tensor = scales.size == zero_points.size == 1 and not parameters["block_size"]
    if compresses_zero_points and (zero_points == zero_points[:1]).all():
        parameters["zero_points"] = zero_points[:1]
    return {
        "name": tensor.name,
        "index": index,
        "shape": integers(shape),
        "shape_signature": integers(tensor.shape_signature or shape),
        "dtype": shown_type(tensor),
        "quantization": (scales.item(), zero_points.item()) if is_per_tensor else (0.0, 0),
        "quantization_parameters": parameters,
        "sparsity_parameters": _sparsity(tensor.sparsity) if tensor.sparsity else {},
    }


def _quantization(model: ir.Model, tensors: list[ir.Tensor], stored: ir.Quantization) -> Details:
    def held_by(field: str, dtype: type[np.generic]) -> Array:
        index = stored.details[field]
        values = read_constant(model, tensors[index]) if 0 <= index < len(tensors) else ()
        return np.array(values, dtype).ravel()

    if stored.details_type == "BlockwiseQuantization":
        scales, zero_points = held_by("scales", np.float16), held_by("zero_points", np.int32)
        block_size = stored.details["block_size"]
    else:
        scales, block_size = np.array(stored.scale, np.float32), 0
        zero_points = integers(stored.zero_point if stored.scale else ())
    return {
        "scales": scales,
        "zero_points": zero_points,
        "quantized_dimension": stored.quantized_dimension if scales.size else 0,
        "block_size": block_size,
    }


def _sparsity(sparsity: ir.Sparsity) -> Details:
    dimensions = [
        {"format": 0, "dense_size": dimension.dense_size}
        if dimension.format == "DENSE"
        else {
            "format": 1,
            "array_segments": integers(dimension.segments),
            "array_indices": integers(dimension.indices),
        }
        for dimension in sparsity.dimensions
    ]
    return {
        "traversal_order": integers(sparsity.traversal_order),
        **({"block_map": integers(sparsity.block_map)} if sparsity.block_map else {}),
        "dim_metadata": dimensions,
    }
