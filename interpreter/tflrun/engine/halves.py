"""Runs a float32 definition on float16 and bfloat16 tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tflrun.prepare import Array, Kernel, Op, Operand
from tflrun.prepare.operand import Constant
from tflrun.prepare.types import HALVES


def prepare_widened(prepare: Callable[..., Kernel], op: Op, inputs: list[Operand | None]) -> Kernel:
    outputs = op.outputs
    halves = [
        (position, tensor) for position, tensor in enumerate(inputs) if tensor and tensor.type in HALVES
    ]
    if not halves and not any(output.type in HALVES for output in outputs):
        return prepare(op, *inputs)

    op.outputs = [_widened(op, output) for output in outputs]
    wide_inputs = [tensor and _widened(op, tensor) for tensor in inputs]
    kernel = prepare(op, *wide_inputs)

    def widen(arrays: tuple[Array, ...]) -> list[Array]:
        wide = list(arrays)
        for position, tensor in halves:
            constant = _widened(op, tensor).constant
            wide[position] = constant.get() if constant else arrays[position].astype(np.float32)
        return wide

    def run(*arrays: Array) -> Any:
        wide = widen(arrays)
        results = kernel.run(*wide)
        for position, tensor in halves:
            if tensor.is_variable:
                arrays[position][...] = wide[position]
        narrow = [
            np.asarray(result).astype(output.dtype) if output.type in HALVES else result
            for result, output in zip(results if kernel.returns_sequence else [results], outputs, strict=True)
        ]
        return narrow if kernel.returns_sequence else narrow[0]

    return kernel._replace(run=run, form=None, internals=None)


def _widened(op: Op, tensor: Operand) -> Operand:
    if tensor.type not in HALVES:
        return tensor
    constant = tensor.constant
    if constant is not None:
        slot = ("widened", tensor.index)
        if op.memo.get(slot, (None,))[0] is not constant:
            op.memo[slot] = constant, Constant(lambda half: half.astype(np.float32), [constant])
        constant = op.memo[slot][1]
    return Operand(tensor.index, tensor.tensor, "FLOAT32", tensor.shape, None, constant)
