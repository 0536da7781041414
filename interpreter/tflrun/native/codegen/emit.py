"""Writes one LLVM function as text, through Python's operators.

No optimisation pass runs on the result: what is written is what the instruction selector gets. The code
cannot call outside itself, so avoid intrinsics that some CPU turns into library calls (exp, floor, memcpy).
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, Union

import numpy as np

from tflrun.native.cpu import Cpu

Number = Union["Value", int, float]
Generator = Callable[["Function", Any], None]  # writes a function's body from a spec
_INTEGERS = {"BOOL": "i8", "INT8": "i8", "UINT8": "i8", "INT16": "i16", "INT32": "i32", "INT64": "i64"}
ELEMENTS = {"FLOAT32": "float", **_INTEGERS}  # the tensor types that code computes with
_ATTRIBUTES = (
    'nounwind "no-builtins" "no-jump-tables"="true" "min-legal-vector-width"="512" '
    # Windows may overwrite what lies below the stack pointer, and grows a stack only if each page is touched
    # in turn. Half a page, since on AArch64 a caller leaves up to a quarter untouched.
    'noredzone "probe-stack"="inline-asm" "stack-probe-size"="2048"'
)


def element_of(dtype: np.dtype[Any]) -> str:
    return "float" if dtype == np.float32 else f"i{dtype.itemsize * 8}"


@cache
def bits(element: str) -> int:
    return {"float": 32, "double": 64}.get(element) or int(element[1:])


def type_text(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _literal(element: str, number: float) -> str:
    if element[0] == "i":
        half = 1 << bits(element) - 1
        return str((int(number) + half) % (2 * half) - half)
    return "0x" + struct.pack(">d", np.float32(number) if element == "float" else number).hex()


def _binary(integer: str, real: str = "", reflected: bool = False) -> Any:
    def method(self: Value, other: Number) -> Value:
        left, right = (self.like(other), self) if reflected else (self, self.like(other))
        return self.f.assign(
            self.element, self.lanes, f"{real if self.is_real else integer} {left}, {right.name}"
        )

    return method


class Value:
    """A scalar (one lane) or a vector. Integers are signed unless a method says otherwise."""

    __slots__ = ("element", "f", "lanes", "name")

    def __init__(self, f: Function, element: str, lanes: int, name: str) -> None:
        self.f, self.element, self.lanes, self.name = f, element, lanes, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return type_text(self.element, self.lanes)

    @property
    def is_real(self) -> bool:
        return self.element[0] != "i"

    def like(self, other: Number) -> Value:
        """`other` in this value's type: numbers become constants, and scalars fill the lanes."""
        if not isinstance(other, Value):
            return self.f.constant(self.element, other, self.lanes)
        return other if other.lanes == self.lanes else other.splat(self.lanes)

    __add__ = __radd__ = _binary("add", "fadd")
    __mul__ = __rmul__ = _binary("mul", "fmul")
    __sub__, __rsub__ = _binary("sub", "fsub"), _binary("sub", "fsub", reflected=True)
    __truediv__, __rtruediv__ = _binary("sdiv", "fdiv"), _binary("sdiv", "fdiv", reflected=True)
    __floordiv__, __mod__ = _binary("udiv"), _binary("urem")  # for indices
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__, shift_in_zeros = _binary("shl"), _binary("ashr"), _binary("lshr")

    def compare(self, predicate: str, other: Number) -> Value:
        """By one of LLVM's predicates, such as "slt" or "ogt"."""
        kind = "fcmp" if self.is_real else "icmp"
        return self.f.assign("i1", self.lanes, f"{kind} {predicate} {self}, {self.like(other).name}")

    def any(self) -> Value:
        """Whether a comparison holds in some lane."""
        return self.reinterpret(f"i{self.lanes}").compare("ne", 0)

    def select(self, if_true: Value, if_false: Number) -> Value:
        return self.f.assign(
            if_true.element, if_true.lanes, f"select {self}, {if_true}, {if_true.like(if_false)}"
        )

    def max(self, other: Number) -> Value:
        """For floats, a NaN in `self` stays and one in `other` is passed over."""
        other = self.like(other)
        return other.compare("ogt" if self.is_real else "sgt", self).select(other, self)

    def min(self, other: Number) -> Value:
        other = self.like(other)
        return other.compare("olt" if self.is_real else "slt", self).select(other, self)

    def clip(self, low: float, high: float) -> Value:
        raised = self if low == -np.inf else self.max(low)
        return raised if high == np.inf else raised.min(high)

    def intrinsic(self, name: str, *others: Number) -> Value:
        """An intrinsic whose operands and result all have this type, such as "sqrt" or "fabs"."""
        element = f"f{bits(self.element)}" if self.is_real else self.element
        suffix = element if self.lanes == 1 else f"v{self.lanes}{element}"
        return self.f.call(f"llvm.{name}.{suffix}", self.element, self.lanes, self, *map(self.like, others))

    def multiply_add(self, factor: Number, addend: Number) -> Value:
        """Rounded once where the CPU can."""
        return self.intrinsic("fmuladd", factor, addend)

    def to(self, element: str, signed: bool = True) -> Value:
        """Convert each lane. Floats are truncated, and must be in range."""
        if element == self.element:
            return self
        wider = bits(element) > bits(self.element)
        if self.is_real:
            how = "fptosi" if element[0] == "i" else "fpext" if wider else "fptrunc"
        elif element[0] == "i":
            how = "trunc" if not wider else "sext" if signed else "zext"
        else:
            how = "sitofp" if signed else "uitofp"
        return self.f.assign(element, self.lanes, f"{how} {self} to {type_text(element, self.lanes)}")

    def reinterpret(self, element: str) -> Value:
        lanes = self.lanes * bits(self.element) // bits(element)
        return self.f.assign(element, lanes, f"bitcast {self} to {type_text(element, lanes)}")

    def splat(self, lanes: int) -> Value:
        if lanes == 1:
            return self
        kind = type_text(self.element, lanes)
        seeded = self.f.assign(self.element, lanes, f"insertelement {kind} poison, {self}, i32 0")
        return self.f.assign(
            self.element, lanes, f"shufflevector {seeded}, {kind} poison, <{lanes} x i32> zeroinitializer"
        )

    def lane(self, index: int) -> Value:
        return (
            self if self.lanes == 1 else self.f.assign(self.element, 1, f"extractelement {self}, i32 {index}")
        )

    def shuffle(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes of this vector followed by `other`."""
        if len(indices) == 1:
            return (
                self.lane(indices[0])
                if other is None or indices[0] < self.lanes
                else other.lane(indices[0] - self.lanes)
            )
        mask = self.f.constants("i32", indices)
        return self.f.assign(self.element, len(indices), f"shufflevector {self}, {other or self}, {mask}")

    def first(self, lanes: int) -> Value:
        return self if lanes == self.lanes else self.shuffle(range(lanes))

    def join(self, other: Value) -> Value:
        return self.shuffle(range(2 * self.lanes), other)

    def interleave(self, other: Value) -> Value:
        if self.lanes == 1:
            return self.f.vector([self, other])
        return self.shuffle([lane + half for lane in range(self.lanes) for half in (0, self.lanes)], other)


def widened(x: Value, type: str) -> Value:
    """Stored integers as int32. Floats and int64 stay as they are."""
    return x if x.is_real or x.element == "i64" else x.to("i32", signed=type != "UINT8")


class Pointer:
    """An address that counts in elements. No alignment is assumed."""

    __slots__ = ("element", "f", "name")

    def __init__(self, f: Function, element: str, name: str) -> None:
        self.f, self.element, self.name = f, element, name

    def __add__(self, offset: Value | int) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        step = offset if isinstance(offset, Value) else f"i64 {offset}"
        return Pointer(
            self.f, self.element, self.f.define(f"getelementptr {self.element}, ptr {self.name}, {step}")
        )

    def view(self, element: str) -> Pointer:
        return Pointer(self.f, element, self.name)

    def load(self, lanes: int = 1) -> Value:
        return self.f.assign(
            self.element, lanes, f"load {type_text(self.element, lanes)}, ptr {self.name}, align 1"
        )

    def store(self, value: Value) -> None:
        self.f.lines.append(f"store {value}, ptr {self.name}, align 1")

    def only_if(self, condition: Value, otherwise: Pointer) -> Pointer:
        choice = f"select {condition}, ptr {self.name}, ptr {otherwise.name}"
        return Pointer(self.f, self.element, self.f.define(choice))

    def prefetch(self) -> None:
        """Ask for the cache line here. The address need not be valid."""
        self.f.perform("llvm.prefetch.p0", f"ptr {self.name}", "i32 0", "i32 3", "i32 1")


class Function:
    """`void kernel(ptr arguments, i64 begin, i64 end, ptr scratch)`, doing the parts from begin to end."""

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.result: Value | None = None  # for the one function that Python itself calls
        self._count = 0
        self._arguments = 0
        self._block = "entry"

    @property
    def arguments(self) -> Pointer:
        return Pointer(self, "i64", "%arguments")

    @property
    def begin(self) -> Value:
        return Value(self, "i64", 1, "%begin")

    @property
    def scratch(self) -> Pointer:
        """This thread's own. It holds anything at first."""
        return Pointer(self, "i8", "%scratch")

    def text(self) -> str:
        parameters = "ptr %arguments, i64 %begin, i64 %end, ptr %scratch"
        # On AArch64, macOS and Windows walk the stack by x29 at any time.
        frame = '"frame-pointer"="all"' if self.cpu.architecture == "aarch64" else ""
        gives = self.result.type if self.result else "void"
        head = f"define {self.cpu.convention} {gives} @kernel({parameters}) {_ATTRIBUTES} {frame} {{\nentry:"
        return "\n".join([*self.declarations, head, *self.lines, f"ret {self.result or 'void'}\n}}"])

    def argument(self, element: str) -> Pointer:
        """The next of the buffers that the call passes."""
        slot = self.arguments + self._arguments
        self._arguments += 1
        return Pointer(self, element, self.define(f"load ptr, ptr {slot.name}"))

    def number(self) -> Value:
        """The next of the arguments, where that is an int64 and no address."""
        self._arguments += 1
        return (self.arguments + (self._arguments - 1)).load()

    def address(self, number: Value) -> Pointer:
        """Of int64."""
        return Pointer(self, "i64", self.define(f"inttoptr {number} to ptr"))

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def define(self, instruction: str) -> str:
        name = f"%{self.fresh()}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def assign(self, element: str, lanes: int, instruction: str) -> Value:
        return Value(self, element, lanes, self.define(instruction))

    def constant(self, element: str, number: float, lanes: int = 1) -> Value:
        literal = _literal(element, number)
        return Value(self, element, lanes, literal if lanes == 1 else f"splat ({element} {literal})")

    def constants(self, element: str, numbers: Sequence[float]) -> Value:
        if len(numbers) == 1:
            return self.constant(element, numbers[0])
        listed = ", ".join(f"{element} {_literal(element, number)}" for number in numbers)
        return Value(self, element, len(numbers), f"<{listed}>")

    def table(self, element: str, numbers: Sequence[float]) -> Pointer:
        """Constants that lie beside the code."""
        name = f"@{self.fresh()}"
        listed = ", ".join(f"{element} {_literal(element, number)}" for number in numbers)
        self.declarations[f"{name} = private constant [{len(numbers)} x {element}] [{listed}]"] = None
        return Pointer(self, element, name)

    def vector(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        vector = Value(self, scalars[0].element, len(scalars), "poison")
        for lane, scalar in enumerate(scalars):
            vector = self.assign(
                vector.element, vector.lanes, f"insertelement {vector}, {scalar}, i32 {lane}"
            )
        return vector

    def call(self, intrinsic: str, element: str, lanes: int, *operands: Value) -> Value:
        result = type_text(element, lanes)
        self.declarations[f"declare {result} @{intrinsic}({', '.join(x.type for x in operands)})"] = None
        return self.assign(element, lanes, f"call {result} @{intrinsic}({', '.join(map(str, operands))})")

    def perform(self, intrinsic: str, *operands: str) -> None:
        """Call an intrinsic that has no result."""
        self.declarations[f"declare void @{intrinsic}({', '.join(x.split()[0] for x in operands)})"] = None
        self.lines.append(f"call void @{intrinsic}({', '.join(operands)})")

    def call_address(self, function: Pointer, *operands: Value | Pointer) -> Value:
        """Call another generated function, or one of C's. The result is a word, if that gives one."""
        listed = ", ".join(f"ptr {x.name}" if isinstance(x, Pointer) else str(x) for x in operands)
        return self.assign("i64", 1, f"call {self.cpu.convention} i64 {function.name}({listed})")

    def index(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant("i64", number)

    def _enter(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self._block = block

    @contextmanager
    def loop(
        self, start: Value | int, stop: Value | int, step: int = 1, carry: list[Value] | None = None
    ) -> Iterator[Value]:
        """Repeat the body over a range that is not empty. What it replaces in `carry` lives on."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield self.index(start)
            return
        carry = [] if carry is None else carry
        carried = [self.index(start), *carry]
        with self.repeat(carried) as repeat_if:
            position, *carry[:] = carried
            yield position
            carried[:] = position + step, *carry
            repeat_if(carried[0].compare("slt", stop))

    @contextmanager
    def repeat(self, carry: list[Value] | None = None) -> Iterator[Callable[[Value], None]]:
        """A do-while loop. The body ends by passing its condition to the function that this yields."""
        carry = [] if carry is None else carry
        before, body, after = self._block, self.fresh(), self.fresh()
        self.lines.append(f"br label %{body}")
        self._enter(body)
        first_phi = len(self.lines)
        carry[:] = [self.assign(x.element, x.lanes, f"phi {x.type} [{x.name}, %{before}]") for x in carry]
        yield lambda condition: self.lines.append(f"br {condition}, label %{body}, label %{after}")
        for line, value in enumerate(carry, first_phi):
            self.lines[line] += f", [{value.name}, %{self._block}]"
        self._enter(after)

    def parts(self) -> AbstractContextManager[Value]:
        """Loop over this call's share of the parts."""
        return self.loop(self.begin, Value(self, "i64", 1, "%end"))

    @contextmanager
    def when(self, condition: Value, carry: list[Value] | None = None) -> Iterator[None]:
        """Do the body only if the condition holds."""
        carry = [] if carry is None else carry
        initial, before, body, after = list(carry), self._block, self.fresh(), self.fresh()
        self.lines.append(f"br {condition}, label %{body}, label %{after}")
        self._enter(body)
        yield
        last = self._block
        self.lines.append(f"br label %{after}")
        self._enter(after)
        carry[:] = [
            self.assign(
                new.element, new.lanes, f"phi {new.type} [{old.name}, %{before}], [{new.name}, %{last}]"
            )
            for old, new in zip(initial, carry, strict=True)
        ]
