"""TFLite Micro's fixed-point audio front end, in the order that its stages run.

Unsigned arithmetic wraps as it does in C.
"""

import functools

import numpy as np

from tflparse import ExecutionError
from tflrun.numerics.fixed_point import bit_length
from tflrun.ops.common.custom_options import flag_option, integer_option
from tflrun.ops.common.views import require_single
from tflrun.ops.signal.streams import StreamMemory
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type

_INT16_MIN, _INT16_MAX = -32768, 32767
_LN_2 = 45426  # times 2**16
_LOG_SEGMENTS = 128
_SNR_BITS, _GAIN_OUTPUT_BITS = 12, 6
_GAIN_TABLE_SIZE = 125


@operator("CUSTOM:SignalWindow", types=("INT16",))
def window(op: Op, x: Operand, weights: Operand) -> Kernel:
    same_type(x, weights, op.output)
    weights.require_rank(1)
    require(
        weights.size and x.size % weights.size == 0, f"{x.size} samples do not fill windows of {weights.size}"
    )
    shift = integer_option(op, "shift", 0, 31)

    def run(x: Array, weights: Array) -> Array:
        products = np.multiply(x.reshape(-1, weights.size), weights, dtype=np.int32) >> shift
        return products.clip(_INT16_MIN, _INT16_MAX).astype(np.int16).reshape(x.shape)

    return op.result(run, x.shape)


@operator("CUSTOM:SignalFftAutoScale", types=("INT16",), outputs=2)
def fft_auto_scale(op: Op, x: Operand) -> Kernel:
    """The samples, shifted left as far as their peak allows, and that shift."""
    x.require_rank(1)
    same_type(x, op.output)
    op.outputs[1].require_type("INT32")

    def run(x: Array) -> list[Array]:
        peak = _peak(x)
        bits = 15 - peak.bit_length() if peak else 0
        return [x << bits, np.array(bits, np.int32)]

    return op.results(run, [x.shape, ()])


def _peak(x: Array) -> int:
    """MaxAbs16. Its running maximum overflows at -32768, and stays negative while the samples then rise."""
    overflows = np.flatnonzero(x == _INT16_MIN)
    if len(overflows):
        x = x[overflows[-1] :]
        rising = np.logical_and.accumulate((x[1:] > x[:-1]) & (x[1:] < 0))
        x = x[1:][~rising]
    return int(abs(x).max(initial=0))


@operator("CUSTOM:SignalEnergy", types=("INT16",))
def energy(op: Op, spectrum: Operand) -> Kernel:
    spectrum.require_rank(1)
    op.output.require_type("UINT32")
    bins = spectrum.size // 2
    end = integer_option(op, "end_index", 0, bins)
    start = integer_option(op, "start_index", 0, end)

    def run(spectrum: Array) -> Array:
        squares = np.square(spectrum[2 * start : 2 * end], dtype=np.int64)
        energies = np.zeros(bins, np.uint32)
        energies[start:end] = squares[::2] + squares[1::2]
        return energies

    return op.result(run, (bins,))


@operator("CUSTOM:SignalFilterBank", types=("UINT32",))
def filter_bank(
    op: Op,
    energies: Operand,
    falling: Operand,
    rising: Operand,
    bin_starts: Operand,
    weight_starts: Operand,
    widths: Operand,
) -> Kernel:
    """Triangular filters. Each span of bins is one channel's falling side, and the next one's rising side."""
    energies.require_rank(1)
    op.output.require_type("UINT64")
    spans = integer_option(op, "num_channels", 1) + 1
    for operand in (falling, rising, bin_starts, weight_starts, widths):
        operand.require_type("INT16")
        operand.require_rank(1)
    require(min(bin_starts.size, weight_starts.size, widths.size) >= spans, f"it needs {spans} spans of bins")
    bin_count, weight_count = energies.size, min(falling.size, rising.size)

    def list_taps(bin_starts: Array, weight_starts: Array, widths: Array) -> tuple[Array, Array, Array]:
        widths = np.maximum(widths[:spans], 0)
        edges = np.concatenate([[0], np.cumsum(widths)])
        op.runtime.spend(work=int(edges[-1]), bytes=64 * int(edges[-1]))
        offsets = np.arange(edges[-1]) - np.repeat(edges[:-1], widths)
        bins, taps = (np.repeat(starts[:spans], widths) + offsets for starts in (bin_starts, weight_starts))
        for indices, size, what in ((bins, bin_count, "bins"), (taps, weight_count, "weights")):
            if ((indices < 0) | (indices >= size)).any():
                raise ExecutionError(f"a filter reaches outside the {size} {what}")
        return bins, taps, edges

    listed_taps = op.precompute(list_taps, bin_starts, weight_starts, widths, key=(bin_count, weight_count))

    def run(energies: Array, falling: Array, rising: Array, *layout: Array) -> Array:
        bins, taps, edges = listed_taps(*layout)
        op.runtime.spend(work=len(bins))
        running = np.zeros((2, len(bins) + 1), np.int64)
        np.cumsum(energies[bins] * np.stack([falling[taps], rising[taps]]), axis=1, out=running[:, 1:])
        falls, rises = np.diff(running[:, edges])
        return (rises[:-1] + falls[1:]).astype(np.uint64)

    return op.result(run, (spans - 1,))


@operator("CUSTOM:SignalFilterBankSquareRoot", types=("UINT64",))
def filter_bank_square_root(op: Op, x: Operand, scale_bits: Operand) -> Kernel:
    op.output.require_type("UINT32")
    scale_bits.require_type("INT32")
    require_single(scale_bits)

    def run(x: Array, scale_bits: Array) -> Array:
        bits = scale_bits.item()
        if not 0 <= bits < 32:
            raise ExecutionError(f"cannot shift by {bits} bits")
        # A float64 root can be one too high; rounding up from the floor then gives the nearest.
        root = np.minimum(np.sqrt(x), 0xFFFFFFFF).astype(np.uint64)
        root = root - (root * root > x)
        root = root + (x - root * root > root)
        highest = np.where(x >> 32, 0xFFFFFFFF, 0xFFFF).astype(np.uint64)
        return np.minimum(root, highest).astype(np.uint32) >> bits

    return op.result(run, x.shape, work=5 * x.size)


@operator("CUSTOM:SignalFilterBankSpectralSubtraction", types=("UINT32",), outputs=2, stateful=True)
def spectral_subtraction(op: Op, x: Operand) -> Kernel:
    """The signal less a running estimate of its noise, and that estimate."""
    x.require_shape(integer_option(op, "num_channels"))
    same_type(x, *op.outputs)
    extra_bits = integer_option(op, "smoothing_bits", 0, 31)
    fraction_bits = integer_option(op, "spectral_subtraction_bits", 0, 63)
    least_share = np.uint64(integer_option(op, "min_signal_remaining"))
    clamps = flag_option(op, "clamping")
    # Even and odd channels adapt at rates of their own.
    new, old = (
        np.array([integer_option(op, name), integer_option(op, f"alternate_{name}")], np.uint64)
        for name in ("smoothing", "one_minus_smoothing")
    )
    memory = StreamMemory(op, x.shape, x.dtype)

    def run(x: Array) -> list[Array]:
        parity = np.arange(len(x)) & 1
        signal = x << extra_bits
        noise = ((signal * new[parity] + memory.read() * old[parity]) >> fraction_bits).astype(np.uint32)
        heard = np.minimum(noise, signal)
        memory.write(heard if clamps else noise)
        floor = (x * least_share >> fraction_bits).astype(np.uint32)
        return [np.maximum((signal - heard) >> extra_bits, floor), memory.read()]

    return op.results(run, [x.shape, x.shape], work=5 * x.size)


@operator("CUSTOM:SignalPCAN", types=("UINT32",))
def pcan(op: Op, x: Operand, noise: Operand, gains: Operand) -> Kernel:
    """Per-channel amplitude normalisation: a gain chosen by the noise, then a soft threshold."""
    x.require_rank(1)
    same_type(x, noise, op.output)
    noise.require_shape(*x.shape)
    gains.require_type("INT16")
    gains.require_rank(1)
    require(
        gains.size >= _GAIN_TABLE_SIZE, f"the gain table needs {_GAIN_TABLE_SIZE} entries, not {gains.size}"
    )
    shift = integer_option(op, "snr_shift", 0, 63)

    def run(x: Array, noise: Array, gains: Array) -> Array:
        gain = _gain(noise.astype(np.int64), gains.astype(np.int64)).astype(np.uint32)
        snr = (np.multiply(x, gain, dtype=np.uint64) >> shift).astype(np.uint32)
        quadratic = snr * snr >> (2 + 2 * _SNR_BITS - _GAIN_OUTPUT_BITS)
        linear = (snr >> (_SNR_BITS - _GAIN_OUTPUT_BITS)) - (1 << _GAIN_OUTPUT_BITS)
        return np.where(snr < 2 << _SNR_BITS, quadratic, linear)

    return op.result(run, x.shape, work=10 * x.size, scratch_bytes=64 * x.size)


def _gain(noise: Array, table: Array) -> Array:
    """The table has the gains for 0 and 1, then a parabola's three coefficients for each octave."""
    octave, fraction = _octave(np.maximum(noise, 2), 10)
    start = 4 * octave - 2
    slope = (table[start + 2] * fraction >> 5) + (table[start + 1] << 5)
    curve = table[start] + ((slope * fraction + (1 << 14)) >> 15)
    return np.where(noise < 2, table[noise & 1], curve).astype(np.int16)


@operator("CUSTOM:SignalFilterBankLog", types=("UINT32",))
def filter_bank_log(op: Op, x: Operand) -> Kernel:
    """`output_scale * ln(x << input_correction_bits)`, worked out with 16 fraction bits."""
    x.require_rank(1)
    op.output.require_type("INT16")
    bits, scale = integer_option(op, "input_correction_bits", 0, 31), integer_option(op, "output_scale")

    def run(x: Array) -> Array:
        octave, fraction = _octave(np.maximum(x << bits, 1).astype(np.int64), 16)
        segment, rest = np.divmod(fraction, (1 << 16) // _LOG_SEGMENTS)
        low, high = _log2_bulge()[np.stack([segment, segment + 1])]
        log2 = (octave << 16) + fraction + low + ((high - low) * rest >> 16)
        ln = (_LN_2 * log2 + (1 << 15)) >> 16
        return np.minimum((scale * ln + (1 << 15)).astype(np.uint32) >> 16, _INT16_MAX).astype(np.int16)

    return op.result(run, x.shape, work=10 * x.size, scratch_bytes=64 * x.size)


@functools.cache
def _log2_bulge() -> Array:
    """How far `log2(1 + f)` lies above `f`, at the ends of each segment."""
    fraction = np.linspace(0, 1, _LOG_SEGMENTS + 1)
    return np.rint((np.log2(1 + fraction) - fraction) * (1 << 16)).astype(np.int64)


def _octave(x: Array, bits: int) -> tuple[Array, Array]:
    """Positive `x` as `2**octave * (1 + fraction / 2**bits)`, rounded down."""
    octave = bit_length(x) - 1
    return octave, (x << bits >> octave) - (1 << bits)
