"""Every product here is taken on 32-bit words: one float, two int16 or four bytes, summed into one lane."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tflrun.native.codegen.emit import Value, bits, element_of
from tflrun.native.codegen.instructions import dot_narrow_pairs, dot_pairs, dot_quads, pin
from tflrun.native.cpu import Cpu

SHORT_STEPS = 8  # 8 * 2 * 255 * 8 < 2**15
BYTE_STEPS = 128  # of int16 inputs by nine-bit weights: 128 * 2 * 2**15 * 255 < 2**31


class Words(NamedTuple):
    element: str = "float"  # or "i16" or "i8"
    source: str = "float"  # the input's element
    signed: bool = True  # the input
    offset: int = 0  # added to the input on its way into a word
    spread: int = 1  # the weights in a byte. That many steps are dealt their inputs in turn, like cards
    has_short_sums: bool = False  # of int16, which hold SHORT_STEPS steps of weights with up to four bits
    safe_steps: int = 0  # if sums have 64 bits: how many steps cannot overflow a lane of 32
    cut_steps: int = 0  # if weights have lost their outliers: how many steps cannot overflow int16

    @staticmethod
    def of(cpu: Cpu, dtype: np.dtype[Any], wide: bool = False, spread: int = 1) -> Words:
        """The quickest for an input of this type. `wide` asks for room for nine bits."""
        if dtype.kind == "f":
            return Words()
        source, signed = element_of(dtype), dtype.kind == "i"
        has_short_sums = cpu.dot == "pmaddwd" and spread > 1
        if wide or source == "i16" or not (cpu.dot in ("vnni", "sdot") or has_short_sums):
            return Words("i16", source, signed, 0, spread)
        return Words("i8", source, signed, 128 * (signed - (cpu.dot == "sdot")), spread, has_short_sums)

    def cut(self, steps: int) -> Words:
        """Unsigned bytes, for weights that have lost their outliers."""
        return Words("i8", "i8", self.signed, 128 * self.signed, cut_steps=steps)

    @property
    def depth(self) -> int:
        return 32 // bits(self.element)

    @property
    def itemsize(self) -> int:
        return 4 // self.depth

    @property
    def adds_apart(self) -> bool:
        """Whether products are taken by one instruction and added by another."""
        return self.element == "i16" or self.has_short_sums or self.cut_steps > 0

    @property
    def converts(self) -> bool:
        return self.element != self.source or self.offset != 0 or self.spread > 1

    def convert(self, x: Value) -> Value:
        if self.spread > 1 and x.lanes > 1:
            x = x.shuffle(
                np.arange(x.lanes).reshape(-1, self.depth, self.spread).swapaxes(1, 2).ravel().tolist()
            )
        x = x.to(self.element, self.signed)
        return x + self.offset if self.offset else x

    @contextmanager
    def summing(self, totals: list[Value], steps: int) -> Iterator[list[Value]]:
        """What to add this many steps to: the totals, or quicker sums that join them afterwards."""
        if totals[0].element != "i64" or self.safe_steps == 1 or steps > self.safe_steps:
            yield totals
            return
        sums = [total.f.constant("i32", 0, total.lanes) for total in totals]
        yield sums
        totals[:] = [total + part.to("i64") for total, part in zip(totals, sums, strict=True)]

    def dots(self, totals: list[Value], inputs: Value, weights: list[Value]) -> list[Value]:
        """Add to each total the products of the inputs and its own weights."""
        if self.has_short_sums:
            return [pin(dot_narrow_pairs(total, inputs, w)) for total, w in zip(totals, weights, strict=True)]
        if totals[0].element == "i64":
            # Two products can reach 2**31, which only its negative represents.
            zero = inputs.f.constant("i32", 0, totals[0].lanes)
            parts = dot_pairs([zero] * len(totals), inputs, weights)
            return [total - (0 - part).to("i64") for total, part in zip(totals, parts, strict=True)]
        if self.element == "i16":
            return list(map(pin, dot_pairs(totals, inputs, weights)))
        return [
            pin(inputs.multiply_add(w, total) if self.element == "float" else dot_quads(total, inputs, w))
            for total, w in zip(totals, weights, strict=True)
        ]


def lanes_for(cpu: Cpu, channels: int) -> int:
    """Narrower vectors serve layers with few channels."""
    return min(cpu.lanes, max(4, 1 << (channels - 1).bit_length()))
