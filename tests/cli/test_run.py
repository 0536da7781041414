"""The default command."""

import errno
import json
import os
import signal
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from PIL import Image

import tflparse
from tests.support.corpus import FIXTURES, corpus_dir
from tests.support.feeding import FLOAT_DIGITS, INT8_DIGITS, content, describe, identity, saved
from tests.support.platforms import windows_has_no
from tflrun.cli import main

A, B = np.float32([[5, 7]]), np.float32([[1, 2]])
COMMAND = [sys.executable, "-m", "tflrun"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs in a folder where m.tflite computes `a - b` and `a + b`."""
    monkeypatch.chdir(tmp_path)
    builder = tflparse.Builder()
    a, b = (builder.input([1, 2], name=name) for name in ("a", "b=c"))
    builder.output(builder.add("SUB", a, b, name="difference"), builder.add("ADD", a, b, name="sum"))
    saved(builder.build(), "m.tflite")
    for name, array in {"a": A, "b": B, "lr=0.1": A}.items():
        np.save(f"{name}.npy", array)

    def run(*arguments, status=0):
        code = main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert code == status, output
        return output

    return run


@pytest.mark.parametrize(
    "files",
    [
        ["a.npy", "b.npy"],
        ["lr=0.1.npy", "b.npy"],
        ["b=c=b.npy", "a=a.npy"],
        ["b.npy", "#0=a.npy"],
        ["named.npz"],
        ["numbered.npz"],
        ["unnamed.npz"],
        ["a=named.npz", "unnamed.npz:q"],
    ],
)
def test_inputs_go_by_position_or_name(run, files):
    np.savez("named.npz", **{"b=c": B, "extra": B, "a": A})
    np.savez("numbered.npz", arr_1=B, arr_0=A)
    np.savez("unnamed.npz", z=A, q=B)
    outputs = json.loads(run("m.tflite", *(f"--input={file}" for file in files), "--json").out)["outputs"]
    assert outputs[0] == {
        "name": "difference",
        "index": 2,
        "shape": [1, 2],
        "dtype": "float32",
        "values": [[4, 5]],
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-i a.npy", "no value is given for input #1 'b=c' (float32 [1, 2]); use --input FILE or --random"),
        ("-i a.npy -i a.npy -i b.npy", "b.npy: no input is left"),
        ("-i a=a.npy -i #0=b.npy", "given twice"),
        ("-i z=a.npy", "there is no tensor 'z' here; choose from #0 'a'"),
        ("-i a=absent.npy", "absent.npy: cannot read the file: No such file"),
        ("--random -o out.npy", "the model has 2 outputs; use .npz"),
        ("--random -o absent/out.npz", "absent/out.npz: No such file"),
        ("--random -o out.csv", "saved as .npz"),
        ("--random --draw out.png", "need a detector"),
    ],
)
def test_an_error_is_one_line(run, arguments, cause):
    output = run("m.tflite", *arguments.split(), status=1)
    assert cause in output.err and output.err.count("\n") == 1 and not output.out


def test_outputs_are_summarised(run):
    assert run("m.tflite", "-i", "a.npy", "-i", "b.npy").out.startswith(
        "difference  [1, 2] float32\n  [4 5]\n  min 4, max 5 at 1, mean 4.5\nsum"
    )
    np.save("x.npy", np.float32([np.nan, np.inf, *range(99)]))
    assert run(saved(identity([101]), "i.tflite"), "-i", "x.npy").out.splitlines()[1:] == [
        "  [nan inf 0 1 ... 95 96 97 98]",
        "  min 0, max 98 at 100, mean 49, 1 NaN, 1 infinite",
    ]


def test_outputs_are_saved_under_safe_names(run):
    builder = tflparse.Builder()
    names = ["file", "net/out:0", "../up", "twin", "twin", "", "\x1b[2J"]
    builder.output(*(builder.input([1], "STRING", name=name) for name in names))
    saved(builder.build(), "names.tflite")
    assert "\x1b" not in run("names.tflite", "--random").out
    run("names.tflite", "--random", "--output", "out.npz")
    with np.load("out.npz") as archive:
        assert list(archive) == ["file", "net/out:0", "#2", "#3", "#4", "#5", "#6"]
        assert archive["file"].dtype.kind == "S"


def test_random_fills_what_is_not_given(run):
    first, again, other = (
        run("m.tflite", "-i", "a.npy", "--random", "--seed", seed, "--json").out for seed in "112"
    )
    assert first == again != other
    difference, total = (np.array(output["values"]) for output in json.loads(first)["outputs"])
    np.testing.assert_allclose((difference + total) / 2, A, rtol=1e-6)


def test_quantize_takes_and_gives_floats(run):
    run(INT8_DIGITS, "--input", FIXTURES / "digit.npy", "--quantize", "--output", "y.npy")
    assert np.load("y.npy").dtype == np.float32 and np.load("y.npy")[0, 6] == 255 / 256


@pytest.mark.parametrize("model", [FLOAT_DIGITS, INT8_DIGITS])
def test_top_prints_the_packed_labels_and_says_what_was_done(run, model):
    output = run(model, "--input", FIXTURES / "digit.png", "--top", 2)
    assert [line.split()[0] for line in output.out.splitlines()] == ["six", "zero"]
    assert "mean 0 and std 255 (from the model's metadata)" in output.err


def test_labels_from_a_file_stay_text(run, tmp_path):
    (tmp_path / "labels.txt").write_text("".join(f"\x1b[{number}m\n" for number in range(10)))
    arguments = FLOAT_DIGITS, "--input", FIXTURES / "digit.npy", "--top", 1, "--labels", "labels.txt"
    assert run(*arguments).out == "\\x1b[6m  1.0000  class 6\n"
    [[best]] = json.loads(run(*arguments, "--json").out)["outputs"][0]["top"]
    assert (best["index"], best["label"]) == (6, "\x1b[6m")


def test_the_burger_is_a_cheeseburger(run):
    models = corpus_dir() / "models"
    output = run(models / "mobilenet_v1_025_224_float.tflite", "--input", models / "burger.jpg", "--top", 3)
    assert output.out.startswith("cheeseburger")


@pytest.mark.parametrize(
    ("want", "flags", "status"),
    [
        ([4, 5], "", 0),
        ([4, 5.0001], "", 0),
        ([4, 5.0001], "--atol 0", 1),
        ([4, 5.01], "", 1),
        ([4, 5.01], "--atol 0.02", 0),
        ([4, 5.01], "--rtol 0.003", 0),
        ([4, np.nan], "--atol 1000", 1),
    ],
)
def test_expect_on_floats(run, want, flags, status):
    np.save("y.npy", want)
    output = run("m.tflite", "-i", "a.npy", "-i", "b.npy", "--expect", "y.npy", *flags.split(), status=status)
    assert ("first at [0, 1]" in output.out) == bool(status) and "sum: not checked" in output.out


@pytest.mark.parametrize(
    ("want", "flags", "status"),
    [
        (np.int8([2, 4]), "", 0),
        (np.int8([2, 5]), "", 1),
        (np.int8([2, 5]), "--atol 1", 0),
        ([1.0, 2.4], "", 0),
        ([1.0, 2.6], "", 1),
    ],
)
def test_expect_on_quantised_values(run, want, flags, status):
    np.save("x.npy", np.int8([2, 4]))
    np.save("y.npy", want)
    model = saved(identity([2], "INT8", scale=0.5, zero_point=0), "q.tflite")
    output = run(model, "-i", "x.npy", "--expect", "y.npy", "--json", *flags.split(), status=status)
    assert json.loads(output.out)["passed"] is not bool(status)


def test_expect_takes_what_output_wrote_and_refuses_another_shape(run):
    run("m.tflite", "--random", "-o", "out.npz")
    assert run("m.tflite", "--random", "--expect", "out.npz").out.count("matches exactly") == 2
    np.save("y.npy", np.zeros(3))
    assert (
        "shape [1, 2] cannot be compared with shape [3]"
        in run("m.tflite", "--random", "--expect", "y.npy", status=1).err
    )


@pytest.mark.parametrize(
    ("box", "stated", "resize", "drawn"),
    [
        ([0.25, 0.5, 0.75, 0.875], {}, "stretch", (200, 50, 350, 150)),
        ([0.25, 0.5, 0.75, 0.875], {}, "crop", (200, 50, 275, 150)),
        ([0.375, 0.5, 0.625, 0.875], {}, "pad", (200, 50, 350, 150)),
        ([5.5, 4, 3, 4], {"type": "CENTER", "coordinate_type": "PIXEL"}, "stretch", (200, 50, 350, 150)),
    ],
)
def test_detections_are_drawn_where_they_lie_on_the_picture(run, box, stated, resize, drawn):
    builder = tflparse.Builder()
    builder.input([1, 8, 8, 3])
    results = [
        [[0.1, 0.9, 0.8]],
        [[[0, 0, 1, 1], box, [0, 0, 1, 1]]],
        [2],
        [[0, 1, 2]],
    ]  # the third is past the count
    builder.output(*(builder.constant(np.float32(values)) for values in results))
    describe(builder, outputs=[{}, content("BoundingBoxProperties", **stated) if stated else {}])
    Image.new("RGB", (400, 200)).save("x.png")
    output = run(saved(builder.build(), "d.tflite"), "-i", "x.png", "--resize", resize, "--draw", "out.png")
    assert output.out.startswith("class 1  0.9000  box") and output.out.count("\n") == 1
    with Image.open("out.png") as image:
        assert image.size == (400, 200)
        left, top, right, bottom = drawn
        assert image.getbbox()[:2] == (left, top)
        assert image.crop((0, 100, 400, 200)).getbbox() == (left, 0, right + 1, bottom - 99)


def test_a_plain_run_imports_nothing_that_it_does_not_need():
    script = "import sys; from tflrun.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    arguments = [FLOAT_DIGITS, "--input", FIXTURES / "digit.npy", "--backend", "numpy"]
    modules = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).split()
    assert "scores" in modules
    assert not {"PIL", "json", "csv", "wave", "zipfile", "numpy.random", "tflparse.metadata"} & set(modules)


def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    ended = subprocess.run([*COMMAND, FLOAT_DIGITS, "--random"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (1, b"")


def test_no_other_invalid_argument_ends_quietly(monkeypatch, capsys):
    def fail(*_, **__):
        raise OSError(errno.EINVAL, "Insufficient system resources", None, 1450)

    monkeypatch.setattr("tflparse.parse", fail)
    assert main([str(FLOAT_DIGITS), "--random"]) == 1
    assert capsys.readouterr().err == "tflrun: error: Insufficient system resources\n"


@windows_has_no("limit on a file's size")
@pytest.mark.parametrize("name", ["out.npy", "out.npz"])
def test_a_full_disk_keeps_the_old_file(tmp_path, name):
    import resource

    model = saved(identity([100_000]), tmp_path / "m.tflite")
    (tmp_path / name).write_bytes(b"old")
    ended = subprocess.run(
        [*COMMAND, model, "--random", "--output", tmp_path / name],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stderr) == (1, f"tflrun: error: {tmp_path / name}: File too large\n")
    assert (tmp_path / name).read_bytes() == b"old" and len(os.listdir(tmp_path)) == 2


def test_ctrl_c_while_saving_leaves_no_file(run, monkeypatch):
    before = os.listdir()
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    assert run("m.tflite", "--random", "-o", "out.npz", status=130).err == "tflrun: error: interrupted\n"
    assert os.listdir() == before


def test_the_version_is_told(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"tflrun {version('tflrun')}\n"


@pytest.mark.parametrize("arguments", [[], ["inspct", "model.tflite"]])
def test_a_missing_or_mistyped_command_lists_the_commands(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "a command: run, inspect" in capsys.readouterr().err
