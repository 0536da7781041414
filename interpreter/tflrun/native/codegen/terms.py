"""Follows element-wise NumPy code, by calling it on stand-ins for its arrays.

A stand-in knows its NumPy type and the range of its values. The range tells which steps do nothing, and which
integers fit 32 bits. Code that goes beyond the steps here, as by branching on a value, is declined.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import product
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tflrun.forms.pointwise import Formula

Range = tuple[Any, Any]  # of floats, it starts at -inf if they may be NaN
_BOOL, _INT32, _INT64 = map(np.dtype, (bool, np.int32, np.int64))
_ANY_FLOAT, _ANY_INT64 = (-math.inf, math.inf), (-(2**63), 2**63 - 1)
# What code may raise on meeting a term. If it is at fault itself, its run in NumPy says so.
_NOT_FOLLOWED = TypeError, AttributeError, ValueError, ArithmeticError, LookupError
_FOLLOWED: WeakKeyDictionary[object, dict[Any, tuple[Step, ...]]] = WeakKeyDictionary()


class Step(NamedTuple):
    name: str  # of a ufunc, or of a term that this module makes
    element: str  # that holds the result. Truth values are the integers 0 and 1
    operands: tuple[int, ...]  # earlier steps
    detail: Any


class Term(NDArrayOperatorsMixin):
    """An array that is not there: the step that would make it."""

    __slots__ = ("detail", "dtype", "name", "operands", "span")

    def __init__(
        self, name: str, operands: Sequence[Term], dtype: np.dtype[Any], span: Range, detail: Any = None
    ) -> None:
        self.name, self.operands, self.dtype, self.span, self.detail = name, operands, dtype, span, detail

    @property
    def element(self) -> str:
        if self.dtype.kind == "f":
            return "float" if self.dtype.itemsize == 4 else "double"
        return "i32" if self.span[0] >= -(2**31) and self.span[1] < 2**31 else "i64"

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a term has no values")

    __bool__ = __array__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or (options and options.keys() != {"dtype"}):
            return NotImplemented
        if ufunc is np.frexp:
            return None, _bit_length(self)
        dtypes = _resolved(ufunc, options.get("dtype"), *map(_kind, inputs))
        return _applied(ufunc.__name__, dtypes[-1], *map(_as_term, inputs, dtypes))

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: dict[str, Any]) -> Any:
        if options or function not in (np.clip, np.where):
            return NotImplemented
        return Term.clip(*inputs) if function is np.clip else _where(*inputs)

    def clip(self, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def astype(self, dtype: Any, copy: bool = True) -> Term:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if dtype.kind == "f" and dtype.itemsize in (4, 8):
            return _term("convert", [self], dtype, _float_span(dtype.type, dtype, [self.span]))
        if dtype.kind in "iu" and self.dtype.kind != "f":
            return _wrapped(self, dtype)
        if not (dtype.kind in "iu" and _within(self.span, _limits(dtype))):
            raise TypeError(f"the values may not fit {dtype}")
        return _term("convert", [self], dtype, (int(self.span[0]), int(self.span[1])))

    def look_up(self, table: np.ndarray[Any, Any]) -> Term:
        """`table[self]`, which NumPy would not hand over."""
        if table.dtype.kind != "i" or not _within(self.span, (0, len(table) - 1)):
            raise TypeError("the positions may lie outside the table")
        entries = tuple(table.tolist())
        return _term("look_up", [self], table.dtype, (min(entries), max(entries)), entries)


def follow(formula: Formula, *operands: tuple[np.dtype[Any], Range | None]) -> tuple[Step, ...]:
    """Its steps on arrays with these types and ranges, or none. The last gives the result."""
    # Operators may share a function, as all calls of one composite do. NumPy's own have no weak references.
    key = formula.function if isinstance(formula.function, FunctionType) else formula
    followed = _FOLLOWED.setdefault(key, {})
    if operands not in followed:
        steps: dict[Step, int] = {}
        with suppress(*_NOT_FOLLOWED), np.errstate(all="ignore"):
            terms = (Term("operand", (), x, span or _limits(x), at) for at, (x, span) in enumerate(operands))
            _place(formula.function(*terms), steps, {})
        followed[operands] = tuple(steps)
    return followed[operands]


def _place(x: Any, steps: dict[Step, int], known: dict[int, int]) -> int:
    """The position of its step, which is added unless an equal one is there."""
    if (position := known.get(id(x))) is None:
        operands = tuple([_place(each, steps, known) for each in x.operands]) if x.operands else ()
        position = known[id(x)] = steps.setdefault(Step(x.name, x.element, operands, x.detail), len(steps))
    return position


def _kind(x: Any) -> Any:
    """What decides a ufunc's types. Python's own numbers give way to the other operand."""
    return type(x) if type(x) in (int, float) else _BOOL if type(x) is bool else x.dtype


@cache
def _resolved(ufunc: np.ufunc, dtype: Any, *kinds: Any) -> tuple[np.dtype[Any], ...]:
    """The types of its operands, and then of its result."""
    return ufunc.resolve_dtypes((*kinds, None), signature=(*[None] * len(kinds), dtype))


@cache
def _limits(dtype: np.dtype[Any]) -> Range:
    if dtype.kind in "fb":
        return _ANY_FLOAT if dtype.kind == "f" else (0, 1)
    if dtype == np.uint64:
        raise TypeError("no element holds all of uint64")
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _within(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _term(name: str, operands: Sequence[Term], dtype: np.dtype[Any], span: Range, detail: Any = None) -> Term:
    if dtype.kind != "f" and span[0] == span[1]:
        return Term("constant", (), dtype, span, span[0])
    return Term(name, operands, dtype, span, detail)


def _as_term(x: Any, dtype: np.dtype[Any]) -> Term:
    if isinstance(x, Term):
        return x.astype(dtype)
    number = np.asarray(x, dtype).item()  # which refuses an array that would treat the elements differently
    if dtype.kind != "f":
        return _integer(int(number), dtype)
    span = (number, number) if math.isfinite(number) else _ANY_FLOAT
    return Term("constant", (), dtype, span, number.hex())  # as text, since 0.0 equals -0.0


def _integer(number: int, dtype: np.dtype[Any] = _INT64) -> Term:
    return Term("constant", (), dtype, (number, number), number)


def _wrapped(x: Term, dtype: np.dtype[Any]) -> Term:
    """An exact integer in a type that may be too narrow for it."""
    if x.dtype == dtype:
        return x
    if _within(x.span, _limits(dtype)):
        return Term(x.name, x.operands, dtype, x.span, x.detail)
    return Term("wrap", [x], dtype, _limits(dtype), (8 * dtype.itemsize, dtype.kind == "i"))


def _bit_length(x: Term) -> Term:
    """The exponent that `np.frexp` gives."""
    if x.dtype.kind != "i" or not _within(x.span, (-(2**53), 2**53)):
        raise TypeError("a float may not hold these values exactly")
    size = abs(x.astype(_INT64))
    return _term("bit_length", [size], _INT32, (size.span[0].bit_length(), size.span[1].bit_length()))


def _where(condition: Term, *sides: Any) -> Term:
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in sides))
    condition, a, b = _as_term(condition, _BOOL), *(_as_term(x, dtype) for x in sides)
    if condition.name == "constant":
        return a if condition.detail else b
    return _term("where", [condition, a, b], dtype, (min(a.span[0], b.span[0]), max(a.span[1], b.span[1])))


# While one operand stays, these only rise or only fall with the other. So their extremes lie at corners.
_MONOTONIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": max,
    "minimum": min,
}
_FLOATS: dict[str, Any] = _MONOTONIC | {"divide": operator.truediv, "rint": np.rint, "trunc": np.trunc}
_INTEGERS = _MONOTONIC | {"left_shift": operator.lshift, "right_shift": operator.rshift}
_ORDERINGS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def _floored_quotient(a: Any, b: Any) -> Term:
    """CPUs divide vectors of floats only. A quotient of such small numbers never rounds to a whole one."""
    if not _within((abs(a) + abs(b)).span, (0, 2**23)):
        raise TypeError("the integers are too large for float32")
    dividend, divisor = a * np.sign(b), np.maximum(abs(b), 1)
    truncated = (dividend.astype(np.float32) / divisor.astype(np.float32)).astype(np.int32)
    return truncated - (truncated * divisor > dividend)


_SPELT_OUT: dict[str, Callable[..., Any]] = {
    "square": lambda x: x * x,
    "negative": lambda x: x * -1,
    "sign": lambda x: x.clip(-1, 1),
    "invert": lambda x: -1 - x,
    "floor_divide": _floored_quotient,
    "remainder": lambda a, b: np.where(b == 0, 0, a - a // b * b),
}


def _applied(name: str, dtype: np.dtype[Any], *operands: Term) -> Term:
    kind = operands[0].dtype.kind
    if name in _INTEGERS and kind in "iu":
        return _wrapped(_of_integers(name, *operands), dtype)
    spans = [x.span for x in operands]
    if name in _ORDERINGS and kind != "f":
        least, most = _corners(_ORDERINGS[name], *spans)
        return _term(name, operands, dtype, (int(least), int(most)))
    if name in (*_ORDERINGS, "equal", "not_equal"):
        return Term(name, operands, dtype, (0, 1))
    if kind == "f":
        return _of_floats(name, dtype, *operands)
    if name == "bitwise_and":
        ceilings = [high for low, high in spans if low >= 0]
        if kind == "b" and operands[1].span == (1, 1):
            return operands[0]
        return _term(name, operands, dtype, (0, min(ceilings)) if ceilings else _limits(dtype))
    if kind != "b" and name in _SPELT_OUT:
        return _wrapped(_SPELT_OUT[name](*(x.astype(_INT64) for x in operands)), dtype)
    if kind != "b" and name == "absolute":
        (low, high), x = spans[0], operands[0]
        return x if low >= 0 else _wrapped(_in_int64(name, operands, (max(-high, 0), max(-low, high))), dtype)
    raise TypeError(f"{name} is not followed")


def _corners(function: Callable[..., Any], a: Range, b: Range) -> Range:
    results = sorted((function(a[0], b[0]), function(a[0], b[1]), function(a[1], b[0]), function(a[1], b[1])))
    return results[0], results[-1]


def _float_span(function: Callable[..., Any], dtype: np.dtype[Any], spans: Sequence[Range]) -> Range:
    corners = [[*map(dtype.type, corner)] for corner in product(*spans)]
    results = [float(function(*corner)) for corner in corners]
    is_finite = all(map(math.isfinite, results)) and all(low > -math.inf for low, _ in spans)
    return (min(results), max(results)) if is_finite else _ANY_FLOAT


def _of_floats(name: str, dtype: np.dtype[Any], x: Term, *others: Term) -> Term:
    spans = [each.span for each in (x, *others)]
    if name in ("fmax", "maximum", "minimum"):
        if spans[1][0] == -math.inf:
            raise TypeError("the bound may be NaN")
        if x.span[1] <= spans[1][0] if name == "minimum" else x.span[0] >= spans[1][1]:
            return x
        span = tuple(map(min if name == "minimum" else max, *spans))
        keeps_nan = name != "fmax" and x.span[0] == -math.inf
        return Term(name, [x, *others], dtype, _ANY_FLOAT if keeps_nan else span)
    if name == "negative":
        return x * -1
    if name not in _FLOATS:
        raise TypeError(f"{name} is not followed")
    has_pole = name == "divide" and _within((0, 0), spans[1])
    return Term(
        name, [x, *others], dtype, _ANY_FLOAT if has_pole else _float_span(_FLOATS[name], dtype, spans)
    )


def _in_int64(name: str, operands: Sequence[Term], span: Range) -> Term:
    """Elements wrap round at 64 bits, as NumPy does. A far shift needs them, however small the numbers."""
    least_element = "i64" if "shift" in name and operands[1].span[1] > 31 else None
    fits = _within(span, _ANY_INT64)
    return _term(name, operands, _INT64, span if fits else _ANY_INT64, least_element)


def _of_integers(name: str, a: Term, b: Term) -> Term:
    """As int64, and in fewer steps where the ranges or a constant allow."""
    if "shift" in name and not _within(b.span, (0, 63)):
        raise TypeError("the shift may be out of range")
    if name in ("maximum", "minimum"):
        for lesser, greater in (a, b), (b, a):
            if lesser.span[1] <= greater.span[0]:
                return greater if name == "maximum" else lesser
    if a.name == "constant" and name in ("add", "multiply"):
        a, b = b, a
    span = _corners(_INTEGERS[name], a.span, b.span)
    if b.name == "constant" and _within(span, _ANY_INT64) and span[0] < span[1]:
        number = b.detail
        if number == (name == "multiply") and name not in ("maximum", "minimum"):
            return a
        if name == "subtract":
            return _of_integers("add", a, _integer(-number))
        if name == "left_shift":
            return _of_integers("multiply", a, _integer(1 << number))
        if name in ("add", "multiply") and (inner := _constant_of(a, name)) is not None:
            return _of_integers(name, a.operands[0], _integer(_INTEGERS[name](inner, number)))
        if name == "right_shift" and (shorter := _shifted_product(a, number, span)) is not None:
            return shorter
    return _in_int64(name, [a, b], span)


def _constant_of(x: Term, name: str) -> int | None:
    """If `x` is such a step with a constant, and has not wrapped round."""
    matches = x.name == name and x.operands[1].name == "constant" and x.span != _ANY_INT64
    return x.operands[1].detail if matches else None


def _shifted_product(x: Term, shift: int, span: Range) -> Term | None:
    """`(a * b + addend) >> shift` is the heart of fixed-point arithmetic, and often needs no 64-bit lanes."""
    addend = _constant_of(x, "add") or 0
    whole = x.operands[0] if addend else x
    if whole.name != "multiply" or whole.span == _ANY_INT64:
        return None
    a, b = whole.operands
    if b.name == "constant" and (zeros := min((b.detail & -b.detail).bit_length() - 1, shift)):
        smaller = _of_integers("multiply", a, _integer(b.detail >> zeros))
        total = _of_integers("add", smaller, _integer(addend >> zeros))
        return _of_integers("right_shift", total, _integer(shift - zeros))
    result = Term("shifted_product", [a, b], _INT64, span, (addend, shift))
    return (
        result if (a.element, b.element, x.element, result.element) == ("i32", "i32", "i64", "i32") else None
    )
