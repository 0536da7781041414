"""Other people's readers accept what we write, and we what they write."""

import math
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tflite
from circle_schema.v0_10.circle.Model import Model as CircleModel

import tflparse
from tests.support.corpus import FIXTURES, case
from tests.support.documents import through


@pytest.mark.parametrize(("format", "root"), [("tflite", tflite.Model), ("circle", CircleModel)])
def test_generated_bindings(format, root):
    model = tflparse.parse(FIXTURES / "digits_int8.tflite")
    theirs = root.GetRootAs(tflparse.serialize(model, format=format))
    assert theirs.Version() == {"tflite": 3, "circle": 0}[format]
    for index, tensor in enumerate(model.subgraphs[0].tensors):
        other = theirs.Subgraphs(0).Tensors(index)
        assert (other.Name().decode(), tuple(other.ShapeAsNumpy())) == (tensor.name, tensor.shape)
        assert bytes(theirs.Buffers(other.Buffer()).DataAsNumpy()) == model.data(tensor)
        if tensor.quantization:
            assert tuple(other.Quantization().ScaleAsNumpy()) == tensor.quantization.scale
    for index, operator in enumerate(model.subgraphs[0].operators):
        code = theirs.OperatorCodes(theirs.Subgraphs(0).Operators(index).OpcodeIndex())
        assert tflite.opcode2name(code.BuiltinCode()) == operator.name


@pytest.mark.parametrize("format", ["tflite", "circle"])
def test_flatc_compiles_our_json_and_we_read_its_own(tmp_path, format):
    variable = f"TFLRUN_{format.upper()}_FBS"
    if not (shutil.which("flatc") and os.environ.get(variable)):
        pytest.skip(f"needs flatc on the path, and the upstream schema in {variable}")

    def flatc(*arguments):
        command = ["flatc", "-o", tmp_path / "out", arguments[0], os.environ[variable], *arguments[1:]]
        subprocess.run(command, check=True)

    model = tflparse.parse(FIXTURES / f"digits_int8.{format}")
    model.packed_files = model.packed_files or b"PK\3\4"
    model.description = 'é "😀"\n\udcff'
    model.subgraphs[0].tensors[0].quantization.min = (math.inf, -math.inf, math.nan, 1e-45, -0.0)
    model = through(model, tmp_path, f"m.{format}", "m.json")
    flatc("--binary", "--strict-json", tmp_path / "m.json")
    compiled = tflparse.parse(tmp_path / "out" / f"m.{format}")
    assert compiled.description == 'é "😀"\n\U0010ffff'
    compiled.description = model.description
    assert compiled == model

    for flags in ([], ["--strict-json", "--defaults-json"]):
        flatc("--json", "--allow-non-utf8", *flags, "--", tmp_path / f"m.{format}")
        read = tflparse.parse(tmp_path / "out" / "m.json")
        assert (read.format, read.description, read.buffers) == (format, model.description, model.buffers)
        assert read.subgraphs[0].operators == model.subgraphs[0].operators


RUN_IN_ONERT = """
import sys, numpy, onert
numpy.save(sys.argv[3], onert.infer.session(sys.argv[1]).infer([numpy.load(sys.argv[2])])[0])
"""


@pytest.mark.parametrize(
    ("suite", "name"),
    [("models", "mlperf_ic_float"), ("models", "mlperf_vww_float"), ("circle", "net_resnet_like")],
)
def test_onert_runs_our_circle(tmp_path, suite, name):
    python = os.environ.get("TFLRUN_ONERT_PYTHON") or (pytest.importorskip("onert") and sys.executable)
    network = case(suite, name)
    (x,), (want,) = network.runs[0]
    through(tflparse.parse(network.model), tmp_path, "m.json", "m.circle")
    np.save(tmp_path / "x.npy", x)
    subprocess.run([python, "-c", RUN_IN_ONERT, "m.circle", "x.npy", "y.npy"], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), want, rtol=1e-3, atol=1e-5)
