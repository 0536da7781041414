"""No command loses a file."""

import argparse
import importlib
import os
import re
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import tflparse
from tests.support.corpus import FIXTURES
from tests.support.feeding import saved
from tests.support.platforms import HAS_LINKS, needs_links, windows_has_no
from tflrun.cli import COMMANDS, main
from tflrun.cli.paths import uses_in


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for folder in ("package/metadata", "set/0", "set/1", "flat", "dump", "outside"):
        os.makedirs(folder)
    b = tflparse.Builder()
    b.output(b.add("ABS", b.input([1, 2], name="x"), name="y"))
    model = b.build()
    for name in ("m.tflite", "n.circle", "m.json", "model.npz", "bare", "package/net"):
        saved(model, name)
    Path("wide.html").write_text("// mine\n" + Path("m.json").read_text(), "utf-16")
    Path("damaged.tflite").write_text("version https://git-lfs")
    Path("package/metadata/MANIFEST").write_text('{"models": ["net"]}')
    with zipfile.ZipFile("package.zip", "w") as archive:
        for name in ("package/net", "package/metadata/MANIFEST"):
            archive.write(name)
    main(["convert", "m.tflite", "model.cc"])
    capsys.readouterr()
    hexadecimal = ", ".join(f"0x{byte:02X}" for byte in Path("n.circle").read_bytes())
    Path("xxd.h").write_text(f"/* {{c}} */\nunsigned char n_circle[] = {{\n  {hexadecimal}\n}};")
    with zipfile.ZipFile("m.task", "w") as archive:
        archive.write("m.tflite")
    with zipfile.ZipFile("llm.bin", "w") as archive:
        archive.write("m.tflite", "TF_LITE_AUX")
    shutil.copyfile("m.task", "task.tflite")
    Path("m.litertlm").write_bytes(b"LITERTLM\1\0\0\0")
    Path("onnx").write_bytes(b"\x08\x07\x12\x07pytorch")
    Path("empty").touch()
    Path("notes.HTM").write_text("notes")
    np.savez("set.npz", x=np.float32([[1, 2]]), y=[0])
    for name in ("x", "g", "weights", "set/0/a", "set/1/b", "flat/a", "dump/0", "dump/1", "outside/c"):
        np.save(name, np.float32([[1, 2]]))
    np.savez("x.npz", x=np.float32([[1, 2]]))
    for name, text in {"names.csv": "a\nb", "x.csv": "1,2", "ops.py": "def Same(x): return x"}.items():
        Path(name).write_text(text)
    shutil.copyfile(FIXTURES / "digit.png", "x.png")
    links = {"soft.npy": "g.npy", "soft.h": "m.tflite", "soft.npz": "x.csv", "set/1/c.npy": "outside/c.npy"}
    links = {link: tmp_path / target for link, target in links.items()}
    for link, target in (links | {"dangling.png": "new.npz", "link.html": "set.npz"}).items():
        (os.symlink if HAS_LINKS else _hard_link)(target, link)
    os.link("g.npy", "hard.npy")
    os.link("set/0/a.npy", "sample.npy")
    model.subgraphs[0].tensors.append(tflparse.ir.Tensor("w", shape=(2,), extra={"external_buffer": 1}))
    model.extra["external_buffer_groups"] = [{"name": "weights.npy"}]
    model.extra["external_buffers"] = [{"id": 1, "group": 0, "offset": 128, "length": 8, "packing": ""}]
    for name in ("split.tflite", "split.json"):
        saved(model, name)
    model.extra["external_buffer_groups"] = [{"name": str(tmp_path / "weights.npy")}]
    saved(model, "absolute.tflite")


def _hard_link(target, link):
    with suppress(FileNotFoundError):
        os.link(target, link)


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


MODELS = "n.circle m.json bare wide.html damaged.tflite package.zip package/net package/metadata/MANIFEST"
MODELS += " model.cc xxd.h m.task llm.bin m.litertlm onnx n.circle/ n.circle/. typo/../n.circle"


@pytest.mark.parametrize(
    ("command", "roles"),
    [
        *((f"inspect --html {name} m.tflite", "--html.* a model") for name in MODELS.split()),
        *((f"inspect --html {name} m.tflite", "not HTML") for name in ("set.npz", "ops.py")),
        pytest.param("inspect --html link.html m.tflite", "not HTML", marks=needs_links),
        ("compare m.tflite n.circle --random --html x.csv", "not HTML"),
        ("trace m.tflite --random -o model.cc", "trace.* a model"),
        ("trace m.tflite --random -o xxd.h", "trace.* a model"),
        ("m.tflite --random -o onnx", "--output.* a model"),
        ("eval m.tflite x.npz -o x.npz/", "--predictions.* the data set"),
        ("m.tflite --random --expect g.npy -o typo/../g.npy", "--output.*--expect"),
        ("m.tflite --random --expect new.npy -o new.npy", "--output.*--expect"),
        ("m.tflite -i x.npz -o x.npz --expect missing.npy", "missing.npy: cannot read"),
        ("m.tflite -i x.npz -o x.npz --labels missing.txt", "missing.txt: cannot read"),
        ("m.tflite -i new.npz -o new.npz", "new.npz: cannot read"),
        *(
            (f"m.tflite -i {x} -o set.npz", r"arrays 'y', .* not read")
            for x in ("set.npz", "set.npz:x", "x=set.npz")
        ),
        ("m.tflite --random -o bare", "--output.* a model"),
        ("trace m.tflite --random -o model.npz", "trace.* a model"),
        ("compare m.tflite n.circle --random --html n.circle", "--html.* the other side"),
        ("convert task.tflite:m.tflite task.tflite", "new model.* the model"),
        ("convert task.tflite task.tflite", "new model.* the model"),
        ("convert xxd.h:n_circle xxd.h", "C array.* the model"),
        ("compare m.tflite llm.bin:aux --random --html llm.bin", "--html.* the other side"),
        ("convert m.tflite soft.h", "C array.* the model"),
        ("inspect package --html package/metadata/MANIFEST", "--html.* a part of the model"),
        ("split.tflite --random -o weights.npy", "--output.* a part of the model"),
        ("split.json --random -o weights.npy", "--output.* a part of the model"),
        ("absolute.tflite --random -o weights.npy", "--output.* a part of the model"),
        ("m.tflite --random --expect g.npy -o ./g.npy", "--output.*--expect"),
        ("m.tflite --random --expect y=g.npy -o soft.npy", "--output.*--expect"),
        ("m.tflite --random --expect soft.npy -o hard.npy", "--output.*--expect"),
        ("m.tflite -i x.npz --expect x.npz:x -o x.npz", "--output.*--expect"),
        ("m.tflite -i x.csv -o soft.npz", "--output.*--input"),
        ("m.tflite -i x.png --draw x.png", "--draw.*--input"),
        pytest.param(
            "m.tflite --random -o new.npz --draw dangling.png", "--draw.*--output", marks=needs_links
        ),
        ("m.tflite --random --labels x.csv -o soft.npz", "--output.*--labels"),
        ("trace m.tflite -i x=x.npz:x -o x.npz", "trace.*--input"),
        ("trace m.tflite --random --override x=g.npy -o g.npy", "trace.*--override"),
        ("compare m.tflite n.circle --random --plugin ops.py --html ops.py", "--html.*--plugin"),
        ("compare m.tflite n.circle --random --other-input x.npy --html x.npy", "--html.*--other-input"),
        ("compare m.tflite dump --html dump/0.npy", "--html.* a part of the other side"),
        ("compare m.tflite --dump x.npz --html x.npz", "--html.*--dump"),
        ("eval m.tflite x.npz --predictions x.npz", "--predictions.* the data set"),
        ("eval m.tflite -i x=x.npy -o x.npy", "--predictions.* the data set"),
        ("eval m.tflite x.npy --truth g.npy -o g.npy", "--predictions.*--truth"),
        ("eval m.tflite x.npy --labels names.csv -o names.csv", "--predictions.*--labels"),
        ("eval m.tflite x.npy --against bare -o bare", "--predictions.*--against"),
        ("eval m.tflite flat -o flat/a.npy", "--predictions.* a part of the data set"),
        ("eval m.tflite set -o sample.npy", "--predictions.* a part of the data set"),
        ("eval m.tflite set -o outside/c.npy", "--predictions.* a part of the data set"),
    ],
)
def test_a_loss_is_refused(command, roles, capsys):
    before = everything()
    assert main(command.split()) == 1
    output = capsys.readouterr()
    assert re.fullmatch(f"tflrun: error: .*{roles}.*\n", output.err) and not output.out
    assert everything() == before


@pytest.mark.parametrize(
    "command",
    [
        "convert m.tflite m.tflite",
        "convert m.tflite n.circle",
        "extract m.json m.json",
        "m.tflite -i x.npz -o x.npz",
        "m.tflite -i x=g.npy -o soft.npy",
        "split.tflite --random -o x.npy",
        "package --random -o package/out.npy",
        f"m.tflite --random -o {os.devnull}",
        "inspect m.tflite --html page.html",
        "trace m.tflite -i x.npy -o .",
        "trace m.tflite --random --match x -o x",
        "compare m.tflite dump --html dump/report.html",
        "compare m.tflite dump --html dump/report.txt",
        "inspect m.tflite --html empty",
        "inspect m.tflite --html notes.HTM",
        "convert m.tflite model.cc",
        "trace m.tflite --random -o trace.cc",
        "eval m.tflite set -o set/predictions.npy",
        "eval m.tflite flat -o flat/.hidden.npy",
    ],
)
def test_all_else_is_written_again_and_again(command):
    assert [main(command.split()) for _ in range(2)] == [0, 0]


def test_a_trace_does_not_replace_the_earlier_one_that_it_reads(capsys):
    assert main(["trace", "m.tflite", "--random", "-o", "t"]) == 0
    before = everything()
    assert main(["trace", "m.tflite", "-i", "t/0.bin", "-o", "t"]) == 1
    assert "would replace an input" in capsys.readouterr().err and everything() == before


def test_earlier_predictions_are_no_sample(capsys):
    for _ in range(2):
        assert main(["eval", "m.tflite", "flat", "-o", "flat/p.csv"]) == 0
        assert capsys.readouterr().out == "1 samples\n"
    shutil.copyfile("x.csv", "flat/p.csv")
    assert main(["eval", "m.tflite", "flat", "-o", "flat/p.csv"]) == 1


def test_a_state_is_carried_beside_other_outputs():
    b = tflparse.Builder()
    b.output(doubled := b.add("ADD", x := b.input([1, 2]), x))
    b.output(negated := b.add("NEG", x))
    b.signature("step", {"x": x}, {"net/code/y": negated, "x": doubled})
    saved(b.build(), "step.tflite")
    for _ in range(3):
        assert main(["step.tflite", "--signature", "step", "-i", "x.npz", "-o", "x.npz"]) == 0
    assert np.load("x.npz")["x"].tolist() == [[8, 16]]


def test_a_traced_tensor_may_start_as_a_model_does():
    Path("x.bin").write_bytes(b"GGUF\0\0\0\0")
    assert [main(["trace", "m.tflite", "-i", "x.bin", "-o", "t"]) for _ in range(2)] == [0, 0]


def test_a_threshold_must_be_a_number(capsys):
    with pytest.raises(SystemExit):
        main(["m.tflite", "--random", "--threshold", "nan"])
    assert "--threshold: invalid" in capsys.readouterr().err


@windows_has_no("/dev/fd")
def test_a_model_in_a_pipe_is_left_for_the_command():
    reading, writing = os.pipe()
    os.write(writing, Path("m.tflite").read_bytes())
    os.close(writing)
    assert main([f"/dev/fd/{reading}", "--random", "-o", "x.npy"]) == 0
    os.close(reading)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_argument_says_whether_it_is_a_path(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"tflrun.cli.{command}").add_arguments(parser)
    for action in parser._actions:
        if action.nargs != 0 and not action.choices:
            assert action.type, f"{action.dest} needs a type from tflrun.cli.paths, or else str"
            if re.search("FILE|PATH|DIR|FOLDER|MODEL|DATA", action.metavar or ""):
                assert list(uses_in(action.type("a=b.json"))), action.dest
