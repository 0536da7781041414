"""Sums and extremes of many elements, in an order that depends only on the shape and the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from tflparse.dtypes import integer_range
from tflrun.native.codegen.emit import ELEMENTS, Function, Pointer, Value, bits
from tflrun.native.codegen.loops import fitting_lanes

_RANGES = {"FLOAT32": (-math.inf, math.inf), "BOOL": (0, 1)}


class Reducer(NamedTuple):
    """Narrow integers are summed as int32, and compared as they are stored. Extremes pass over NaN."""

    function: str  # "sum", "max" or "min"
    type: str
    start: float  # NaN for an extreme that is NaN when all elements are
    is_wide: bool = False  # a sum that needs int64

    @staticmethod
    def of(function: str, type: str) -> Reducer:
        lowest, highest = _RANGES.get(type) or integer_range(type)
        return Reducer(function, type, {"sum": 0, "max": lowest, "min": highest}[function])

    @property
    def element(self) -> str:
        if self.function == "sum" and self.type not in ("FLOAT32", "INT64"):
            return "i64" if self.is_wide else "i32"
        return ELEMENTS[self.type]

    def best_lanes(self, register_lanes: int) -> int:
        """Four registers hide the latency of a step."""
        return 4 * register_lanes * 32 // bits(self.element)

    def load(self, source: Pointer, lanes: int) -> Value:
        return source.load(lanes).to(self.element, signed=self.type != "UINT8")

    def combine(self, total: Value, x: Value) -> Value:
        if self.function == "sum":
            return total + x
        if not x.is_real:
            return total.intrinsic(("u" if self.type in ("UINT8", "BOOL") else "s") + self.function, x)
        best = total.max(x) if self.function == "max" else total.min(x)
        return total.compare("uno", 0).select(x, best) if math.isnan(self.start) else best

    def over(
        self,
        f: Function,
        start: Value | int,
        stop: Value | int,
        lanes: int,
        term: Callable[[Value], Value],
        step: int = 1,
    ) -> Value:
        """Lane by lane, of `term(index)` over a range that is not empty."""
        total = [f.constant(self.element, self.start, lanes)]
        with f.loop(start, stop, step, total) as index:
            total[0] = self.combine(total[0], term(index))
        return total[0]

    def along(self, f: Function, count: int, term: Callable[[Value, int], Value]) -> Value:
        """One result for a row, whose elements `term(start, lanes)` gives, each of them once."""
        widest = fitting_lanes(count, self.best_lanes(f.cpu.lanes))
        done = count - count % widest
        total = self.over(f, 0, done, widest, lambda start: term(start, widest), widest)
        # The total is halved down to one lane, and takes in the rest of the row on the way.
        while lanes := total.lanes // 2:
            total = self.combine(total.first(lanes), total.shuffle(range(lanes, 2 * lanes)))
            if count & lanes:
                total = self.combine(total, term(f.index(done), lanes))
                done += lanes
        return total

    def across(self, vectors: Sequence[Value]) -> Value:
        """One result for all their lanes."""
        total = reduce(self.combine, vectors)
        while lanes := total.lanes // 2:
            total = self.combine(total.first(lanes), total.shuffle(range(lanes, 2 * lanes)))
        return total

    def of_row(self, row: Pointer, count: int) -> Value:
        return self.along(row.f, count, lambda start, lanes: self.load(row + start, lanes))


def exact_sum(type: str, low: int, high: int) -> Reducer:
    """Of integers whose total has this range."""
    return Reducer("sum", type, 0, is_wide=low < -(2**31) or high >= 2**31)
