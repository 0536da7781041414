"""Cuts a product into tiles that fit the registers and bands that fit the caches. No choice changes a sum."""

from __future__ import annotations

from functools import lru_cache

from tflrun.native.cpu import Cpu
from tflrun.native.kernels.linear.geometry import even_size, largest_divisor, pieces
from tflrun.native.kernels.linear.product import Problem, Tiling
from tflrun.native.kernels.linear.words import lanes_for

# What can be counted on to stay in the first two caches, on any recent CPU.
_L1_BYTES = 16 << 10
_L2_BYTES = 200 << 10
_MOST_PIXELS, _MOST_VECTORS = 12, 8
_MOST_SUMS = 256  # more gain nothing, and take longer to compile
_FEW_PIXELS = 64
_PARTS_PER_THREAD = 4


@lru_cache(256)
def choose_tiling(cpu: Cpu, problem: Problem, threads: int, narrow_weights: bool) -> Tiling:
    """`narrow_weights` says that the weights fit in bytes."""
    lanes = lanes_for(cpu, problem.units)
    vectors = pieces(problem.units, lanes)
    widest = _MOST_VECTORS // (2 if problem.words.element == "i16" else 1)
    _, pixels, vectors = min(
        _rate_tile(cpu, problem, vectors, across) for across in range(1, min(vectors, widest) + 1)
    )
    # Widening on load costs a few percent, and halves the memory. That pays where weights are used little.
    widens = narrow_weights and problem.pixels <= _FEW_PIXELS
    element = "i8" if widens else problem.words.element
    weight_bytes = 4 * problem.steps * problem.units * problem.groups
    panels = problem.groups * pieces(problem.units, lanes * vectors)
    least_bands = max(pieces(_PARTS_PER_THREAD * (threads - 1), panels * problem.images), 1)
    band = _band(problem, pixels, weight_bytes, least_bands)
    prefetches = weight_bytes > _L1_BYTES and problem.pixels > pixels
    return Tiling(lanes, pixels, vectors, band, element, prefetches)


def _rate_tile(cpu: Cpu, problem: Problem, vectors: int, across: int) -> tuple[float, int, int]:
    """The cycles that each step takes over the whole output, with the best tile of this many vectors."""
    in_two_steps = problem.words.element == "i16"  # the product needs a register, but the sum never waits
    held = across + problem.sums_input
    # NEON multiplies the two halves of a word apart, so each operand takes two registers.
    operands = (held + 1) * (2 if in_two_steps and cpu.architecture == "aarch64" else 1)
    fitting = (cpu.registers - operands - in_two_steps) // held
    most = max(min(fitting, _MOST_PIXELS, _MOST_SUMS // (across * cpu.lanes)), 1)
    whole, rest = divmod(vectors, across)

    def step(pixels: int, count: int) -> float:
        count += problem.sums_input
        multiplying, loading, fetching = pixels * count / 2, (pixels + count) / 2, count * cpu.lanes / 6
        busiest = max(multiplying, loading, fetching, 1 if in_two_steps else 4.5)
        return busiest + (pixels + 2 * count + 2) / 16  # weights come from further away than inputs

    def rate(pixels: int) -> tuple[float, int, int]:
        cycles = whole * step(pixels, across)
        if rest:
            cycles += step(pixels, rest) + 0.2  # since it needs code of its own
        wraps = problem.columns.output > 1 and problem.columns.output % pixels != 0  # so addresses are dearer
        return pieces(problem.pixels, pixels) * (cycles + 2 * wraps * pixels / problem.steps), pixels, across

    heights = {even_size(problem.pixels, x) for x in (most, max(most - 1, 1))}
    return min(map(rate, {*heights, largest_divisor(problem.columns.output, most)}))


def _band(problem: Problem, pixels: int, weight_bytes: int, least_bands: int) -> int:
    """Every band reads all the weights, and every panel the whole band: so large weights want tall bands."""
    rows, width = problem.rows, problem.columns.output
    row_bytes = rows.stride * problem.pitch * problem.words.itemsize
    if weight_bytes > _L2_BYTES:
        height = max(_L2_BYTES // row_bytes, pieces(_FEW_PIXELS, width))
    else:
        height = _L1_BYTES // (row_bytes + width * problem.units * problem.words.itemsize // 2)
        height = max(height, pieces(8 * pixels, width), 2 * (rows.span(1) - rows.stride))
    height = even_size(rows.output, max(min(height, pieces(rows.output, least_bands)), 1))
    # Whole tiles, where a few more rows bring that about.
    exact = (height + more for more in range(max(height // 2, pixels // width + 1)))
    height = next((x for x in exact if x * width % pixels == 0), max(height, pieces(pixels, width)))
    return min(height, rows.output)
