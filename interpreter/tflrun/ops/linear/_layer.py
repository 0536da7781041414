"""A layer is a product of input and weights, a bias and an activation. This adds the number format."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tflparse.dtypes import integer_range
from tflrun.forms.linear import FloatMath, HybridMath, IntegerMath, Math
from tflrun.numerics.activation import BOUNDS
from tflrun.numerics.epilogue import Epilogue, float_epilogue, integer_epilogue
from tflrun.numerics.hybrid import quantize_rows
from tflrun.ops.linear._formats import channel_quantization, integer_math
from tflrun.ops.linear._products import Product
from tflrun.prepare import Array, Kernel, Op, Operand
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import BYTES, FLOATS, PACKED, QUANTIZED

LAYER_TYPES = (*FLOATS, *QUANTIZED)


class Layer:
    """`axis` is that of the weights' output channels.

    For a float input with integer weights, the input is quantised at run time: in rows of `row` elements,
    by default one image each, and with a zero point if `asymmetric`.
    """

    def __init__(
        self,
        op: Op,
        x: Operand,
        weights: Operand,
        bias: Operand | None,
        product: Product,
        *,
        axis: int = 0,
        activation: str = "NONE",
        asymmetric: bool = True,
        weight_scale_first: bool = False,
        row: int | None = None,
    ) -> None:
        self.op, self.x, self.weights, self.bias = op, x, weights, bias
        self.product, self.axis, self.activation = product, axis, activation
        self.math: Math | None = None
        self.internals: Callable[..., dict[str, Array]] | None = None
        channels = product.shape[-1]
        if bias is not None:
            require(
                bias.size == channels, f"the bias {bias} has {bias.size} elements for {channels} channels"
            )
        if x.type in QUANTIZED:
            self.run = self._integer(integer_math(op, x, weights, bias, axis, activation))
            return
        same_type(x, op.output)
        if weights.dtype.kind == "f":
            self.run = self._float()
        else:
            x.require_type("FLOAT32")
            weights.require_type(*BYTES, *PACKED)
            if op.runtime.format == "circle":
                self.run = self._weight_only()
            else:
                self.run = self._hybrid(asymmetric, weight_scale_first, row or math.prod(x.shape[1:]))

    def kernel(self, form: Callable[[Math], Any] | None = None) -> Kernel:
        """The kernel of an operator whose operands are the input, the weights and the bias."""
        product, dtype = self.product, self.op.output.dtype
        size = math.prod(product.shape)
        if not size:
            return self.op.result(lambda *_: np.empty(product.shape, dtype), product.shape)
        return self.op.result(
            self.run,
            product.shape,
            form=form(self.math) if form and self.math and self.x.size else None,
            macs=size * product.depth if product.macs is None else product.macs,
            work=product.work,
            scratch_bytes=8 * product.scratch_elements,
            internals=self.internals,
        )

    def _packed(self, pack: Callable[..., Any]) -> Callable[..., Any]:
        return self.op.precompute(pack, self.weights, self.bias, key=self.product.layout)

    def _channels_first(self, weights: Array) -> Array:
        return np.moveaxis(weights, self.axis, 0) if self.axis else weights

    def _float_epilogue(self, bias: Array | None) -> Epilogue:
        return float_epilogue(None if bias is None else bias.ravel().astype(self.x.dtype), self.activation)

    def _float(self) -> Callable[..., Array]:
        if not self.weights.type.startswith("GGML"):
            same_type(self.x, self.weights, self.bias)
        if self.x.type == "FLOAT32" and self.activation in BOUNDS:
            self.math = FloatMath(*BOUNDS[self.activation])
        return self._with_real_weights(lambda weights: weights)

    def _weight_only(self) -> Callable[..., Array]:
        """Circle dequantises the weights and leaves the input alone."""
        scale, zero_point = channel_quantization(self.weights, self.axis)
        return self._with_real_weights(
            lambda weights: (weights.T - zero_point.astype(np.float32)).__mul__(scale).T
        )

    def _with_real_weights(self, dequantize: Callable[[Array], Array]) -> Callable[..., Array]:
        def pack(weights: Array, bias: Array | None) -> tuple[Array, Epilogue]:
            return self.product.arrange(dequantize(self._channels_first(weights))), self._float_epilogue(bias)

        packed, multiply = self._packed(pack), self.product.multiply

        def run(x: Array, weights: Array, bias: Array | None = None) -> Array:
            matrix, finish = packed(weights, bias)
            return multiply(x, matrix, 0, finish)

        return run

    def _exact(self, weights: Array, input_reach: int) -> tuple[Array, int]:
        """Whole weights in the narrowest float type that sums them exactly, and how large a sum can get."""
        largest = max(int(weights.max(initial=0)), -int(weights.min(initial=0)))
        reach = input_reach * largest * self.product.depth
        if reach > 1 << 24:
            totals = np.abs(weights, dtype=np.float32).sum(tuple(range(1, weights.ndim)), np.float64)
            reach = min(reach, input_reach * int(totals.max()))
        dtype = np.float32 if reach <= 1 << 24 else np.float64
        return self.product.arrange(weights.astype(dtype, copy=False)), reach

    def _integer(self, arithmetic: IntegerMath) -> Callable[..., Array]:
        self.math = arithmetic
        input_zero_point, weight_zero_point, requantization = arithmetic
        # Where all sums take the same weights, the input's zero point is a constant that joins the bias.
        zero = input_zero_point if self.product.uniform else 0
        subtracted = np.float32(input_zero_point - zero)
        input_reach = max(abs(zero), *(abs(end - int(subtracted)) for end in integer_range(self.x.type)))

        def pack(weights: Array, bias: Array | None) -> tuple[Array, Epilogue, Array]:
            weights = self._channels_first(weights).astype(np.float32)
            if weight_zero_point.any():
                np.subtract(weights.T, weight_zero_point.astype(np.float32), out=weights.T)
            offset = np.zeros(len(weights), np.int64) if bias is None else bias.ravel().astype(np.int64)
            if zero:
                offset -= zero * weights.sum(tuple(range(1, weights.ndim)), np.float64).astype(np.int64)
            matrix, reach = self._exact(weights, input_reach)
            return matrix, integer_epilogue(requantization, offset, reach), offset

        packed, multiply = self._packed(pack), self.product.multiply

        def run(x: Array, weights: Array, bias: Array | None = None) -> Array:
            matrix, finish, _ = packed(weights, bias)
            return multiply(x - subtracted if subtracted else x, matrix, zero, finish)

        def internals(x: Array, weights: Array, bias: Array | None = None) -> dict[str, Array]:
            matrix, _, offset = packed(weights, bias)
            accumulator = multiply(x - subtracted, matrix, zero, lambda sums: sums.astype(np.int64) + offset)
            return {
                "accumulator": accumulator if self.x.type == "INT16" else accumulator.astype(np.int32),
                "multiplier": requantization.multiplier.astype(np.int32),
                "shift": requantization.shift.astype(np.int32),
            }

        self.internals = internals
        return run

    def _hybrid(self, asymmetric: bool, weight_scale_first: bool, row: int) -> Callable[..., Array]:
        weight_scale, _ = channel_quantization(self.weights, self.axis)
        if self.activation in BOUNDS and self.weights.dtype.kind == "i":
            self.math = HybridMath(asymmetric, weight_scale, *BOUNDS[self.activation], weight_scale_first)

        def pack(weights: Array, bias: Array | None) -> tuple[Array, Epilogue]:
            # Early converters labelled these signed weights UINT8.
            matrix, _ = self._exact(self._channels_first(weights.view(np.int8)), 255 if asymmetric else 127)
            return matrix, self._float_epilogue(bias)

        packed, product = self._packed(pack), self.product
        by_row = self.x.shape[-1] == row and self.op.name == "BATCH_MATMUL"

        def run(x: Array, weights: Array, bias: Array | None = None) -> Array:
            matrix, finish = packed(weights, bias)
            q, scale, zero_point = quantize_rows(x.reshape(-1, row), asymmetric)
            if asymmetric:
                q -= zero_point
            sums = product.multiply(q.reshape(x.shape), matrix, 0, lambda s: s.astype(np.float32, copy=False))
            if by_row:
                scale = scale.reshape(*x.shape[:-1], 1)
            else:
                sums, scale = sums.reshape(len(scale), -1, sums.shape[-1]), scale[..., None]
            if weight_scale_first:
                sums *= weight_scale
                sums *= scale
            else:
                sums *= scale * weight_scale
            return finish(sums).reshape(product.shape)

        return run
