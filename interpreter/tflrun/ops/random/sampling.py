"""Operators that draw random numbers."""

import math
import os

import numpy as np

from tflrun.numerics.fixed_point import wrap_int32
from tflrun.ops.common.views import declared_shape, sizes_in
from tflrun.ops.random._generators import philox, threefry
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require
from tflrun.prepare.types import FLOATS, INDICES, INTEGERS


def _draw(op: Op, count: int, blocks_spent: int | None = None) -> Array:
    """The next `count` words of the operator's stream, which carries on from call to call."""
    objects, slot = op.runtime.state.objects, (op.name, op.place)
    if slot not in objects:
        # LiteRT holds each seed as an int32.
        seeds = tuple(wrap_int32([op.options.seed, op.options.seed2]).tolist())
        if seeds == (0, 0):  # no seed was set
            seeds = int.from_bytes(os.urandom(8), "little"), int.from_bytes(os.urandom(8), "little")
        objects[slot] = (*seeds, 0)
    key, stream, counter = objects[slot]
    blocks = -(-count // 4)
    objects[slot] = key, stream, counter + (blocks if blocks_spent is None else blocks_spent)
    return philox(key, counter, stream, blocks)[:count]


def _cost(words: int) -> dict[str, int]:
    return {"work": 4 * words, "scratch_bytes": 32 * words}


def _uniform(op: Op, count: int) -> Array:
    return (_draw(op, count) & 0x7FFFFF).astype(np.float32) * np.float32(2**-23)


def _normal(op: Op, count: int) -> Array:
    """The Box-Muller transform, which gives two values at a time."""
    pairs = _uniform(op, count + count % 2).reshape(-1, 2)
    radius = np.sqrt(-2 * np.log(np.maximum(pairs[:, :1], 1e-7)))
    angle = (pairs[:, 1:] * np.float64(2 * math.pi)).astype(np.float32)
    return (np.hstack([np.sin(angle), np.cos(angle)]) * radius).ravel()[:count]


@operator("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", types=INDICES, stateful=True)
def random_floats(op: Op, shape: Operand) -> Kernel:
    op.output.require_type("FLOAT32")
    sizes = sizes_in(shape)
    count, sample = math.prod(sizes), _uniform if op.name == "RANDOM_UNIFORM" else _normal
    return op.result(lambda _: sample(op, count).reshape(sizes), sizes, **_cost(count))


@operator("MULTINOMIAL", types=FLOATS, widens=True, stateful=True)
def multinomial(op: Op, logits: Operand, num_samples: Operand) -> Kernel:
    op.output.require_type(*INDICES)
    logits.require_rank(2)
    (batch, classes), samples = logits.shape, num_samples.integer()
    require(classes > 0 and samples >= 0, f"cannot draw {samples} samples from {classes} classes")
    count = batch * samples
    skipped = batch * -(-samples // 4) * 4 * 512  # TensorFlow reserves this much of the stream for each call

    def run(logits: Array, _: Array) -> Array:
        finite = np.isfinite(logits)
        shifted = logits.astype(np.float64) - logits.max(1, keepdims=True, where=finite, initial=-np.inf)
        cumulative = np.where(finite, np.exp(shifted), 0).cumsum(1)
        words = _draw(op, 2 * count, skipped).reshape(batch, samples, 2)
        fractions = ((words[..., 0] & 0xFFFFF) * 2.0**32 + words[..., 1]) * 2.0**-52
        # Complex numbers sort by their real part first, so one search serves all rows.
        rows = np.arange(batch)[:, None]
        found = np.searchsorted(
            (rows + 1j * cumulative).ravel(), rows + 1j * (fractions * cumulative[:, -1:]), "right"
        )
        return (found - rows * classes).astype(op.output.dtype)

    return op.result(run, (batch, samples), **_cost(4 * count + 2 * logits.size))


@operator("STABLEHLO_RNG_BIT_GENERATOR", types=("UINT64",), outputs=2)
def rng_bit_generator(op: Op, state: Operand) -> Kernel:
    next_state, output = op.outputs
    next_state.require_type("UINT64")
    output.require_type(*INTEGERS)
    is_threefry = op.options.algorithm == "THREEFRY"
    if is_threefry or state.shape != (3,):
        state.require_shape(2)
    shape = declared_shape(output)
    words = -(-output.size * output.dtype.itemsize // 4)
    blocks = -(-words // (2 if is_threefry else 4))

    def run(state: Array) -> tuple[Array, Array]:
        key, counter, *rest = state.tolist()
        stream = rest[0] if rest else key
        bits = threefry(key, counter, blocks) if is_threefry else philox(key, counter, stream, blocks)
        advanced = np.array([key, (counter + blocks) % 2**64, *rest], np.uint64)
        return advanced, bits.view(output.dtype)[: output.size].reshape(shape)

    return op.results(run, [state.shape, shape], **_cost(words))
