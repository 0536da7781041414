"""Other people's readers accept what we write, and we what they write."""

import math
import subprocess
import sys

import numpy as np
import pytest
import tflite
from circle_schema.v0_10.circle.Model import Model as CircleModel

import tflparse
from tests.parse.formats.flatc import current_schema, flatc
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
    schema = current_schema(format)
    model = tflparse.parse(FIXTURES / f"digits_int8.{format}")
    model.packed_files = model.packed_files or b"PK\3\4"
    model.description = 'é "😀"\n\udcff'
    model.subgraphs[0].tensors[0].quantization.min = (math.inf, -math.inf, math.nan, 1e-45, -0.0)
    model = through(model, tmp_path, f"m.{format}", "m.json")
    compiled = tflparse.parse(flatc(schema, tmp_path / "m.json", "--strict-json"))
    assert compiled.description == 'é "😀"\n\U0010ffff'
    compiled.description = model.description
    assert compiled == model

    for flags in ([], ["--strict-json", "--defaults-json"]):
        read = tflparse.parse(flatc(schema, tmp_path / f"m.{format}", "--allow-non-utf8", *flags))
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
    pytest.importorskip("onert")
    network = case(suite, name)
    (x,), (want,) = network.runs[0]
    through(tflparse.parse(network.model), tmp_path, "m.json", "m.circle")
    np.save(tmp_path / "x.npy", x)
    subprocess.run(
        [sys.executable, "-c", RUN_IN_ONERT, "m.circle", "x.npy", "y.npy"], cwd=tmp_path, check=True
    )
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), want, rtol=1e-3, atol=1e-5)
