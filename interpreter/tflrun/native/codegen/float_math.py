"""float32 functions on vectors, within a few units in the last place, without library calls."""

import math
from collections.abc import Callable, Sequence

from tflrun.native.codegen.emit import Number, Value
from tflrun.numerics.float_functions import TAIL, TAIL_OFFSET

# log(2) in two pieces. The first is so short that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# (exp(r) - 1 - r) / r**2, interpolated at the Chebyshev points of |r| <= log(2) / 2.
_EXP = (0.00139262508, 0.00836323288, 0.0416665542, 0.166665767, 0.5)
# 2**r, likewise, for |r| <= 1/2.
_EXP2 = (0.00133908634, 0.00967603192, 0.0555035711, 0.240221075, 0.693147188, 1.00000008)
# The series of (2 atanh(s) - 2 s) / s**3, in s**2.
_LOG = (2 / 9, 2 / 7, 2 / 5, 2 / 3)
_SMALLEST_NORMAL = 2.0**-126
_VANISHING_EXPONENT = -127  # with its bias it is 0, and so is the float made from it
_ROOT_HALF_BITS = 0x3F3504F3
# Added to a small number, this rounds it, and leaves it in the low bits with the bias of an exponent.
_EXPONENT_MAGIC = 1.5 * 2**23 + 127
# The first bits of 1 / pi, after the point.
_INVERSE_PI, _INVERSE_PI_BITS = 0x517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E21C820FF28, 208
_PIECE_BITS = 24  # so few that a piece's product with a float32 is exact in float64
_WHOLE_MAGIC = 1.5 * 2**52  # added to a float64, this rounds it, and leaves its parity in the last bit
_FAR_ANGLE = 2.0**24
# The series of sin(pi r) / r, in r**2.
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in reversed(range(7)))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Highest power first. Horner's rule on pairs of terms halves the chain of dependent steps."""
    odd, square = len(coefficients) % 2, x * x
    pairs = [
        x.multiply_add(a, b) for a, b in zip(coefficients[odd::2], coefficients[odd + 1 :: 2], strict=True)
    ]
    total = x.like(coefficients[0]) if odd else pairs.pop(0)
    for pair in pairs:
        total = total.multiply_add(square, pair)
    return total


def _abs(x: Value) -> Value:
    return x.intrinsic("fabs")


def _negate(x: Value) -> Value:
    return x.f.assign(x.element, x.lanes, f"fneg {x}")


def _where(condition: Value, if_true: Number, if_false: Value) -> Value:
    return condition.select(if_false.like(if_true), if_false)


def _split_exp(x: Value) -> tuple[Value, Value]:
    """`exp(x) = 2**n * (1 + rest)`. Gives integers that end in `n + 127`, and `rest`."""
    biased = x.multiply_add(1 / math.log(2), _EXPONENT_MAGIC)
    n = biased - _EXPONENT_MAGIC
    r = n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x))
    return biased.reinterpret("i32"), (r * r).multiply_add(_polynomial(r, _EXP), r)


def _power_of_two(biased_exponent: Value) -> Value:
    return (biased_exponent << 23).reinterpret("float")


def exp(x: Value) -> Value:
    biased, rest = _split_exp(x.clip(-104, 89))
    # Scaling in two halves reaches subnormal numbers and infinity.
    both = (biased << 16 >> 16) + 127
    half = both >> 1
    return (rest + 1) * _power_of_two(half) * _power_of_two(both - half)


def exp_of_negative(x: Value) -> Value:
    """For x <= 0. Nearly all results that would be subnormal are 0."""
    biased, rest = _split_exp(x.max(_VANISHING_EXPONENT * math.log(2)))
    power = _power_of_two(biased)
    return rest.multiply_add(power, power)


def _expm1_of_negative(x: Value) -> Value:
    biased, rest = _split_exp(x.max(-20))
    power = _power_of_two(biased)
    return rest.multiply_add(power, power - 1)


def logistic(x: Value) -> Value:
    small = exp_of_negative(_negate(_abs(x)))
    return x.compare("olt", 0).select(small, 1) / (small + 1)


def tanh(x: Value) -> Value:
    less_one = _expm1_of_negative(_abs(x) * -2)
    return (less_one / (less_one + 2)).intrinsic("copysign", x)


def _gelu(x: Value) -> Value:
    """As `float_functions.gelu`."""
    to_exponent = -0.5 / math.log(2)
    size = _abs(x).min(math.sqrt(_VANISHING_EXPONENT / to_exponent))
    t, square = 1 / (size + TAIL_OFFSET), size * size
    # The square is rounded already, so the care that `_split_exp` takes would be wasted.
    biased = square.multiply_add(to_exponent, _EXPONENT_MAGIC)
    fraction = square.multiply_add(to_exponent, _EXPONENT_MAGIC - biased)
    tail = _polynomial(t, TAIL) * (t * size * _power_of_two(biased.reinterpret("i32")))
    return tail.multiply_add(_negate(_polynomial(fraction, _EXP2)), x.max(0))


def _gelu_tanh(x: Value) -> Value:
    """`(1 + tanh(u)) / 2` is `logistic(2 u)`."""
    factor = 2 * math.sqrt(2 / math.pi)
    return x * logistic(x * (x * x).multiply_add(0.044715 * factor, factor))


def log(x: Value) -> Value:
    """With `x = 2**n * m` and m near 1, `log(m)` is `2 atanh((m - 1) / (m + 1))`."""
    is_subnormal = x.compare("olt", _SMALLEST_NORMAL)
    pattern = is_subnormal.select(x * 2.0**23, x).reinterpret("i32") - _ROOT_HALF_BITS
    n = (pattern >> 23).to("float") - is_subnormal.select(x.like(23), 0)
    m = ((pattern & (1 << 23) - 1) + _ROOT_HALF_BITS).reinterpret("float")
    s = (m - 1) / (m + 1)
    small = (s * s * s).multiply_add(_polynomial(s * s, _LOG), n * _LN2_LOW)
    result = n.multiply_add(_LN2_HIGH, s.multiply_add(2, small))
    result = _where(x.compare("oeq", math.inf), math.inf, result)
    return _where(x.compare("oeq", 0), -math.inf, _where(x.compare("ult", 0), math.nan, result))


def _half_turns(x: Value, start: float, exact_pieces: int) -> Value:
    """In float64, the `r` within 1/2 of 0 for which `sin(pi r) = sin(x + pi start)`.

    `1 / pi` is taken piece by piece, and each product's whole part is dropped before the next is added.
    """
    rest, sign, left = x.like(start), x.f.constant("i64", 0, x.lanes), _INVERSE_PI
    for count in range(1, exact_pieces + 2):
        later_bits = _INVERSE_PI_BITS - count * _PIECE_BITS if count <= exact_pieces else 0
        piece = left >> later_bits << later_bits
        left -= piece
        term = x * (piece / 2**_INVERSE_PI_BITS)
        if exact_pieces > 1:  # a product may be too large to round, but then it is even
            term = _abs(term).compare("oge", 2.0 ** (2 * _PIECE_BITS + 1)).select(term * 0, term)
        total = rest + term
        rounded = total + _WHOLE_MAGIC
        rest, sign = total - (rounded - _WHOLE_MAGIC), sign ^ rounded.reinterpret("i64") << 63
    return (rest.reinterpret("i64") ^ sign).reinterpret("double")


def _sine(x: Value, half_turns: float) -> Value:
    wide, is_far = x.to("double"), _abs(x).compare("oge", _FAR_ANGLE)
    reduced = [_half_turns(wide, half_turns, 1)]
    with x.f.when(is_far.any(), reduced):
        reduced[0] = is_far.select(_half_turns(wide, half_turns, 6), reduced[0])
    (r,) = reduced
    return (r * _polynomial(r * r, _SINE)).to("float")


def _round(x: Value) -> Value:
    """Halves to even. From 2**23 on, every float is whole."""
    size = _abs(x)
    return size.compare("olt", 2.0**23).select(size + 2.0**23 - 2.0**23, size).intrinsic("copysign", x)


def _floor(x: Value) -> Value:
    nearest = _round(x)
    return nearest.compare("ogt", x).select(nearest - 1, nearest)


def _square(x: Value) -> Value:
    return x * x


# By the name in a FloatMap: the function, and roughly its cycles for one vector.
FUNCTIONS: dict[str, tuple[Callable[..., Value], int]] = {
    "IDENTITY": (lambda x: x, 1),
    "ADD": (lambda a, b: a + b, 1),
    "SUB": (lambda a, b: a - b, 1),
    "MUL": (lambda a, b: a * b, 1),
    "DIV": (lambda a, b: a / b, 4),
    "SQUARED_DIFFERENCE": (lambda a, b: _square(a - b), 1),
    "MAXIMUM": (lambda a, b: b.max(a), 1),
    "MINIMUM": (lambda a, b: b.min(a), 1),
    "NEG": (_negate, 1),
    "ABS": (_abs, 1),
    "SIGN": (lambda x: _where(x.compare("ogt", 0), 1, _where(x.compare("olt", 0), -1, _abs(x))), 2),
    "SQUARE": (_square, 1),
    "POW_2": (lambda x, _: x * x, 1),
    "POW_3": (lambda x, _: x * x * x, 1),
    "SQRT": (lambda x: x.intrinsic("sqrt"), 6),
    "RSQRT": (lambda x: 1 / x.intrinsic("sqrt"), 10),
    "ROUND": (_round, 2),
    "FLOOR": (_floor, 3),
    "CEIL": (lambda x: _negate(_floor(_negate(x))), 3),
    "PRELU": (lambda x, alpha: _where(x.compare("oge", 0), x, x * alpha), 2),
    "LEAKY_RELU": (lambda x, alpha: _where(x.compare("ogt", 0), x, x * alpha), 2),
    "HARD_SWISH": (lambda x: x * (x + 3).clip(0, 6) * (1 / 6), 2),
    "ELU": (lambda x: x.max(0) + _expm1_of_negative(x.min(0)), 8),
    "EXP": (exp, 8),
    "LOG": (log, 10),
    "SIN": (lambda x: _sine(x, -0.0), 20),
    "COS": (lambda x: _sine(x, 0.5), 20),
    "LOGISTIC": (logistic, 9),
    "TANH": (tanh, 9),
    "GELU": (_gelu, 14),
    "GELU_TANH": (_gelu_tanh, 11),
}
