"""`numerics.requantize` on int32 lanes, bit for bit."""

import numpy as np

from tflrun.native.codegen.emit import Number, Value
from tflrun.native.codegen.instructions import fits_arm_register, fits_x86_register, to_integer
from tflrun.numerics import greatest, least
from tflrun.numerics.requantize import Requantization

_REACH = 1 << 30  # beyond every output type, yet safe to add a zero point to


def is_in_range(by: Requantization) -> bool:
    """Whether the functions here can take its scales and its output."""
    in_range = 0 <= least(by.scale) <= greatest(by.scale) < _REACH
    return in_range and -31 <= least(by.shift) <= greatest(by.shift) <= 30 and by.dtype.itemsize <= 2


def multiply(x: Value, multiplier: int, shift: int) -> Value:
    """`fixed_point.multiply`, for a shift from -31 to 30."""
    x = x << shift if shift > 0 else x
    high = (x >> 1) + (x & 1) if multiplier == 1 << 30 else high_multiply(x, multiplier)
    return rounding_shift(high, -shift) if shift < 0 else high


def high_multiply(x: Value, multiplier: Number) -> Value:
    """`fixed_point.high_multiply`, unless both are the least int32."""
    multiplier = x.like(multiplier)
    if fits_arm_register(x):
        return x.f.call("llvm.aarch64.neon.sqrdmulh.v4i32", "i32", 4, x, multiplier)
    if not fits_x86_register(x):
        return (x.to("i64") * multiplier.to("i64") + (1 << 30) >> 31).to("i32")

    def product(a: Value, b: Value) -> Value:
        """Of the even lanes, in the shape that selects pmuldq."""
        return (a.reinterpret("i64") << 32 >> 32) * (b.reinterpret("i64") << 32 >> 32) + (1 << 30)

    odd_lanes = [lane | 1 for lane in range(x.lanes)]
    even = product(x, multiplier).shift_in_zeros(31).reinterpret("i32")
    odd = (product(x.shuffle(odd_lanes), multiplier.shuffle(odd_lanes)) << 1).reinterpret("i32")
    return even.shuffle([lane + lane % 2 * x.lanes for lane in range(x.lanes)], odd)


def rounding_shift(x: Value, shift: Value | int) -> Value:
    """`fixed_point.rounding_shift`, for a shift from 0 to 31."""
    if fits_arm_register(x):
        # srshl takes halves up, so negative numbers first lose 1, unless the shift is 0.
        left = 0 - x.like(shift)
        lowered = x.intrinsic("sadd.sat", (x & left) >> 31)
        return x.f.call("llvm.aarch64.neon.srshl.v4i32", "i32", 4, lowered, left)
    # The magnitude counts as unsigned, so it cannot overflow.
    half = (x.like(1) << shift).shift_in_zeros(1) if isinstance(shift, Value) else 1 << shift >> 1
    negative = x.compare("slt", 0)
    magnitude = (negative.select(0 - x, x) + half).shift_in_zeros(shift)
    return negative.select(0 - magnitude, magnitude)


def shift_with_halves_up(x: Value, shift: Value) -> Value:
    """`(x + half) >> shift` without overflow, for a shift from 0 to 31."""
    if fits_arm_register(x):
        return x.f.call("llvm.aarch64.neon.srshl.v4i32", "i32", 4, x, 0 - shift)
    return (x >> shift) + ((x << 1).shift_in_zeros(shift) & 1)


def multiply_once(x: Value, multiplier: Value, shift: Value) -> Value:
    """`(x * multiplier + half) >> shift` in 64 bits. It wraps to the width of `x`, and is then int32."""
    multiplier, shift = multiplier.to("i64", signed=x.element == "i32"), shift.to("i64", signed=False)
    product = x.to("i64") * multiplier + (shift.like(1) << shift).shift_in_zeros(1)
    scaled = product >> shift
    return (scaled.clip(-_REACH, _REACH) if x.element == "i64" else scaled).to("i32")


def multiply_in_float32(x: Value, scale: Number, enlarges: bool) -> Value:
    product = x.to("float") * scale
    return to_integer(product.clip(-_REACH, _REACH) if enlarges else product)


def multiply_in_float64(x: Value, scale: Number, enlarges: bool) -> Value:
    """`x` may have 64 bits."""
    rounded = round_half_away(_to_double(x) * scale)
    return (rounded.clip(-_REACH, _REACH) if enlarges or x.element == "i64" else rounded).to("i32")


def _to_double(x: Value) -> Value:
    """Without AVX-512, x86 would convert int64 lane by lane. Only the sum of its two halves rounds."""
    cpu = x.f.cpu
    if x.element != "i64" or cpu.architecture != "x86_64" or "+avx512dq" in cpu.features:
        return x.to("double")
    # Each half is put in the low bits of a power of two, the upper one as an unsigned number.
    low = (x & 0xFFFFFFFF | 1023 + 52 << 52).reinterpret("double")
    high = (x.shift_in_zeros(32) ^ (1023 + 84 << 52 | 1 << 31)).reinterpret("double")
    return high - (2.0**84 + 2.0**63 + 2.0**52) + low


def round_half_away(x: Value) -> Value:
    """A float that truncates to C's `round(x)`. Adding a full half would carry 0.49999997 up."""
    half = np.float32(0.5) if x.element == "float" else np.float64(0.5)
    return x + x.like(float(np.nextafter(half, half * 0))).intrinsic("copysign", x)
