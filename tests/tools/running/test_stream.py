"""A stream equals a loop of calls."""

import os
import shutil
import subprocess
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import tflparse
from tests.support.corpus import corpus_dir
from tests.support.feeding import content, identity, npy, saved, wav
from tests.support.platforms import windows_has_no
from tflparse import InputError, LimitError
from tflrun import load_model, read_input, stream
from tflrun.cli import main
from tflrun.tools.io.growing import GrowingArray
from tflrun.tools.io.overwriting import TENSORS, Use, refuse_losses
from tflrun.tools.io.streams.windows import windows

ROWS = np.random.default_rng(0).integers(-99, 99, (1500, 3)).astype(np.float32) / 4  # more than one piece
SOUND = np.random.default_rng(1).integers(-9000, 9000, 20_000, np.int16)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(model, **options):
    return load_model(model, backend="numpy", **options)


def summing(shape):
    """Gives the sum of all its inputs so far."""
    b = tflparse.Builder()
    total = b.add("ADD", b.input(shape, name="x"), b.input(shape, name="before"), name="after")
    b.output(total, b.add("NEG", b.add("NEG", total), name="y"))
    return load(b.build(), carry={"before": "after"})


def spectrum():
    b = tflparse.Builder()
    bins = b.add("RFFT2D", b.input([1, 480]), np.int32([1, 512]), type="COMPLEX64")
    b.output(b.add("COMPLEX_ABS", bins, type="FLOAT32"))
    return load(b.build())


def values(rows):
    return np.stack([row.outputs[0] for row in rows])


def table(rows, separator=",", mark="."):
    return "\n".join(separator.join(str(x).replace(".", mark) for x in row) for row in rows.tolist())


def written(name, data):
    Path(name).write_bytes(data)
    return name


def archive(save, array):
    save("x.npz", notes=[1], x=array)
    return "x.npz"


FORMS = {
    "array": lambda rows: rows,
    "npy": lambda rows: written("x.npy", npy(rows.astype(">f8"))),
    "a batch of one": lambda rows: written("x.npy", npy(rows[None])),
    "fortran": lambda rows: written("x.npy", npy(np.asfortranarray(rows))),
    "npz": lambda rows: archive(np.savez_compressed, rows),
    "fortran npz": lambda rows: archive(np.savez, np.asfortranarray(rows)),
    "bin": lambda rows: written("x.bin", rows.tobytes()),
    "csv": lambda rows: written("x.csv", table(rows).encode()),
    "a log": lambda rows: written("x.csv", f"Time (s),x,y,z\n{table(np.c_[: len(rows), rows])}".encode()),
    "a log with units": lambda rows: written(
        "x.csv", f"x,y,z,timestamp\ng,g,g,ms\n{table(np.c_[rows, : len(rows)])}".encode()
    ),
    "a spreadsheet": lambda rows: written(
        "x.csv", f"Title\nx;y;z\n{table(rows, ';', ',')}\n;;\n".replace("\n", "\r\n").encode("utf-16")
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_fill_a_sliding_window_and_the_state_is_kept(form):
    streamed, looped = summing([1, 50, 3]), summing([1, 50, 3])
    rows = list(run := stream(streamed, FORMS[form](ROWS), hop=43))
    starts = range(0, len(ROWS) - 49, 43)
    assert [row.time for row in rows] == list(starts)
    assert values(rows).tobytes() == b"".join(looped.invoke(ROWS[at : at + 50])[0].tobytes() for at in starts)
    assert np.array_equal(streamed.state["before"], looped.state["before"])
    assert run.notes[-1].endswith("31 rows at the end, too few for a call")


@pytest.mark.parametrize("seed", range(20))
def test_windows_do_not_depend_on_the_blocks(seed):
    random = np.random.default_rng(seed)
    size, hop = random.integers(1, 12, 2)
    blocks = np.split(np.arange(60), np.sort(random.integers(0, 61, 15)))
    wanted = [list(range(at, at + size)) for at in range(0, 61 - size, hop)]
    assert [window.tolist() for window in windows(blocks, size, hop)] == wanted


@pytest.mark.parametrize(
    ("shape", "hop", "second"),
    [
        ([1, 3], None, ROWS[1:2]),
        ([1, 3], 5, ROWS[5:6]),
        ([1, 12], None, ROWS[4:8].reshape(1, 12)),
        ([-1, 4, 3, 1], 1, ROWS[None, 1:5, :, None]),
        ([1, 3, 4], None, ROWS[4:8].T[None]),
        ([1, -1, 3], None, ROWS[None, 1:2]),
        ([1, -1, 3], 4, ROWS[None, 4:8]),
    ],
)
def test_the_input_decides_the_window(shape, hop, second):
    assert np.array_equal(values(stream(load(identity(shape)), ROWS[:12], hop=hop))[1], second)


@pytest.mark.parametrize(("shape", "row"), [([-1, 3], (4, 3)), ([-1, -1, 3], (2, 2, 3)), ([-1, 12], (1, 12))])
def test_a_row_may_be_a_batch(shape, row):
    got = values(stream(load(identity(shape)), ROWS[:8].reshape(2, *([4, 3] if 12 in shape else row))))
    assert np.array_equal(got, ROWS[:8].reshape(2, *row))


def test_a_column_of_times_is_kept_for_a_model_that_takes_it():
    written("x.csv", b"time,x\n1,2\n3,4\n")
    assert values(run := stream(load(identity([2])), "x.csv")).tolist() == [[1, 2], [3, 4]]
    assert "column 'time' kept" in run.notes[0]


def test_strings_come_a_line_a_call():
    rows = stream(load(identity([1], "STRING")), written("x.txt", "é\r\n\r\nb".encode("utf-8-sig")))
    assert values(rows).ravel().tolist() == ["é".encode(), b"", b"b"]


@pytest.mark.parametrize("data", [b"caf\xe9", "a\nb".encode("utf-16")[:-1]])
def test_strings_must_be_text(data):
    with pytest.raises(InputError, match=r"x.txt: this is not UTF-.* text"):
        list(stream(load(identity([1], "STRING")), written("x.txt", data)))


def test_ragged_rows_and_an_endless_hop_are_refused():
    with pytest.raises(InputError, match="the rows are not an array"):
        stream(load(identity([1])), [[1], [1, 2]])
    with pytest.raises(InputError, match="hop must be"):
        stream(load(identity([3])), ROWS, hop=10**400, rate=5)


@pytest.mark.parametrize(
    ("sizes", "advice"), [((2, 4), "--carry in0=out0 --carry in1=out1 for"), ((2, 2), "--carry IN=OUT for")]
)
def test_a_missing_state_is_named_with_its_output_unless_that_is_a_guess(sizes, advice):
    b = tflparse.Builder()
    x = b.input([3], name="x")
    states = [b.add("NEG", b.input([size], name=f"in{at}"), name=f"out{at}") for at, size in enumerate(sizes)]
    b.output(b.add("NEG", x, name="y"), *reversed(states))
    with pytest.raises(InputError, match=advice):
        next(stream(load(b.build()), ROWS))


@pytest.mark.parametrize(
    ("type", "details"), [("FLOAT32", {}), ("INT16", {}), ("INT8", {"scale": 0.003, "zero_point": 5})]
)
def test_each_window_of_a_recording_is_read_as_a_recording_of_its_own(type, details):
    model, stereo = load(identity([1, 3000], type, **details)), SOUND.reshape(-1, 2)
    rows = list(stream(model, written("x.wav", wav(stereo, 8000, channels=2)), hop=2000))
    assert [row.time for row in rows] == [0, 0.25, 0.5, 0.75]
    for at, row in enumerate(rows):
        alone = read_input(model, written("y.wav", wav(stereo[2000 * at :][:3000], 8000, channels=2)))
        assert row.outputs[0].tobytes() == alone.tobytes()


def test_a_short_recording_is_padded():
    run = stream(load(identity([1, 400], "INT16")), written("x.wav", wav(SOUND[:100])))
    assert values(run).ravel().tolist() == [*SOUND[:100], *[0] * 300]
    assert "padded to 400 samples" in run.notes[0]


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 48000])
def test_resampling_leaves_no_seams(rate):
    def tone(rate):
        return np.sin(np.arange(int(1.7 * rate)) * 2 * np.pi * 441.3 / rate) / 2

    model = load(identity([800], metadata=content("AudioProperties", sample_rate=16000, channels=1)))
    got = values(
        stream(model, written("x.wav", wav(np.rint(tone(rate) * 2**15).astype("<i2"), rate)))
    ).ravel()
    assert len(got) == (27200 if rate != 11025 else 26400)  # which is half a sample short
    np.testing.assert_allclose(got[800:-800], tone(16000)[: len(got)][800:-800], atol=2e-4)


@windows_has_no("named pipes among the files")
@pytest.mark.parametrize(
    "data", [npy(SOUND), wav(SOUND)[:40] + bytes(4) + SOUND.tobytes()], ids=["npy", "wav"]
)
def test_a_pipe_gives_rows_before_it_ends(data):
    os.mkfifo("pipe")
    may_end = threading.Event()

    def record():
        with open("pipe", "wb", buffering=0) as pipe:
            pipe.write(data[:20_001])
            pipe.write(data[20_001:] * may_end.wait(20))

    (writer := threading.Thread(target=record)).start()
    first = next(rows := stream(load(identity([1000], "INT16")), "pipe"))
    may_end.set()
    assert np.array_equal(values([first, *rows]).ravel(), SOUND)
    writer.join()


def test_inputs_go_in_step_and_a_single_value_is_held():
    b = tflparse.Builder()
    b.output(*(b.input(shape, name=name) for name, shape in {"k": [2], "a": [2, 3], "b": [1]}.items()))
    model, counts = load(b.build()), np.arange(5, dtype=np.float32)
    np.savez("x.npz", b=counts, a=ROWS[:6], k=[7, 8])
    for inputs in ["x.npz"], [[7, 8], ROWS[:6], counts], [{"b": counts, "a": "x.npz", "k": "x.npz:k"}]:
        rows = [[x.tolist() for x in row.outputs] for row in stream(model, *inputs, hop=1)]
        assert rows == [[[7, 8], ROWS[at : at + 2].tolist(), [at]] for at in range(5)]
    with pytest.raises(InputError, match=r"ends after 3 calls, and x.npz:b goes on"):
        list(stream(model, "x.npz"))
    with pytest.raises(InputError, match=r"no value is given for input #0 'k'.* --carry"):
        list(stream(model, {"a": ROWS, "b": counts}))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("x.npy", npy(ROWS[:3]), "x.npy has 3 rows, and input #0 .* takes 4"),
        ("x.npy", npy(ROWS[:, :2]), r"x.npy: rows of shape \[2\] do not fill"),
        ("x.npy", npy(ROWS[:0]), "holds no rows"),
        ("x.npy", npy(ROWS)[:-1], "x.npy: the file is truncated: it has 1,499 of 1,500 rows"),
        ("x.npy", npy(np.asfortranarray(ROWS))[:-1], "truncated"),
        ("x.bin", ROWS.tobytes()[:-4], "does not end with a whole row of 48 bytes"),
        ("x.bin", b"", "empty"),
        ("x.csv", f"{table(ROWS)}\n1,2".encode(), "x.csv: line 1501 has 2 values, and line 1 has 3"),
        ("x.csv", f"{table(ROWS)}\n1,\xff,2".encode("latin-1"), "line 1501, column 2: .* is not a number"),
        ("x.wav", wav(SOUND)[:-4], "truncated"),
        ("x.dat", b"other", "this is not an array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(name, data, cause):
    with pytest.raises(InputError, match=cause):
        list(stream(load(identity([1, 4, 3])), written(name, data)))


def test_a_window_past_the_limit_is_refused():
    with pytest.raises(LimitError, match="expanded_bytes"):
        next(stream(load(identity([-1])), written("x.wav", wav(SOUND)), hop=10**12))


@pytest.mark.parametrize(
    ("gives", "takes", "factor"),
    [
        ({}, {"type": "INT8", "scale": 0.25, "zero_point": 0}, 4),
        ({"type": "INT8"}, {"type": "INT8", "scale": 0.1, "zero_point": -128}, 1),
        ({"type": "INT8", "scale": 4.0, "zero_point": 0}, {"type": "INT8", "scale": 2.0, "zero_point": 0}, 2),
        ({"type": "INT8", "scale": 0.5, "zero_point": 0}, {}, 0.5),
    ],
)
def test_features_slide_a_frame_at_a_time(gives, takes, factor):
    samples, front_end = np.arange(30, dtype=np.int8), load(identity([1, 4], **gives))
    rows = list(stream(load(identity([1, 3, 4], **takes)), samples, front_end=front_end, hop=2, rate=10))
    frames = np.lib.stride_tricks.sliding_window_view(samples, 4)[::2] * factor
    assert values(rows).tolist() == [[frames[at : at + 3].tolist()] for at in range(12)]
    assert [row.time for row in rows] == [at / 5 for at in range(12)]


def test_a_model_with_state_gets_each_frame_once():
    rows = list(stream(summing([1, 2, 3]), ROWS[:6], front_end=load(identity([3]))))
    assert [row.time for row in rows] == [0, 2, 4]
    assert np.array_equal(rows[-1].outputs["y"][0], ROWS[:6].reshape(3, 2, 3).sum(axis=0))


@pytest.mark.parametrize(
    ("model", "rate", "count", "step"),
    [
        (lambda: load(identity([49, 257])), 16000, 14, 0.02),
        (lambda: load(identity([49, 257])), 44100, 1, None),
        (lambda: load(identity([98, 257])), 16000, 26, 0.01),
        (lambda: load(identity([5, 257])), 16000, 58, 0.02),
        (lambda: summing([3, 257]), 16000, 41, 0.03),
    ],
)
def test_frames_for_a_spectrum_overlap_and_the_guess_is_told(model, rate, count, step):
    run = stream(model(), written("x.wav", wav(SOUND, rate)), front_end=spectrum())
    times = [row.time for row in run]
    assert len(times) == count and times[1:2] == [step] * (count > 1)
    assert "the hop is a guess" in run.notes[0]
    assert ("resampled to 16000 Hz, a guess" in run.notes[0]) == (rate != 16000)


def test_samples_give_the_same_frames_in_any_file():
    model, samples = load(identity([49, 257])), np.float32(SOUND / 2**15)
    recorded = values(stream(model, written("x.wav", wav(SOUND)), front_end=spectrum()))
    for source, rate in (samples, None), (samples, 16000), (written("x.raw", samples.tobytes()), None):
        assert np.array_equal(values(run := stream(model, source, front_end=spectrum(), rate=rate)), recorded)
        assert "a guess for sound at 16000 Hz" in run.notes[0]
    sensed = stream(load(identity([257])), samples[:1000], front_end=spectrum(), rate=100)
    assert [row.time for row in sensed] == [0, 4.8]


@pytest.mark.parametrize("suffix", ["npy", "npz", "json", "csv"])
def test_an_earlier_output_is_replaced_without_being_read(suffix):
    np.save("x.npy", np.ones((100, 1000), np.float32))
    arguments = [saved(identity([1000]), "m.tflite"), "-i", "x.npy", "--stream", "-o", f"y.{suffix}"]
    assert not main([*map(str, arguments), "--backend", "numpy"])
    tracemalloc.start()
    try:
        refuse_losses([Use("the outputs", f"y.{suffix}", TENSORS, is_written=True)])
        assert tracemalloc.get_traced_memory()[1] < os.path.getsize(f"y.{suffix}") / 2
    finally:
        tracemalloc.stop()


def test_saved_text_waits_on_disk_and_gets_the_longest_width():
    with open("spool", "w+b") as spool, open("y.npy", "wb") as file:
        array, rows = GrowingArray(spool), [[b"", b""], [b"a", b"longest"], [b"bc", b""]]
        for row in rows:
            array.append(np.array(row, object))
        assert spool.tell() > len(b"longest")
        array.save(file)
    assert np.load("y.npy").tolist() == rows


@pytest.mark.parametrize(
    ("name", "output"),
    [("x.wav", "y.npz"), ("x.npy", "y.npy"), ("x.npz", "y.json"), ("x.bin", "y.csv"), ("x.csv", "y.npy")],
)
def test_ten_times_the_length_takes_no_more_memory(name, output):
    b = tflparse.Builder()
    b.output(b.add("SLICE", b.input([1, 1000], "INT16"), np.int32([0, 0]), np.int32([1, 4])))
    saved(b.build(), "m.tflite")
    save = {
        "x.wav": lambda rows: written(name, wav(rows)),
        "x.npy": lambda rows: np.save(name, rows),
        "x.npz": lambda rows: np.savez(name, rows),
        "x.bin": lambda rows: rows.tofile(name),
        "x.csv": lambda rows: written(name, ((" " * 4000 + "1," * 10 + "\n") * 3 * len(rows)).encode()),
    }[name]

    def peak(count):
        save(np.ones((count, 1000), np.int16))
        tracemalloc.start()
        try:
            assert not main(["m.tflite", "-i", name, "--stream", "-o", output, "--backend", "numpy"])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            os.remove(output)

    _, short, long = peak(40), peak(40), peak(400)  # the first imports modules
    assert long < short + 60_000 < os.path.getsize(name)


@pytest.mark.parametrize(
    ("name", "frames", "stride", "hop"), [("tflm_micro_speech_int8", 49, 1, 320), ("mww_alexa_v2", 3, 3, 160)]
)
def test_keyword_spotters_run_behind_their_preprocessor(name, frames, stride, hop):
    paths = [corpus_dir() / "models" / f"{x}.tflite" for x in (name, "tflm_audio_preprocessor_int8")]
    model, front_end = map(load_model, paths)
    features = [front_end.invoke(SOUND[at : at + 480])[0] for at in range(0, len(SOUND) - 479, hop)]
    shape, starts = model.inputs[0].shape, range(0, len(features) - frames + 1, stride)
    looped = [model.invoke(np.reshape(features[at : at + frames], shape))[0] for at in starts]
    assert np.array_equal(values(stream(paths[0], written("x.wav", wav(SOUND)), front_end=paths[1])), looped)


@windows_has_no("espeak-ng")
@pytest.mark.parametrize("word", ["yes", "no"])
def test_micro_speech_hears_a_spoken_word(word, capsys):
    model, front_end = (
        str(corpus_dir() / "models" / f"tflm_{name}_int8.tflite")
        for name in ("micro_speech", "audio_preprocessor")
    )
    if not shutil.which("espeak-ng"):
        pytest.skip("there is no espeak-ng on PATH")
    subprocess.run(["espeak-ng", "-v", "en-us", "-w", "x.wav", word], check=True)
    labels = written("words.txt", b"silence\nunknown\nyes\nno\n")
    assert not main([model, "-i", "x.wav", "--stream", "--front-end", front_end, "--labels", labels])
    time, _, best, score = capsys.readouterr().out.split(",")[0].split()
    assert (time, best) == ("0.000", word) and float(score) > 0.5
