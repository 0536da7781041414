"""Byte words on x86 without VNNI, for layers whose weights are nearly all small.

`vpmaddubsw` takes twice the products of `vpmaddwd`, but sums pairs of them in int16. That is exact for any
input if neither the positive nor the negative weights that meet in a lane add up to more than 127. With one
scale for a whole tensor, few do. Those are cut down, and each strip has a list of the steps that lost
something, which are taken again on int16.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from tflrun.native.codegen.emit import Pointer, Value
from tflrun.native.codegen.instructions import add_pairs, dot_narrow_pairs, dot_pairs, pin
from tflrun.native.codegen.loops import ceil_div
from tflrun.native.lower import Buffer
from tflrun.prepare import Array, Shape

_QUAD = 4  # the weights in a word
_MOST_SUM = 127
_RARE = 1 / 64  # of the sums; if more overflow, lists cannot pay
_CACHED_BYTES = 64 << 10
# Cycles for a vector: a step of int16 words, a step in a list, and a step of bytes, by how many share a sum.
_PAIR_CYCLES, _LISTED_CYCLES, _QUAD_CYCLES = 0.66, 2.2, {2: 0.85, 1: 1.0}


class Outliers(Buffer):
    """In int32: where each strip's list starts, and where the last ends; then the lists.

    An entry has what was cut from a step's even bytes, the same for its odd bytes, and the step's number.
    """

    def __init__(self, cut_steps: int, places: Array, excess: Array, shape: Shape, lanes: int) -> None:
        """`places` are flat indices into quads of this shape."""
        self.cut_steps, self._places, self._excess = cut_steps, places, excess
        (channels, steps, _), (channel, step, byte) = shape, np.unravel_index(places, shape)
        strips, (strip, lane) = ceil_div(channels, lanes), np.divmod(channel, lanes)
        listed, entry = np.unique(strip * steps + step, return_inverse=True)
        words = np.zeros((len(listed), 2, lanes, 2), np.int16)
        words[entry, byte % 2, lane, byte // 2] = excess
        entries = np.column_stack([words.reshape(-1, _QUAD * lanes).view(np.int32), listed % steps])
        starts = strips + 1 + entries.shape[1] * listed.searchsorted(np.arange(strips + 1) * steps)
        table = Buffer.of(np.append(starts, entries).astype(np.int32))
        super().__init__(table.size, table.data)
        self.cycles = _QUAD_CYCLES[cut_steps] * strips * steps + _LISTED_CYCLES * len(listed)

    def taken_from(self, weights: Array, zero_point: Array, run: int) -> Array:
        """What is left of the weights less their zero point. That fits int8, so bytes may wrap on the way."""
        quads, zeros = _as_quads(weights, zero_point, run)
        left = (quads - zeros).view(np.int8)
        left.reshape(-1)[self._places] -= self._excess.astype(np.int8)
        return left.reshape(len(weights), weights[0].size // run, -1)[..., :run]


def find_outliers(weights: Array, zero_point: Array, run: int, lanes: int) -> Outliers | None:
    """Of 8-bit weights, channels first. None if int16 words would be as quick."""
    (quads, zeros), best = _as_quads(weights, zero_point, run), None
    runs = ceil_div(len(weights), lanes) * (weights[0].size // run)
    cycles, steps = _PAIR_CYCLES * runs * ceil_div(run, 2), ceil_div(run, _QUAD)
    for cut_steps, step_cycles in _QUAD_CYCLES.items():
        can_win = steps % cut_steps == 0 and step_cycles * runs * steps < cycles
        if can_win and (cut := _cut(quads, zeros, cut_steps, lanes)) and cut.cycles < cycles:
            best, cycles = cut, cut.cycles
    return best


def _as_quads(weights: Array, zero_point: Array, run: int) -> tuple[Array, Array]:
    """As [channel, step, element of the word], with each run padded; and the zero points, to match."""
    zeros = np.broadcast_to(zero_point.astype(weights.dtype).reshape(-1, 1, 1), (len(weights), 1, 1))
    runs = np.ascontiguousarray(weights).reshape(len(weights), -1, run)
    if run % _QUAD:
        runs = np.concatenate([runs, np.broadcast_to(zeros, (*runs.shape[:2], -run % _QUAD))], 2)
    return runs.reshape(len(weights), -1, _QUAD), zeros


def _overflows(quads: Array, zeros: Array, cut_steps: int) -> Array:
    """Whether each int16 sum could: those of the two halves of a word, for every `cut_steps` steps."""

    def sums(sizes: Array) -> Array:
        pairs = sizes.reshape(-1).view(np.uint16)
        words = ((pairs & 255) + (pairs >> 8)).view(np.uint32)  # whose halves do not carry
        return reduce(np.add, words.reshape(-1, cut_steps).T).view(np.uint16)

    # In bytes, for speed: a difference may wrap, but its size fits.
    wrapped = (quads - zeros).view(np.uint8)
    positive = wrapped * (quads > zeros).view(np.uint8)
    return np.maximum(sums(positive), sums(positive - wrapped)) > _MOST_SUM


def _cut(quads: Array, zeros: Array, cut_steps: int, lanes: int) -> Outliers | None:
    """Where a sum could overflow, each of its weights keeps at most an equal share."""
    found, allowed = [], _RARE * quads.size / (2 * cut_steps)
    together = max(_CACHED_BYTES // quads[0].size, 1)
    for first in range(0, len(quads), together):
        found.append(_overflows(quads[first : first + together], zeros[first : first + together], cut_steps))
        allowed -= int(np.count_nonzero(found[-1]))
        if allowed < 0:
            return None
    group, half = np.divmod(np.concatenate(found).nonzero()[0], 2)
    first_half = np.add.outer(_QUAD * np.arange(cut_steps), [0, 1])
    places = np.add.outer(group * (_QUAD * cut_steps) + 2 * half, first_half).ravel()
    weights = np.subtract(quads.take(places), zeros.take(places // quads[0].size), dtype=np.int16)
    share = _MOST_SUM // first_half.size
    excess = weights - weights.clip(-share, share)
    return Outliers(cut_steps, places[excess != 0], excess[excess != 0], quads.shape, lanes)


def cut_dots(totals: list[Value], inputs: list[Value], weights: list[list[Value]]) -> list[Value]:
    """Add to each total the products of some steps: for each, a word of input and the totals' weights."""

    def add(total: Value, *factors: Value) -> Value:
        short = total.like(0).reinterpret("i16")
        for x, factor in zip(inputs, factors, strict=True):
            short = dot_narrow_pairs(short, x, factor)
        return pin(total + add_pairs(short))

    return list(map(add, totals, *weights))


def add_outliers(
    lists: Pointer, strip: Value, sums: list[Value], inputs: Callable[[Value], list[Pointer]]
) -> None:
    """To one strip's sums. `inputs` gives where the word of each is, at some step."""
    f, lanes = lists.f, sums[0].lanes
    start, end = ((lists + strip + at).load().to("i64") for at in range(2))
    with f.when(start.compare("slt", end), sums), f.loop(start, end, 2 * lanes + 1, sums) as at:
        even, odd = ((lists + at + half * lanes).view("i16").load(2 * lanes) for half in range(2))
        for pixel, pointer in enumerate(inputs((lists + at + 2 * lanes).load().to("i64"))):
            x = pointer.view("i32").load().splat(lanes).reinterpret("i16")
            (total,) = dot_pairs([sums[pixel]], x & 255, [even])
            (sums[pixel],) = dot_pairs([total], x.shift_in_zeros(8), [odd])
