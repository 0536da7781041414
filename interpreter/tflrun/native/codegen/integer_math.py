"""Functions of plain integers and truth values on vectors, and changes of type."""

from collections.abc import Callable

from tflparse.dtypes import integer_range
from tflrun.native.codegen.emit import ELEMENTS, Value, widened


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
    """`(a * b + addend) >> shift` of int32, where only what is shifted needs 64 bits. `b` may be a scalar."""
    if a.lanes == 1 or a.f.cpu.architecture != "x86_64":
        return (a.to("i64") * b.to("i64") + addend >> shift).to("i32")

    def even_and_odd(x: Value) -> list[Value]:
        """In the shape that selects pmuldq."""
        if x.lanes == 1:
            return [x.to("i64")] * 2
        return [x.reinterpret("i64") << 32 >> 32, x.reinterpret("i64") >> 32]

    first, pairs = min(shift, 32), zip(even_and_odd(a), even_and_odd(b), strict=True)
    even, odd = ((x * y + addend).shift_in_zeros(first).reinterpret("i32") for x, y in pairs)
    return even.shuffle([lane + lane % 2 * (a.lanes - 1) for lane in range(a.lanes)], odd) >> shift - first
