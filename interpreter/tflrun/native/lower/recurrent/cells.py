"""What each kind of cell makes of its products' sums, for one sequence.

States and sums have room for whole vectors. Nothing reads the lanes past the last unit.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tflrun.forms.recurrent import (
    CELL,
    OUTPUT,
    VARIANCE_FLOOR,
    ByteLstmMath,
    Detour,
    GruMath,
    IntegerLstmMath,
    LstmMath,
    Multiplier,
    RnnMath,
    Squash,
)
from tflrun.native.codegen.emit import Function, Pointer, Value, bits
from tflrun.native.codegen.float_math import logistic, tanh
from tflrun.native.codegen.reducer import Reducer
from tflrun.native.codegen.requantize import high_multiply, round_half_away, rounding_shift
from tflrun.native.lower import Buffer, Program
from tflrun.native.lower.recurrent.arithmetic import (
    activate,
    clip,
    inverse_sqrt_multiplier,
    rescale,
    saturate,
)

GATE_CYCLES = 20  # for a vector


class CellSpec(NamedTuple):
    math: Any
    units: int
    gates: int
    pitch: int  # from one gate's sums to the next
    peephole_rows: int  # none, one, or one for each sequence
    has_norms: bool


class CellWriter(ABC):
    def __init__(self, f: Function, spec: CellSpec) -> None:
        self.f, self.spec, self.math, self.lanes = f, spec, spec.math, f.cpu.lanes

    @abstractmethod
    def step(self, sums: list[Pointer], states: list[Pointer], sequence: Value) -> None:
        """Updates the states. The sums are the inputs', then the recurrent ones, which it may overwrite."""

    def projected(self, total: Value) -> Value:
        """`h`, from the projection of what `step` left there."""
        raise NotImplementedError

    def vectors(self) -> Iterator[Value]:
        with self.f.loop(0, self.spec.pitch, self.lanes) as at:
            yield at

    def of_gate(self, sums: Pointer, gate: int) -> Pointer:
        return sums + gate % self.spec.gates * self.spec.pitch

    def terms(self, sums: list[Pointer], gate: int, at: Value) -> list[Value]:
        return [(self.of_gate(row, gate) + at).load(self.lanes) for row in sums]


class _Rnn(CellWriter):
    def step(self, sums: list[Pointer], states: list[Pointer], sequence: Value) -> None:
        for at in self.vectors():
            total = reduce(Value.__add__, self.terms(sums, 0, at))
            (states[0] + at).store(activate(total, self.math.activation))


class _Gru(CellWriter):
    def step(self, sums: list[Pointer], states: list[Pointer], sequence: Value) -> None:
        for at in self.vectors():
            *gates, (fed, recurred) = (self.terms(sums, gate, at) for gate in range(3))
            keep, reset = (logistic(a + b) for a, b in gates)
            h = states[0] + at
            h.store(keep * h.load(self.lanes) + (1 - keep) * tanh(fed + reset * recurred))


class _Lstm(CellWriter):
    """Takes any peepholes and norms from the arguments. Subclasses supply the arithmetic."""

    element: str  # that it computes in
    one: int

    def __init__(self, f: Function, spec: CellSpec) -> None:
        super().__init__(f, spec)
        self.peepholes = f.argument(self.element) if spec.peephole_rows else None
        self.norms = f.argument(self.element) if spec.has_norms else None

    def step(self, sums: list[Pointer], states: list[Pointer], sequence: Value) -> None:
        h, c = states
        gates = [self.gate(gate, sums, c, sequence) for gate in range(-self.spec.gates, OUTPUT)]
        for at in self.vectors():
            *admit, forget, candidate = (gate(at) for gate in gates)
            old = (c + at).load(self.lanes).to(self.element)
            new = self.update(old, forget, admit[0] if admit else self.one - forget, candidate)
            (c + at).store(clip(new, self.math.cell_clip).to(c.element))
        output_gate = self.gate(OUTPUT, sums, c, sequence)
        for at in self.vectors():
            new = (c + at).load(self.lanes).to(self.element)
            (h + at).store(self.emit(new, output_gate(at), h.element).to(h.element))

    def gate(self, gate: int, sums: list[Pointer], c: Pointer, sequence: Value) -> Callable[[Value], Value]:
        """A function from a position to the gate's values there. A layer norm first sees the whole row."""
        spec, lanes, position = self.spec, self.lanes, gate % self.spec.gates

        def total(at: Value) -> Value:
            x = self.add(gate, self.terms(sums, gate, at))
            if self.peepholes is None or gate == CELL:
                return x
            row = sequence * (spec.gates if spec.peephole_rows > 1 else 0) + position
            weights = (self.peepholes + row * spec.units + at).load(lanes)
            return self.add_peephole(gate, x, weights * (c + at).load(lanes).to(self.element))

        if self.norms is None:
            return lambda at: self.squash(gate, total(at))
        totals, factors = self.of_gate(sums[-1], gate), self.norms + 2 * position * spec.units
        for at in self.vectors():
            (totals + at).store(total(at))
        normalize, rows = self.normalizer(gate, totals), (totals, factors, factors + spec.units)
        return lambda at: self.squash(gate, normalize(*((row + at).load(lanes) for row in rows)))

    def sum_of(self, totals: Pointer, type: str, term: Callable[[Value], Value]) -> Value:
        add_up = Reducer.of("sum", type).along
        return add_up(self.f, self.spec.units, lambda at, lanes: term((totals + at).load(lanes)))

    @abstractmethod
    def add(self, gate: int, terms: list[Value]) -> Value: ...

    @abstractmethod
    def add_peephole(self, gate: int, total: Value, product: Value) -> Value: ...

    @abstractmethod
    def normalizer(self, gate: int, totals: Pointer) -> Callable[[Value, Value, Value], Value]:
        """A function of some totals, their factors and their biases."""

    @abstractmethod
    def squash(self, gate: int, total: Value) -> Value: ...

    @abstractmethod
    def update(self, c: Value, forget: Value, admit: Value, candidate: Value) -> Value: ...

    @abstractmethod
    def emit(self, c: Value, output_gate: Value, element: str) -> Value: ...


class _RealLstm(_Lstm):
    math: LstmMath
    element, one = "float", 1

    def add(self, gate: int, terms: list[Value]) -> Value:
        return reduce(Value.__add__, terms)

    def add_peephole(self, gate: int, total: Value, product: Value) -> Value:
        return total + product

    def normalizer(self, gate: int, totals: Pointer) -> Callable[[Value, Value, Value], Value]:
        mean = self.sum_of(totals, "FLOAT32", lambda x: x) / self.spec.units
        variance = self.sum_of(totals, "FLOAT32", lambda x: (x - mean) * (x - mean)) / self.spec.units
        inverse = 1 / (variance + VARIANCE_FLOOR).intrinsic("sqrt")
        return lambda x, factor, bias: (x - mean) * inverse * factor + bias

    def squash(self, gate: int, total: Value) -> Value:
        return activate(total, self.math.activation) if gate == CELL else logistic(total)

    def update(self, c: Value, forget: Value, admit: Value, candidate: Value) -> Value:
        return forget * c + admit * candidate

    def emit(self, c: Value, output_gate: Value, element: str) -> Value:
        return output_gate * activate(c, self.math.activation)

    def projected(self, total: Value) -> Value:
        return clip(total, self.math.projection_clip)


class _IntegerLstm(_Lstm):
    """Also takes a table for each of the cell's three functions."""

    math: IntegerLstmMath
    element, one = "i32", 32767

    def __init__(self, f: Function, spec: CellSpec) -> None:
        super().__init__(f, spec)
        self.logistic, self.tanh, self.cell_tanh = (f.argument("i16") for _ in range(3))

    def add(self, gate: int, terms: list[Value]) -> Value:
        fed, recurred = terms
        total = saturate(rescale(fed, self.math.inputs[gate]))
        return saturate(
            total + saturate(rescale(recurred, self.math.recurrent[gate]), self.math.recurrent_bits)
        )

    def add_peephole(self, gate: int, total: Value, product: Value) -> Value:
        multiplier = self.math.peepholes[gate]
        assert multiplier is not None
        return saturate(total + saturate(rescale(product, multiplier), 17))

    def normalizer(self, gate: int, totals: Pointer) -> Callable[[Value, Value, Value], Value]:
        count = self.spec.units
        mean = self.sum_of(totals, "INT64", lambda x: x.to("i64")) * 1024 / count
        squares = self.sum_of(totals, "INT64", lambda x: (x * x).to("i64"))
        variance = (squares * ((1 << 20) // count) - mean * mean >> 20).to("i32")
        variance = variance.compare("sge", 1).select(variance, self.math.variance_guards[gate])
        multiplier, shift = inverse_sqrt_multiplier(variance)

        def normalize(x: Value, factor: Value, bias: Value) -> Value:
            unit = rounding_shift(high_multiply(x * 1024 - mean.to("i32"), multiplier), shift)
            return saturate(rescale(rounding_shift(unit * factor + bias, 10), self.math.norms[gate]))

        return normalize

    def squash(self, gate: int, total: Value) -> Value:
        return _look_up(self.tanh if gate == CELL else self.logistic, total)

    def update(self, c: Value, forget: Value, admit: Value, candidate: Value) -> Value:
        added = saturate(rescale(admit * candidate, self.math.added))
        return saturate(rescale(forget * c, self.math.kept) + added)

    def emit(self, c: Value, output_gate: Value, element: str) -> Value:
        hidden = rescale(output_gate * _look_up(self.cell_tanh, c), self.math.hidden)
        return saturate(hidden, bits(element), self.math.hidden_zero_point)

    def projected(self, total: Value) -> Value:
        assert self.math.projection is not None
        h = saturate(rescale(total, self.math.projection), 8, self.math.zero_point)
        return clip(h, self.math.projection_clip).to("i8")


class _ByteLstm(_IntegerLstm):
    def __init__(self, f: Function, spec: CellSpec) -> None:
        super().__init__(f, spec)
        self.own: ByteLstmMath = spec.math
        self.math = self.own.common

    def step(self, sums: list[Pointer], states: list[Pointer], sequence: Value) -> None:
        super().step(sums, [states[0].view("i16"), states[1]], sequence)

    def add(self, gate: int, terms: list[Value]) -> Value:
        def through_bytes(x: Value, by: Multiplier, detour: Detour) -> Value:
            return rescale(saturate(rescale(x, by), 8, detour.zero_point) - detour.zero_point, detour.onwards)

        total = through_bytes(terms[0], self.math.inputs[gate], self.own.inputs[gate])
        if gate != OUTPUT:  # which ignores its recurrent weights
            recurred = through_bytes(terms[1], self.math.recurrent[gate], self.own.recurrent[gate])
            total = total.intrinsic("sadd.sat", recurred)
        return saturate(total)

    def normalizer(self, gate: int, totals: Pointer) -> Callable[[Value, Value, Value], Value]:
        count, scale = self.spec.units, self.own.norm_scales[gate]
        sums = [self.f.constant("float", 0)] * 2
        with self.f.loop(0, count, carry=sums) as at:  # one by one, since the order decides the last bit
            term = (totals + at).load().to("float")
            sums[:] = sums[0] + term, sums[1] + term * term
        mean, mean_square = (total / count for total in sums)
        variance = mean_square - mean * mean
        inverse = 1 / variance.compare("une", 0).select(variance, VARIANCE_FLOOR).intrinsic("sqrt")

        def normalize(x: Value, factor: Value, bias: Value) -> Value:
            unit = (x.to("float") - mean) * inverse
            y = (unit * factor.to("float") * scale + bias.to("float") * (scale / 1024)) * 4096
            is_finite = y.intrinsic("fabs").compare("olt", np.inf)
            y = is_finite.select(y.compare("olt", 2**63).select(y, self.own.overflowed), self.own.undefined)
            return round_half_away(y.clip(-32768, 32767)).to("i32")

        return normalize


def squash_tables(program: Program, squashes: Sequence[Squash]) -> list[Buffer]:
    def tabulated(squash: Squash) -> Buffer:
        return Buffer.of(squash(np.arange(1 << 16).astype(np.int16)).astype(np.int16))

    return [program.shared(partial(tabulated, squash), "int16 table", squash) for squash in squashes]


def _look_up(table: Pointer, x: Value) -> Value:
    positions = x & 0xFFFF
    entries = [(table + positions.lane(lane).to("i64", signed=False)).load() for lane in range(x.lanes)]
    return x.f.vector(entries).to("i32")


LSTM_WRITERS: dict[type, type[_Lstm]] = {
    LstmMath: _RealLstm,
    IntegerLstmMath: _IntegerLstm,
    ByteLstmMath: _ByteLstm,
}
WRITERS: dict[type, type[CellWriter]] = {RnnMath: _Rnn, GruMath: _Gru, **LSTM_WRITERS}
