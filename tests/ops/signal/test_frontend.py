"""TFLite Micro's Signal operators, against TFLite Micro."""

import numpy as np
import pytest

from tests.support import corpus
from tests.support.oracle import Micro, assert_same, random_values, rounds
from tflparse import Builder, ExecutionError, UnsupportedError, ValidationError
from tflrun import load_model

TYPE_CODES = {"FLOAT32": 0, "INT32": 2, "INT16": 7}
VALID = ((), "BOOL")


def build(name, inputs, constants, outputs, **options):
    b = Builder()
    operands = [b.input(array.shape, array.dtype) for array in inputs]
    results = [b.tensor(shape, type) for shape, type in outputs]
    b.operator(f"CUSTOM:{name}", [*operands, *constants], results, **options)
    b.output(*results)
    return b.build()


def check(name, calls, outputs, constants=(), atol=0.0, **options):
    """Outputs that are marked as not valid hold stale memory in TFLite Micro, and are not compared."""
    ir = build(f"Signal{name}", calls[0], constants, outputs, **options)
    ours, theirs = load_model(ir, backend="numpy"), Micro(ir)
    for inputs in calls:
        got, want = list(ours.invoke(*inputs)), theirs.invoke(*inputs)
        first = 1 if outputs[-1] == VALID and not want[-1] else 0
        assert_same(got[first:], want[first:], atol=atol)


def stream(rng, shape, type, count=6):
    return [[random_values(rng, shape, type)] for _ in range(count)]


def every_size(rng, count, type):
    """Unsigned values spread evenly over the octaves."""
    values = random_values(rng, count, type)
    return values >> rng.integers(0, 8 * values.itemsize, count).astype(values.dtype)


def test_window():
    for rng in rounds("window"):
        shape = tuple(rng.integers(1, 20, rng.integers(1, 4)))
        weights = random_values(rng, shape[-1], "INT16")
        check(
            "Window",
            stream(rng, shape, "INT16", 1),
            [(shape, "INT16")],
            [weights],
            shift=int(rng.integers(20)),
        )


def test_auto_scale_also_after_a_sample_of_minus_32768():
    for rng in rounds("auto scale"):
        calls = [[random_values(rng, 6, "INT16") >> bits] for bits in range(16)] + [[np.zeros(6, np.int16)]]
        calls += [[np.insert(x[1:], rng.integers(6), -32768)] for (x,) in calls]
        check("FftAutoScale", calls, [((6,), "INT16"), ((), "INT32")])


@pytest.mark.parametrize("type", TYPE_CODES)
@pytest.mark.parametrize("name", ["Rfft", "Irfft"])
def test_fft(name, type):
    for rng in rounds(f"{name} {type}"):
        length = int(2 ** rng.integers(2, 8) * rng.choice([1, 1, 3, 5, 15, 9]))
        sizes = (int(rng.integers(1, length + 1)), length + 2) if name == "Rfft" else (length + 2, length)
        rows = tuple(rng.integers(1, 4, rng.integers(3)))
        calls = stream(rng, (*rows, sizes[0]), type, 2)
        atol = 1e-4 if type == "FLOAT32" else 0
        check(name, calls, [((*rows, sizes[1]), type)], atol=atol, T=TYPE_CODES[type], fft_length=length)


def test_integer_fft_refuses_other_prime_factors():
    with pytest.raises(UnsupportedError, match="prime factor"):
        load_model(
            build("SignalRfft", [np.zeros(14, np.int16)], [], [((16,), "INT16")], T=7, fft_length=14),
            backend="numpy",
        )


def test_energy():
    for rng in rounds("energy"):
        check("Energy", stream(rng, 80, "INT16"), [((40,), "UINT32")], start_index=0, end_index=40)


def test_energy_is_zero_outside_its_range():
    x = np.arange(8, dtype=np.int16)
    ir = build("SignalEnergy", [x], [], [((4,), "UINT32")], start_index=1, end_index=3)
    assert load_model(ir, backend="numpy").invoke(x)[0].tolist() == [0, 13, 41, 0]


def test_filter_bank():
    for rng in rounds("filter bank"):
        channels = int(rng.integers(1, 9))
        weights = [random_values(rng, 40, "INT16") for _ in range(2)]
        layout = [rng.integers(0, 20, channels + 1, np.int16) for _ in range(3)]
        outputs = [((channels,), "UINT64")]
        check("FilterBank", stream(rng, 40, "UINT32"), outputs, [*weights, *layout], num_channels=channels)


def test_filter_outside_the_spectrum_is_refused():
    x, weights, starts = np.zeros(4, np.uint32), np.ones(9, np.int16), np.array([0, 3], np.int16)
    constants = [weights, weights, starts, starts, np.array([2, 2], np.int16)]
    with pytest.raises(ExecutionError, match="outside the 4 bins"):
        load_model(
            build("SignalFilterBank", [x], constants, [((1,), "UINT64")], num_channels=1), backend="numpy"
        ).invoke(x)


def test_square_root_rounds_to_nearest():
    for rng in rounds("square root"):
        roots = np.append(every_size(rng, 98, "UINT32"), [0xFFFF, 0xFFFFFFFF]).astype(np.uint64)
        squares = roots * roots
        values = [squares, squares - 1, squares + roots, squares + roots + 1, every_size(rng, 100, "UINT64")]
        calls = [[x, np.array(bits, np.int32)] for x in values for bits in (0, 3)]
        check("FilterBankSquareRoot", calls, [((100,), "UINT32")])


def test_spectral_subtraction():
    names = ["smoothing", "one_minus_smoothing", "alternate_smoothing", "alternate_one_minus_smoothing"]
    for rng in rounds("subtraction"):
        check(
            "FilterBankSpectralSubtraction",
            [[every_size(rng, 9, "UINT32")] for _ in range(8)],
            [((9,), "UINT32")] * 2,
            num_channels=9,
            clamping=bool(rng.integers(2)),
            smoothing_bits=int(rng.integers(12)),
            spectral_subtraction_bits=14,
            **{name: int(rng.integers(1 << 14)) for name in [*names, "min_signal_remaining"]},
        )


def test_pcan():
    for rng in rounds("pcan"):
        calls = [[every_size(rng, 500, "UINT32") for _ in range(2)]]
        gains = random_values(rng, 125, "INT16")
        check("PCAN", calls, [((500,), "UINT32")], [gains], snr_shift=int(rng.integers(16)))


def test_log():
    for rng in rounds("log"):
        options = {
            "input_correction_bits": int(rng.integers(5)),
            "output_scale": int(2 ** rng.uniform(0, 16)),
        }
        check("FilterBankLog", [[every_size(rng, 5000, "UINT32")]], [((5000,), "INT16")], **options)


def test_log_table_is_exact_in_every_segment():
    x = np.arange(1 << 16, 1 << 17, dtype=np.uint32)
    for scale in (2777, 65536):  # the larger one wraps, and so shows the lowest bits
        check("FilterBankLog", [[x]], [(x.shape, "INT16")], input_correction_bits=0, output_scale=scale)


def test_delay():
    for rng in rounds("delay"):
        shape = tuple(rng.integers(1, 9, rng.integers(1, 4)))
        check("Delay", stream(rng, shape, "INT16"), [(shape, "INT16")], delay_length=int(rng.integers(20)))


@pytest.mark.parametrize("prefill", [False, True])
def test_framer(prefill):
    for rng in rounds("framer"):
        rows, frames, step, overlap = rng.integers([1, 1, 1, 0], [3, 4, 6, 12]).tolist()
        calls = stream(rng, (rows, frames * step), "INT16", 14)
        outputs = [((rows, frames, step + overlap), "INT16"), VALID]
        check("Framer", calls, outputs, frame_size=step + overlap, frame_step=step, prefill=prefill)


def test_stacker():
    for rng in rounds("stacker"):
        channels, left, right = rng.integers([1, 0, 0], 5).tolist()
        check(
            "Stacker",
            stream(rng, channels, "INT16", 14),
            [(((left + right + 1) * channels,), "INT16"), VALID],
            num_channels=channels,
            stacker_left_context=left,
            stacker_right_context=right,
            stacker_step=int(rng.integers(left + right + 1)) + 1,
        )


@pytest.mark.parametrize("type", ["INT16", "FLOAT32"])
def test_overlap_add(type):
    for rng in rounds(f"overlap {type}"):
        rows, frames, step, overlap = rng.integers([1, 1, 1, 0], [3, 4, 6, 12]).tolist()
        calls = stream(rng, (rows, frames, step + overlap), type)
        check("OverlapAdd", calls, [((rows, frames * step), type)], T=TYPE_CODES[type], frame_step=step)


def test_reset_empties_a_buffer():
    x = np.array([1, 2, 3], np.int16)
    model = load_model(build("SignalDelay", [x], [], [((3,), "INT16")], delay_length=2), backend="numpy")
    assert [model.invoke(x)[0].tolist() for _ in range(2)] == [[0, 0, 1], [2, 3, 1]]
    model.reset()
    assert model.invoke(x)[0].tolist() == [0, 0, 1]


def test_framer_needs_whole_steps():
    ir = build(
        "SignalFramer", [np.zeros(7, np.int16)], [], [((1, 4), "INT16"), VALID], frame_size=4, frame_step=2
    )
    with pytest.raises(ValidationError, match="no whole number of steps"):
        load_model(ir, backend="numpy")


def circular_buffer(cycles):
    return build(
        "CIRCULAR_BUFFER", [np.zeros((1, 1, 2, 3), np.int8)], [], [((1, 4, 2, 3), "INT8")], cycles_max=cycles
    )


def test_circular_buffer():
    ours, theirs = load_model(circular_buffer(1), backend="numpy", target="micro"), Micro(circular_buffer(1))
    for call, (x,) in enumerate(stream(np.random.default_rng(0), (1, 1, 2, 3), "INT8", 8)):
        (got,), (want,) = ours.invoke(x), theirs.invoke(x)
        want[:, : max(3 - call, 0)] = 0  # not yet written
        assert_same(got, want)


def test_circular_buffer_that_skips_calls_is_unsupported():
    with pytest.raises(UnsupportedError, match="one call in 2"):
        load_model(circular_buffer(2), backend="numpy")


def test_audio_preprocessor_equals_micro_over_many_frames():
    path = corpus.case("models", "tflm_audio_preprocessor_int8").model
    ours, theirs = load_model(path, backend="numpy"), Micro(path)
    for rng in rounds("preprocessor"):
        for _ in range(50):
            tone = np.sin(np.arange(480) * rng.uniform(0, 3)) + rng.standard_normal(480) * rng.random()
            frame = (tone * 2 ** rng.uniform(-1, 16)).clip(-32768, 32767).astype(np.int16)[None]
            assert_same(ours.invoke(frame), theirs.invoke(frame))
