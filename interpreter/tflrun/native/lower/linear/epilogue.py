"""What becomes of a tile of sums: the bias, the scaling, the activation and the store.

A layer's constants are in one table of 32-bit entries: a header, then rows with an entry for each channel.
They are not in the spec, so that layers of the same shape share their code.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from tflrun.forms.linear import Bounds
from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.codegen.instructions import pack, rounding_down, to_integer, unshuffle_packed
from tflrun.native.codegen.loops import ceil_div
from tflrun.native.codegen.requantize import (
    high_multiply,
    multiply_in_float32,
    multiply_in_float64,
    multiply_once,
    shift_with_halves_up,
)

CACHE_LINE = 64
FAR_FLOATS = 128 << 10  # a larger output will not be in a near cache
HEADER = 16
PADDING, ZERO_POINT, LOW, HIGH = range(4)  # in the header
BIAS, WEIGHT_ZERO_POINT, SCALING = range(3)  # the rows. A 64-bit bias takes two, and scaling what it needs
WEIGHT_SUM = SCALING + 1  # in a dynamic-range layer, whose scaling is the weights' scale


def row_length(channels: int) -> int:
    return ceil_div(channels, HEADER) * HEADER


class FloatEpilogue(NamedTuple):
    """`clip(clip(sum) + residual)`."""

    bounds: Bounds
    residual: int  # its channels; those that it lacks count as zeros
    last_bounds: Bounds


class IntegerEpilogue(NamedTuple):
    method: str  # of requantising, as `tables.py` chooses it
    enlarges: bool  # some scale is 1 or more
    sums: str  # their element, "i32" or "i64"
    output: str  # "i8" or "i16"
    signed: bool
    clips: bool  # to less than the type's range


class HybridEpilogue(NamedTuple):
    bounds: Bounds
    pixels_per_scale: int
    weight_scale_first: bool
    offset: int  # of the input in its words
    has_real_sums: bool  # since the weights have scales for blocks


class EpilogueSpec(NamedTuple):
    channels: int
    kind: FloatEpilogue | IntegerEpilogue | HybridEpilogue


class EpilogueWriter:
    """Takes a kernel's next arguments: the table, and any residual or scales."""

    def __init__(self, f: Function, epilogue: EpilogueSpec, output: Pointer) -> None:
        self.f, (self.channels, self.kind) = f, epilogue
        self.output = output.view(self.kind.output if isinstance(self.kind, IntegerEpilogue) else "float")
        self.table = f.argument("i32")
        has_residual = isinstance(self.kind, FloatEpilogue) and self.kind.residual
        if has_residual or isinstance(self.kind, HybridEpilogue):
            self.extra = f.argument("float")

    def row(self, row: int, channel: Value, lanes: int, element: str = "i32") -> Value:
        return ((self.table + (HEADER + row * row_length(self.channels))).view(element) + channel).load(lanes)

    def padding(self, pixel: Value) -> Value:
        """The input that means zero, in the image that this output pixel belongs to."""
        if isinstance(self.kind, FloatEpilogue):
            return self.f.constant("float", 0)
        if isinstance(self.kind, HybridEpilogue):
            return self._input_quantization(self.kind, pixel)[1]
        return (self.table + PADDING).load()

    def start(self, channel: Value, lanes: int) -> Value:
        """What sums begin with."""
        if isinstance(self.kind, HybridEpilogue):
            return self.f.constant("float" if self.kind.has_real_sums else "i32", 0, lanes)
        return self.row(
            BIAS, channel, lanes, "float" if isinstance(self.kind, FloatEpilogue) else self.kind.sums
        )

    def prefetch(self, pixel: Value, offset: Value, count: int) -> None:
        """Ask for some floats of the output, ahead of writing them."""
        start = self.output + (pixel * self.channels + offset)
        for at in range(0, count, CACHE_LINE // 4):
            (start + at).prefetch()

    def write(self, sums: Sequence[Sequence[Value]], pixel: Value, channel: Value, width: int) -> None:
        """Store the first `width` channels of neighbouring pixels: for each, a list of vectors."""
        lanes, kind = sums[0][0].lanes, self.kind
        target = self.output + (pixel * self.channels + channel)
        tile = [
            (total, down, across * lanes)
            for down, vectors in enumerate(sums)
            for across, total in enumerate(vectors)
        ]
        places = [(down * self.channels + across, min(lanes, width - across)) for _, down, across in tile]
        if isinstance(kind, IntegerEpilogue) and kind.output == "i8":
            for at in range(0, len(tile), 4):
                scaled = [
                    self._scale(kind, total, channel + across) for total, _, across in tile[at : at + 4]
                ]
                _store_bytes(self._narrow(kind, scaled), target, places[at : at + 4])
            return
        for (total, down, across), (offset, count) in zip(tile, places, strict=True):
            if isinstance(kind, HybridEpilogue):
                result = self._dequantize(kind, total, pixel + down, channel + across)
            elif isinstance(kind, IntegerEpilogue):
                low, high, zero_point = ((self.table + entry).load() for entry in (LOW, HIGH, ZERO_POINT))
                clipped = self._scale(kind, total, channel + across).max(low).min(high)
                result = (clipped + zero_point).to("i16")
            else:
                result = self._activate(kind, total, pixel, down, channel + across)
            (target + offset).store(result.first(count))

    def _activate(self, kind: FloatEpilogue, total: Value, pixel: Value, down: int, channel: Value) -> Value:
        total = total.clip(*kind.bounds)
        if kind.residual:
            place = channel if kind.residual == self.channels else channel.min(kind.residual)
            residual = (self.extra + (pixel * kind.residual + place) + down * kind.residual).load(total.lanes)
            if kind.residual < self.channels:
                lanes = self.f.constants("i32", range(total.lanes))
                residual = lanes.compare("slt", (kind.residual - channel).to("i32")).select(residual, 0)
            total += residual
        return total.clip(*kind.last_bounds)

    def _input_quantization(self, kind: HybridEpilogue, pixel: Value) -> tuple[Value, Value]:
        entry = self.extra + pixel // kind.pixels_per_scale * 2
        return entry.load(), (entry + 1).view("i32").load()

    def _dequantize(self, kind: HybridEpilogue, total: Value, pixel: Value, channel: Value) -> Value:
        scale, zero_point = self._input_quantization(kind, pixel)
        bias, weight_scale = (self.row(row, channel, total.lanes, "float") for row in (BIAS, SCALING))
        weight_sum = self.row(WEIGHT_SUM, channel, total.lanes, total.element)
        real = (total - weight_sum * (zero_point + kind.offset).to(total.element)).to("float")
        real = real * weight_scale * scale if kind.weight_scale_first else real * (weight_scale * scale)
        return (real + bias).clip(*kind.bounds)

    def _scale(self, kind: IntegerEpilogue, total: Value, channel: Value) -> Value:
        def row(index: int, element: str = "i32") -> Value:
            return self.row(SCALING + index, channel, total.lanes, element)

        if kind.method == "float64":
            return multiply_in_float64(total, row(0, "double"), kind.enlarges)
        if kind.method == "float32":
            return multiply_in_float32(total, row(0, "float"), kind.enlarges)
        if kind.method in ("once", "narrow"):
            return multiply_once(total, row(0), row(1))
        if kind.method == "twice":
            high = high_multiply(total << row(0) if kind.enlarges else total, row(1))
            # Where halves go away from zero, negative numbers first lose 1.
            return shift_with_halves_up(high + (high >> 31 & row(3)), row(2))
        real, nudge = total.to("float"), row(2, "float")
        if kind.method == "floor_signed":
            nudge = total.compare("slt", 0).select(row(3, "float"), nudge)
        return to_integer(real.multiply_add(row(0, "float"), real.multiply_add(row(1, "float"), nudge)))

    def _narrow(self, kind: IntegerEpilogue, vectors: list[Value]) -> Value:
        """Up to four vectors as the output's bytes. It works in int8, and turns that to uint8 last."""
        a, b, c, d = (vectors * 4)[:4]

        def header(entry: int, element: str) -> Value:
            return (self.table + entry).load().splat(a.lanes).reinterpret(element)

        zero_point = header(ZERO_POINT, "i16")
        packed = pack(*(half.intrinsic("sadd.sat", zero_point) for half in (pack(a, b), pack(c, d))))
        if kind.clips:
            packed = packed.max(header(LOW, "i8")).min(header(HIGH, "i8"))
        return unshuffle_packed(packed if kind.signed else packed ^ 128)


def _store_bytes(packed: Value, target: Pointer, places: Sequence[tuple[int, int]]) -> None:
    """Store the start of each quarter at its place, an offset and a count, merging neighbours."""
    runs: list[tuple[int, list[int]]] = []
    for quarter, (offset, count) in enumerate(places):
        if not runs or runs[-1][0] + len(runs[-1][1]) != offset:
            runs.append((offset, []))
        start = quarter * packed.lanes // 4
        runs[-1][1].extend(range(start, start + count))
    for offset, lanes in runs:
        if len(lanes) == 4:  # as a vector, NEON would move these one by one
            (target + offset).view("i32").store(packed.shuffle(lanes * 4).reinterpret("i32").first(1))
        else:
            (target + offset).store(packed.shuffle(lanes))


@contextmanager
def writing(f: Function, epilogue: EpilogueSpec, output: Pointer) -> Iterator[EpilogueWriter]:
    floors = isinstance(epilogue.kind, IntegerEpilogue) and epilogue.kind.method.startswith("floor")
    with rounding_down(f) if floors else nullcontext():
        yield EpilogueWriter(f, epilogue, output)
