import errno
import json
import re
import shutil

import numpy as np
import pytest

import tflparse
from tests.support.corpus import FIXTURES
from tests.support.oracle import assert_same, run_litert
from tflrun.cli import main

DIGITS = FIXTURES / "digits_int8.tflite"


def call(*arguments, status=0):
    assert main(list(map(str, arguments))) == status


def test_through_every_form_and_back(tmp_path, capsys):
    source = DIGITS
    for name, format in (("a.circle", "circle"), ("b.json", "circle"), ("c.tflite", "tflite")):
        call("convert", source, tmp_path / name, "--json")
        source = tmp_path / name
        want = {"output": str(source), "format": format, "bytes": source.stat().st_size, "operators": 6}
        assert json.loads(capsys.readouterr().out) == want
    assert tflparse.parse(source) == tflparse.parse(DIGITS)


def test_a_c_array_holds_the_model(tmp_path):
    call("convert", FIXTURES / "digits_int8.circle", tmp_path / "8 bit.cc", "--format", "tflite")
    body = re.search(r"g_8_bit\[\] = \{(.*?),\s*\}", (tmp_path / "8 bit.cc").read_text(), re.DOTALL)[1]
    assert tflparse.parse(bytes(map(int, body.split(",")))) == tflparse.parse(DIGITS)


def test_an_unknown_extension_is_bad_usage(tmp_path):
    with pytest.raises(SystemExit, match="2"):
        call("convert", DIGITS, tmp_path / "model.onnx")


def test_a_refused_conversion_writes_nothing(tmp_path, capsys):
    b = tflparse.Builder("circle")
    b.output(b.add("RMS_NORM", b.input([1, 1, 2]), [1.0, 1.0]))
    tflparse.save(b.build(), tmp_path / "norm.circle")
    (tmp_path / "old.tflite").write_bytes(b"old")
    call("convert", tmp_path / "norm.circle", tmp_path / "old.tflite", status=1)
    assert "RMS_NORM" in capsys.readouterr().err
    assert (tmp_path / "old.tflite").read_bytes() == b"old"


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("name", ["model.tflite", "model.json"])
def test_a_failed_write_spares_the_input(tmp_path, monkeypatch, failure, name):
    def fail(_):
        raise failure

    path = shutil.copy(DIGITS, tmp_path / name)
    monkeypatch.setattr("os.fsync", fail)
    call("extract", path, path, "--to", "pool", status=1 if isinstance(failure, OSError) else 130)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [DIGITS.read_bytes()]


def test_two_halves_equal_the_whole(tmp_path):
    first, second, image = tmp_path / "a.tflite", tmp_path / "b.tflite", np.load(FIXTURES / "digit_int8.npy")
    call("extract", DIGITS, "--to", "pool", first)
    call("extract", DIGITS, "--from", "pool", "--output", second)
    assert_same(run_litert(second, *run_litert(first, image)), run_litert(DIGITS, image))


@pytest.mark.parametrize(("producer", "shape"), [("NEG", None), ("CUSTOM:Unknown", [2, 3])])
def test_a_new_input_has_its_inferred_or_declared_shape(tmp_path, producer, shape):
    b = tflparse.Builder()
    b.output(b.add("ABS", b.add(producer, b.input([2, 3]), shape=shape)))
    tflparse.save(b.build(), tmp_path / "model.tflite")
    call("extract", tmp_path / "model.tflite", tmp_path / "part.tflite", "--from", "#1")
    (graph,) = tflparse.parse(tmp_path / "part.tflite").subgraphs
    assert (graph.tensors[graph.inputs[0]].shape, len(graph.operators)) == ((2, 3), 1)


def test_extract_takes_the_tensors_of_any_subgraph(tmp_path, capsys):
    b = tflparse.Builder()
    b.output(b.add("NEG", b.input([3])))
    other = b.subgraph("other")
    other.output(y := other.add("SQUARE", other.add("ABS", other.add("NEG", x := other.input([2])))))
    other.signature("other", {"x": x}, {"y": y})
    model, part = tmp_path / "model.tflite", tmp_path / "part.tflite"
    tflparse.save(b.build(), model)
    call("extract", model, part, "--from", "#1:1", "--to", "#1:2")
    assert_same(run_litert(part, np.float32([-3, 4])), [np.float32([3, 4])])
    call("extract", model, part, "--from", "#0", "--to", "#1:2", status=1)
    assert "must be in one subgraph, not in 0 and 1" in capsys.readouterr().err


def test_the_size_is_the_arrays_and_labels_can_be_left_out(tmp_path, capsys):
    sizes = []
    for flags in ([], ["--no-packed-files"]):
        call("convert", DIGITS, path := tmp_path / "model.cc", "--json", *flags)
        report = json.loads(capsys.readouterr().out)
        sizes.append(int(re.search(r"model_len = (\d+)", path.read_text())[1]))
        assert report["bytes"] == sizes[-1]
        assert bool(report["packed_bytes"]) == bool(tflparse.parse(path).packed_files) == (not flags)
        call("convert", DIGITS, path, *flags)
        assert f" {sizes[-1]:,} bytes" in capsys.readouterr().out
    assert sizes[1] < sizes[0]
    call(path, "--input", FIXTURES / "digit.png", "--top", 1)
    output = capsys.readouterr()
    assert output.out.startswith("class 6") and "warning" not in output.err


def test_stripping_tells_the_new_scales_and_what_is_left(tmp_path, capsys):
    b = tflparse.Builder()
    b.output(b.add("QUANTIZE", b.input([2], name="x"), type="INT8", scale=0.1, zero_point=-3))
    b.output(b.add("NEG", b.input([2], name="real"), name="negated"))
    tflparse.save(b.build(), path := tmp_path / "model.tflite")
    call("convert", path, path, "--strip-float-io")
    output = capsys.readouterr()
    assert "input 'x': int8 [2], scale 0.1, zero point -3" in output.out
    assert "floats remain at 'real', 'negated'" in output.err
    call("convert", path, path, "--strip-float-io", "--json")
    output = capsys.readouterr()
    assert "nothing to strip" in output.err
    assert [end["stripped"] for end in json.loads(output.out)["ends"]] == [False] * 4
