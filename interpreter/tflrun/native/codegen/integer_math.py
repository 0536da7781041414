"""Functions of plain integers and truth values on vectors, and changes of type."""

from collections.abc import Callable

from tflparse.dtypes import integer_range
from tflrun.native.codegen.emit import ELEMENTS, Value, widened
from tflrun.native.codegen.instructions import fits_x86_register


def _floored_quotient(a: Value, b: Value) -> Value:
    """For a positive `b`."""
    negative = a.compare("slt", 0).to(a.element)
    return (a ^ negative) // b ^ negative


# By the name in an IntegerMap.
INTEGER_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "ADD": lambda a, b: a + b,
    "SUB": lambda a, b: a - b,
    "MUL": lambda a, b: a * b,
    "NEG": lambda x: 0 - x,
    "ABS": lambda x: x.max(0 - x),
    "SIGN": lambda x: x.clip(-1, 1),
    "SQUARE": lambda x: x * x,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) * (a - b),
    "BITWISE_XOR": lambda a, b: a ^ b,
    "MAXIMUM": Value.max,
    "MINIMUM": Value.min,
    "FLOOR_DIV": _floored_quotient,
    "FLOOR_MOD": lambda a, b: a - _floored_quotient(a, b) * b,
    "LOGICAL_AND": lambda a, b: cast(a, "BOOL") & cast(b, "BOOL"),
    "LOGICAL_OR": lambda a, b: cast(a | b, "BOOL"),
    "LOGICAL_NOT": lambda x: cast(x, "BOOL") ^ 1,
}


def cast(x: Value, type: str) -> Value:
    """As the Cast form describes. Both operand and result are widened."""
    if type == "BOOL":
        return x.compare("une" if x.is_real else "ne", 0).to("i32", signed=False)
    element = ELEMENTS[type]
    if not x.is_real or element == "float":
        return widened(x.to(element), type)
    low, high = integer_range(type)
    fits = x.compare("olt", high + 1)
    return fits.select(fits.select(x.max(low), 0).to("i64" if element == "i64" else "i32"), high)


def shifted_product(a: Value, b: Value, addend: int, shift: int) -> Value:
    """`(a * b + addend) >> shift` of int32 lanes, where only what is shifted needs 64 bits."""
    if (half := a.lanes // 2) >= a.f.cpu.lanes:
        sides = range(half), range(half, a.lanes)
        return Value.join(*(shifted_product(a.shuffle(x), b.shuffle(x), addend, shift) for x in sides))
    if not fits_x86_register(a):
        return (a.to("i64") * b.to("i64") + addend >> shift).to("i32")

    def total(a: Value, b: Value) -> Value:
        """Of the even lanes, in the shape that selects pmuldq."""
        return (a.reinterpret("i64") << 32 >> 32) * (b.reinterpret("i64") << 32 >> 32) + addend

    odd_lanes, first = [lane | 1 for lane in range(a.lanes)], min(shift, 32)
    even = total(a, b).shift_in_zeros(first).reinterpret("i32")
    odd = (total(a.shuffle(odd_lanes), b.shuffle(odd_lanes)) << 32 - first).reinterpret("i32")
    return even.shuffle([lane + lane % 2 * a.lanes for lane in range(a.lanes)], odd) >> shift - first
