"""Cuts a product into tiles that fit the registers and bands that fit the caches. No choice changes a sum."""

from functools import lru_cache

from tflrun.native.codegen.loops import ceil_div
from tflrun.native.cpu import Cpu
from tflrun.native.lower.linear.gemm import GemmShape, Tiling
from tflrun.native.lower.linear.geometry import even_size, largest_divisor
from tflrun.native.lower.linear.strips import WORD_TYPES, Coding, Strips
from tflrun.native.lower.linear.words import lanes_for

# What can be counted on to stay in the first two caches, on any recent CPU.
_L1_BYTES = 16 << 10
_L2_BYTES = 200 << 10
_MOST_PIXELS, _MOST_VECTORS = 12, 8
_MOST_SUMS = 256  # more gain nothing, and take longer to compile
_FEW_PIXELS = 64
_PARTS_PER_THREAD = 4


@lru_cache(256)
def choose_tiling(cpu: Cpu, shape: GemmShape, threads: int, coding: Coding) -> Tiling:
    lanes = lanes_for(cpu, shape.units)
    vectors = ceil_div(shape.units, lanes)
    is_plain = coding == Coding(WORD_TYPES[shape.words.element])
    widest = _MOST_VECTORS // (1 if is_plain and not shape.words.adds_apart else 2)
    _, pixels, vectors = min(
        _rate_tile(cpu, shape, vectors, across) for across in range(1, min(vectors, widest) + 1)
    )
    weight_bytes = 4 * shape.steps * shape.units * shape.groups
    panels = shape.groups * ceil_div(shape.units, lanes * vectors)
    least_bands = max(ceil_div(_PARTS_PER_THREAD * (threads - 1), panels * shape.images), 1)
    band = _band(shape, pixels, weight_bytes, least_bands)
    prefetches = weight_bytes > _L1_BYTES
    strips = Strips(coding, shape.words, lanes, shape.steps)
    widened = 0
    # Widening on every load costs a few percent, which pays only where weights are used little.
    # Decoding costs far more.
    few = 2 * pixels if coding.spread > 1 or shape.words.depth == 1 else _FEW_PIXELS
    if coding.type != strips.widened.coding.type and shape.pixels > few:
        widened = vectors if weight_bytes > _L2_BYTES else shape.groups * ceil_div(shape.units, lanes)
    return Tiling(strips, pixels, vectors, band, prefetches, widened)


def _rate_tile(cpu: Cpu, shape: GemmShape, vectors: int, across: int) -> tuple[float, int, int]:
    """The cycles that each step takes over the whole output, with the best tile of this many vectors."""
    in_two_steps = shape.words.adds_apart  # so the product needs a register, but the sum never waits
    held = across + shape.sums_input
    # NEON multiplies the two halves of a word apart, so each operand takes two registers.
    operands = (held + 1) * (2 if in_two_steps and cpu.architecture == "aarch64" else 1)
    if shape.words.cut_steps:  # those steps' operands are needed together, and a vector of ones
        operands = shape.words.cut_steps * operands + 1
    fitting = (cpu.registers - operands - in_two_steps) // (held * (2 if shape.words.safe_steps == 1 else 1))
    most = max(min(fitting, _MOST_PIXELS, _MOST_SUMS // (across * cpu.lanes)), 1)
    whole, rest = divmod(vectors, across)

    def step(pixels: int, count: int) -> float:
        count += shape.sums_input
        multiplying, loading, fetching = pixels * count / 2, (pixels + count) / 2, count * cpu.lanes / 6
        busiest = max(multiplying, loading, fetching, 1 if in_two_steps else 4.5)
        return busiest + (pixels + 2 * count + 2) / 16  # weights come from further away than inputs

    def rate(pixels: int) -> tuple[float, int, int]:
        cycles = whole * step(pixels, across)
        if rest:
            cycles += step(pixels, rest) + 0.2  # since it needs code of its own
        wraps = shape.columns.output > 1 and shape.columns.output % pixels != 0  # so addresses are dearer
        return ceil_div(shape.pixels, pixels) * (cycles + 2 * wraps * pixels / shape.steps), pixels, across

    heights = {even_size(shape.pixels, x) for x in (most, max(most - 1, 1))}
    return min(map(rate, {*heights, largest_divisor(shape.columns.output, most)}))


def _band(shape: GemmShape, pixels: int, weight_bytes: int, least_bands: int) -> int:
    """Every band reads all the weights, and every panel the whole band: so large weights want tall bands."""
    rows, width = shape.rows, shape.columns.output
    row_bytes = rows.stride * shape.pitch * shape.words.itemsize
    if weight_bytes > _L2_BYTES:
        height = max(_L2_BYTES // row_bytes, ceil_div(_FEW_PIXELS, width))
    else:
        height = _L1_BYTES // (row_bytes + width * shape.units * shape.words.itemsize // 2)
        height = max(height, ceil_div(8 * pixels, width), 2 * (rows.span(1) - rows.stride))
    height = even_size(rows.output, max(min(height, ceil_div(rows.output, least_bands)), 1))
    # Whole tiles, where a few more rows bring that about.
    exact = (height + more for more in range(max(height // 2, pixels // width + 1)))
    height = next((x for x in exact if x * width % pixels == 0), max(height, ceil_div(pixels, width)))
    return min(height, rows.output)
