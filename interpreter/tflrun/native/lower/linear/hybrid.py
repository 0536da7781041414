"""`numerics.hybrid`, which turns a dynamic-range layer's input to int8."""

from tflrun.forms.linear import HybridMath
from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.codegen.loops import covering, fitting_lanes
from tflrun.native.codegen.reducer import Reducer
from tflrun.native.codegen.requantize import round_half_away
from tflrun.native.lower import Buffer, Program
from tflrun.numerics.hybrid import LEAST_RANGE, LEAST_REACH, LEAST_SCALE
from tflrun.prepare import Operand

_GROUP = 8  # whole groups of this many elements round in a simpler way
# Added to a small float, this rounds it with halves to even, and leaves the integer in the low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000


def quantize_input(program: Program, x: Operand, math: HybridMath) -> tuple[Buffer, ...]:
    """The int8 values; and for each row a float32 scale and an int32 zero point. Layers share them."""
    rows, spec = math.rows, (x.size // math.rows, math.asymmetric, math.to_even)
    key = x.id, spec
    if key not in program.derived:
        program.derived[key] = Buffer(x.size), Buffer(8 * rows)
        program.call(_quantize, spec, x, *program.derived[key], parts=rows, cycles=x.size)
    return program.derived[key]


def _quantize(f: Function, spec: tuple[int, bool, bool]) -> None:
    length, asymmetric, to_even = spec
    source, target, quantization = f.argument("float"), f.argument("i8"), f.argument("float")
    with f.parts() as row:
        x, q = source + row * length, target + row * length
        scale, zero_point = _to_even(x, q, length) if to_even else quantize_row(x, q, length, asymmetric)
        (quantization + 2 * row).store(scale)
        (quantization + 2 * row + 1).view("i32").store(zero_point)


def quantize_row(x: Pointer, q: Pointer, length: int, asymmetric: bool) -> tuple[Value, Value]:
    """Writes the int8 values, and gives their scale and zero point.

    A row of zeros that has a zero point gets the scale 0, so that no rounding error is left of it.
    """
    f = x.f
    lanes = fitting_lanes(length, 4 * f.cpu.lanes)
    scale, inverse, zero_point = (_affine if asymmetric else _symmetric)(*_range(x, length, lanes))
    with f.loop(0, length, lanes) as start:
        at = start.min(length - lanes)
        scaled = (x + at).load(lanes) * inverse
        rounded = scaled + scaled.like(0.5).intrinsic("copysign", scaled)
        if length % _GROUP:
            in_groups = (length // _GROUP * _GROUP - at).to("i32")
            grouped = f.constants("i32", range(lanes)).compare("slt", in_groups)
            rounded = grouped.select(rounded, round_half_away(scaled))
        # In this order a NaN is dropped, since it has no integer.
        whole = rounded.like(256).min(rounded.like(-256).max(rounded)).to("i32") + zero_point
        whole = whole.clip(-128, 127).to("i8")
        (q + at).store(whole if asymmetric else whole.max(-127))
    return scale, zero_point


def _to_even(x: Pointer, q: Pointer, length: int) -> tuple[Value, Value]:
    lanes = fitting_lanes(length, 4 * x.f.cpu.lanes)
    low, high = _range(x, length, lanes)
    varied = low.compare("une", high)
    inverse = varied.select(255 / (high - low).max(LEAST_RANGE), 1)
    below, above = low * inverse, high * inverse
    zero_point = _nearest_byte(
        ((below - 128) + (above + 127)).compare("ogt", 0).select(-128 - below, 127 - above)
    )
    for at in covering(x.f, length, lanes):
        scaled = ((x + at).load(lanes) * inverse + _ROUNDER).reinterpret("i32")
        (q + at).store((scaled + (zero_point - _ROUNDER_BITS)).clip(-128, 127).to("i8"))
    return varied.select(1 / inverse, 0), zero_point


def _nearest_byte(x: Value) -> Value:
    return (x.like(127).min(x.like(-128).max(x)) + _ROUNDER).reinterpret("i32") - _ROUNDER_BITS


def _range(x: Pointer, length: int, lanes: int) -> tuple[Value, Value]:
    """The least and the greatest of the row and 0; both NaN unless the whole row is finite."""
    ends = [x.f.constant("float", 0, lanes)] * 3
    with x.f.loop(0, length, lanes, ends) as start:
        values = (x + start.min(length - lanes)).load(lanes)
        ends[:] = ends[0].min(values), ends[1].max(values), values.multiply_add(0, ends[2])
    least, greatest, total = (Reducer.of(function, "FLOAT32").across for function in ("min", "max", "sum"))
    zero_or_nan = total([ends[2]])
    return least([ends[0]]) + zero_or_nan, greatest([ends[1]]) + zero_or_nan


def _symmetric(low: Value, high: Value) -> tuple[Value, Value, Value]:
    reach = high.max(0 - low)
    reach = reach.compare("une", 0).select(reach.max(LEAST_REACH), 127)
    return reach / 127, 127 / reach, reach.f.constant("i32", 0)


def _affine(low: Value, high: Value) -> tuple[Value, Value, Value]:
    varied = low.compare("une", high)
    scale = varied.select(((high - low).to("double") / 255).max(LEAST_SCALE), 1)
    below, above = low.to("double") / scale, high.to("double") / scale
    zero_point = round_half_away((128 - below).compare("olt", 127 + above).select(-128 - below, 127 - above))
    zero_point = varied.select(scale.like(127).min(scale.like(-128).max(zero_point)), 0)
    scale = scale.to("float")
    return varied.select(scale, 0), 1 / scale, zero_point.to("i32")
