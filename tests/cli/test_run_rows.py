"""The default command on a stream or a folder."""

import csv
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tflparse
from tests.support.corpus import FIXTURES
from tests.support.feeding import FLOAT_DIGITS, INT8_DIGITS, content, describe, identity, saved, wav
from tflrun import load_model, run_folder
from tflrun.cli import main

ROWS = np.float32([[0.1, 2], [3, 4], [5, np.inf]])
STREAM = "m.tflite", "--stream", "-i", "x.npy"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs in a folder where m.tflite gives `x` and `-x`, and digits/ has two pictures and a bad one."""
    monkeypatch.chdir(tmp_path)
    b = tflparse.Builder()
    b.output(x := b.input([1, 2], name="x"), b.add("NEG", x, name="=time"))
    saved(b.build(), "m.tflite")
    np.save("x.npy", ROWS)
    os.makedirs("digits/sub")
    for name in ("=b.png", "sub/c.png", ".hidden.png", "Thumbs.db"):
        shutil.copyfile(FIXTURES / "digit.png", f"digits/{name}")
    Path("digits/0.png").write_bytes((FIXTURES / "digit.png").read_bytes()[:60])

    def run(*arguments, status=0):
        code = main([*map(str, arguments), "--backend", "numpy"])
        output = capsys.readouterr()
        assert code == status, output
        return output

    return run


def lines_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_a_row_is_printed_for_each_call_with_its_time(run):
    assert run(*STREAM).out.splitlines()[1].split() == ["1", "x", "[3", "4]", "=time", "[-3", "-4]"]
    assert run(*STREAM, "--rate", 4, "--hop", 2).out.splitlines()[1].startswith("    0.500 s  x [5 inf]")


def test_every_format_holds_the_same_rows(run):
    for suffix in ("csv", "json", "npz"):
        assert not run(*STREAM, "-o", f"y.{suffix}").out
    header, *lines = lines_of("y.csv")
    assert header == ["time", "x[0]", "x[1]", "'=time[0]", "'=time[1]"]
    assert np.array_equal(np.array(lines, np.float32), np.c_[:3, ROWS, -ROWS])
    with np.load("y.npz") as arrays:
        assert arrays["time"].tolist() == [0, 1, 2] and np.array_equal(arrays["=time"], -ROWS[:, None])
    document = json.loads(Path("y.json").read_text())
    assert document == json.loads(run(*STREAM, "--json").out) and document["count"] == 3
    assert document["rows"][2] == {"time": 2, "outputs": {"x": [[5, "inf"]], "=time": [[-5, "-inf"]]}}


def test_expect_takes_what_output_wrote_and_finds_the_call(run):
    np.save("x.npy", np.arange(2000, dtype=np.float32))
    run(*STREAM, "-o", "y.npz")
    assert run(*STREAM, "--expect", "y.npz").out.count("matches exactly") == 2
    wrong = np.load("x.npy").reshape(-1, 2)
    wrong[[700, 999], 1] += 1
    np.save("y.npy", wrong)
    assert "in 2 of its values, first at [700, 0, 1]" in run(*STREAM, "--expect", "y.npy", status=1).out
    assert json.loads(run(*STREAM, "--expect", "y.npy", "--atol", 1, "--json").out)["passed"]
    for rows, cause in (wrong[:-1], "no values for row 999"), (np.r_[wrong, wrong], "2,000 rows"):
        np.save("y.npy", rows)
        assert cause in run(*STREAM, "--expect", "y.npy", "--atol", 1, status=1).err


def test_a_stream_lists_classes_past_the_threshold(run):
    np.save("x.npy", np.concatenate([np.zeros((1, 8, 8, 1)), np.load(FIXTURES / "digit.npy")]))
    arguments = INT8_DIGITS, *STREAM[1:], "--quantize", "--top", 2, "--threshold", 0.95
    assert run(*arguments).out.split() == ["1", "six", "0.9961"]
    run(*arguments, "-o", "y.csv")
    assert lines_of("y.csv") == [
        ["time", "class", "label", "score", "class_2", "label_2", "score_2"],
        ["0", *[""] * 6],
        ["1", "6", "six", "0.99609375", *[""] * 3],
    ]
    run(*arguments, "-o", "y.npy")
    assert np.load("y.npy")[1, 0, 6] == 255 / 256


def test_a_recording_that_is_cut_points_to_the_stream(run):
    Path("x.wav").write_bytes(wav(bytes(4000)))
    assert "--stream" in run(saved(identity([500]), "i.tflite"), "-i", "x.wav").err
    os.mkdir("set")
    for name, length in {"a": 500, "b": 600, "c": 1700}.items():
        Path(f"set/{name}.wav").write_bytes(wav(bytes(2 * length)))
    assert run("i.tflite", "-i", "set").err.count("--stream") == 1
    assert run("i.tflite", "-i", "set", "--stream").err.count("too few for a call") == 1


def test_the_advice_for_an_output_without_classes_has_its_own_line(run):
    np.save("x.npy", np.zeros((1, 4, 4), np.float32))
    assert (
        "\n  | Leave out --top"
        in run(saved(identity([1, 4, 4]), "i.tflite"), *STREAM[1:], "--top", 1, status=1).err
    )


@pytest.mark.parametrize("name", ["y.csv", "y.json", "y.npz"])
def test_an_error_or_ctrl_c_midway_keeps_the_old_file(run, monkeypatch, name):
    Path(name).write_text("old")
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    before = os.listdir()
    assert "truncated" in run(*STREAM[:3], "cut.npy", "-o", name, status=1).err
    monkeypatch.setattr("tflrun.cli.inputs.note", lambda _: signal.default_int_handler(signal.SIGINT, None))
    run(*STREAM, "-o", name, status=130)
    assert os.listdir() == before and Path(name).read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--stream -i x.npy -o x.npy", "would replace an input"),
        ("-i digits -o digits/0.png", "would replace digits"),
        ("--stream -i x.npy -o y.npy", "the model has 2 outputs"),
        ("-i digits -o y.txt", "saved as .csv, .json"),
        ("--stream --random", "needs a recording"),
        ("--stream -i x.npy --front-end m.tflite", "one input and one output"),
        ("-i digits -i digits", "only one input can be a folder"),
        ("-i empty", "holds no files"),
    ],
)
def test_a_wrong_request_is_refused_before_any_work(run, arguments, cause):
    os.mkdir("empty")
    output = run("m.tflite", *arguments.split(), status=1)
    assert cause in output.err and output.err.count("\n") == 1 and not output.out


@pytest.mark.parametrize("arguments", ["-i x.npy --hop 2", "-i digits --draw y.png"])
def test_flags_that_do_not_apply_are_refused(run, arguments):
    with pytest.raises(SystemExit, match="2"):
        run("m.tflite", *arguments.split())


def test_a_bad_file_loses_no_other(run):
    printed = run(FLOAT_DIGITS, "-i", "digits", status=1)
    assert [line.split()[:2] for line in printed.out.splitlines()] == [
        ["0.png", "error:"],
        ["=b.png", "six"],
        ["sub/c.png", "six"],
    ]
    assert "1 of 3 files could not be run" in printed.err and printed.err.count("normalised") == 1
    run(FLOAT_DIGITS, "-i", "digits", "-o", "y.npz", status=1)
    with np.load("y.npz") as arrays:
        assert (
            arrays["file"].tolist() == ["0.png", "=b.png", "sub/c.png"]
            and "truncated" in arrays["problem"][0]
        )
        assert np.isnan(arrays["scores"][0]).all() and arrays["scores"][2].argmax() == 6
    assert "matches exactly" in run(FLOAT_DIGITS, "-i", "digits", "--expect", "y.npz", status=1).out


def test_results_and_labels_in_the_folder_are_no_samples(run):
    os.remove("digits/0.png")
    Path("digits/names.txt").write_text("".join(f"@{number}\n" for number in range(10)))
    for name in ("y.csv", "y.json") * 2:
        run(FLOAT_DIGITS, "-i", "digits", "--labels", "digits/names.txt", "--top", 1, "-o", f"digits/{name}")
    assert [line[:4] for line in lines_of("digits/y.csv")] == [
        ["file", "problem", "class", "label"],
        ["'=b.png", "", "6", "'@6"],
        ["sub/c.png", "", "6", "'@6"],
    ]
    first, _ = json.loads(Path("digits/y.json").read_text())["rows"]
    assert (first["file"], first["top"]["scores"][0][0]["label"]) == ("=b.png", "@6")


def test_a_missing_extra_ends_a_folder_at_once(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert run(FLOAT_DIGITS, "-i", "digits", "-o", "y.csv", status=1).err.count("`images` extra") == 1
    assert not os.path.exists("y.csv")


def test_the_bar_counts_files_and_a_plain_install_does_without(run, monkeypatch):
    assert "/3 " in run(FLOAT_DIGITS, "-i", "digits", "--progress", status=1).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setitem(sys.modules, "tqdm", None)
    output = run(FLOAT_DIGITS, "-i", "digits", status=1)
    assert "the progress bar needs tqdm" in output.err and output.out.count("six") == 2


def test_each_file_starts_from_the_initial_state(run):
    b = tflparse.Builder()
    x, gain, before = (b.input([1], name=name) for name in ("x", "gain", "before"))
    b.output(total := b.add("ADD", x, before, name="after"), b.add("MUL", total, gain, name="y"))
    model = load_model(saved(b.build(), "s.tflite"), backend="numpy", carry={"before": "after"})
    os.mkdir("set")
    for name, value in {"set/a": [1], "set/b": [2], "gain": [10]}.items():
        np.save(name, value)
    model.invoke([5.0], [1.0])
    assert [row.outputs["y"] for row in run_folder(model, "gain=gain.npy", "set")] == [10, 20]
    assert model.state["before"] == 5
    np.save("set/a", [1, 3])
    run("s.tflite", "-i", "set", "-i", "gain.npy", "--carry", "before=after", "--stream", "-o", "y.csv")
    assert lines_of("y.csv")[1:] == [
        ["a.npy", "0", "", "10"],
        ["a.npy", "1", "", "40"],
        ["b.npy", "0", "", "20"],
    ]


def test_outputs_may_differ_in_size_between_files(run):
    os.mkdir("set")
    np.save("set/a", [1.0]), np.save("set/b", [2.0, 3.0])
    run(saved(identity([-1]), "i.tflite"), "-i", "set", "-o", "y.csv")
    assert lines_of("y.csv") == [["file", "problem", "x"], ["a.npy", "", "1"], ["b.npy", "", "2 3"]]
    assert "[1] at first, and [2] for b.npy" in run("i.tflite", "-i", "set", "-o", "y.npy", status=1).err


def locator():
    """A detector of 32 by 32 grey pixels, whose one box is that of the bright ones."""
    b = tflparse.Builder()
    bright = b.add("GREATER", b.input([1, 32, 32, 1]), np.float32(0.5), type="BOOL")
    bright, places = b.add("CAST", bright, type="FLOAT32"), np.arange(1, 33, dtype=np.float32) / 32

    def reach(weights, shape):
        return b.add(
            "REDUCE_MAX", b.add("MUL", bright, weights.reshape(shape)), np.int32([1, 2]), keep_dims=True
        )

    axes = [(32, 1, 1), (32, 1)]
    starts = [b.add("SUB", np.float32(1), reach(places[::-1].copy(), shape)) for shape in axes]
    box = b.add("CONCATENATION", *starts, *(reach(places, shape) for shape in axes), axis=3)
    b.output(b.add("RESHAPE", box, np.int32([1, 1, 4])), *(b.constant(np.float32([[x]])) for x in (3, 0.75)))
    return saved(b.build(), "d.tflite")


def test_boxes_in_pixels_of_a_dynamic_input_are_the_pictures_own(run):
    b = tflparse.Builder()
    b.input([1, -1, -1, 3])
    b.output(*(b.constant(np.float32([[x]])) for x in ([10, 5, 30, 15], 3, 0.75)))
    describe(b, outputs=[content("BoundingBoxProperties", type="BOUNDARIES", coordinate_type="PIXEL")])
    Image.new("RGB", (40, 20)).save("x.png")
    printed = run(saved(b.build(), "d.tflite"), "-i", "x.png", "--top", 1).out
    assert printed.endswith("box 0.250 0.250 0.750 0.750  pixels 10 5 30 15\n")


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad", "stretch-plain", "crop-plain", "pad-plain"])
def test_boxes_are_given_in_the_upright_pictures_pixels(run, resize):
    os.mkdir("set")
    (picture := Image.new("L", (128, 52))).paste(255, box := (48, 12, 80, 40))  # padded by 9 and 10 rows
    picture.save("set/a.png")
    (exif := Image.Exif())[0x0112] = 6
    picture.rotate(90, expand=True).save("set/b.png", exif=exif)
    run(locator(), "-i", "set", "--resize", resize, "-o", "y.csv")
    header, upright, turned = lines_of("y.csv")
    assert header[-4] == "left_pixels" and upright[1:] == turned[1:] and upright[2:5] == ["3", "", "0.75"]
    pixels = list(map(float, upright[-4:]))
    assert pixels == pytest.approx(box, abs=1)
    single = "d.tflite", "-i", "set/b.png", "--resize", resize, "--top", 1
    assert json.loads(run(*single, "--json").out)["detections"][0]["pixels"] == pixels
    assert run(*single).out.endswith("pixels {:.0f} {:.0f} {:.0f} {:.0f}\n".format(*pixels))
