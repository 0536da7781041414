"""Rare element types give what float32 gives, and weights work however they are stored."""

import json
import zipfile

import numpy as np
import pytest

import tflparse
from tests.support import indexing_cases, movement_cases
from tests.support.layers import GEOMETRIES, random_layer
from tests.support.oracle import assert_matches_litert, assert_same, random_values, rounds
from tests.support.pointwise import RECIPES, random_model
from tflparse import Builder, ir
from tflparse.dtypes import numpy_dtype
from tflparse.values import encode_constant, read_constant
from tflrun import load_model
from tflrun.prepare import types
from tflrun.prepare.registry import find

TOLERANCES = {"FLOAT16": 2e-3, "BFLOAT16": 2e-2, "FLOAT64": 1e-4}
CONVERSIONS = ("BITCAST", "CAST", "DEQUANTIZE", "QUANTIZE")  # whose result depends on the type
OTHER_FLOATS = [
    (name, type)
    for name in (*RECIPES, *GEOMETRIES)
    for type in TOLERANCES
    if name not in CONVERSIONS and {type, "FLOAT32"} <= set(find(name.split()[0]).types)
]
MAKERS = [
    make
    for make, tried in (movement_cases.MAKERS | indexing_cases.MAKERS).items()
    if "FLOAT32" in tried
    and set(types.ANY) <= set(find(make(np.random.default_rng(0), "FLOAT32").name).types)
]


def run_as(model, inputs, type, convert):
    """The outputs once each float32 tensor has this type, and the values that `convert` gives for its own."""
    model = tflparse.parse(tflparse.serialize(model))
    model.buffers = list(model.buffers)
    for tensor in model.subgraphs[0].tensors:
        if tensor.type == "FLOAT32":
            if model.data(tensor):
                model.buffers[tensor.buffer] = encode_constant(convert(read_constant(model, tensor)), type)
            tensor.type = type
    return load_model(model, backend="numpy").invoke(
        *(convert(x) if x.dtype == np.float32 else x for x in inputs)
    )


def assert_like_float32(model, inputs, type, simplify, convert, tolerance=0):
    want = run_as(model, inputs, "FLOAT32", lambda x: np.asarray(simplify(x), np.float32))
    got = run_as(model, inputs, type, lambda x: convert(simplify(x)))
    with np.errstate(over="ignore"):
        assert_same(got, [convert(y) if y.dtype == np.float32 else y for y in want], tolerance, tolerance)


@pytest.mark.parametrize(("name", "type"), OTHER_FLOATS)
def test_other_floats_compute_like_float32(name, type):
    for rng in rounds((name, type)):
        if name in GEOMETRIES:
            model, inputs = random_layer(rng, name, "float32")
        else:
            model, *inputs = random_model(rng, name, "FLOAT32")

        def convert(x):
            return np.asarray(x, numpy_dtype(type))

        assert_like_float32(model, inputs, type, convert, convert, TOLERANCES[type])


@pytest.mark.parametrize("make", MAKERS)
def test_elements_of_any_type_are_moved_like_float32(make):
    for rng in rounds(make.__name__):
        model, inputs = make(rng, "FLOAT32").build()
        for type in sorted(set(types.ANY) - {"FLOAT32"}):

            def convert(x, type=type):
                if type == "STRING":
                    return np.where(x, b"one", b"").astype(object)
                return np.asarray(x).astype(np.float32).astype(numpy_dtype(type))

            assert_like_float32(model, inputs, type, lambda x: x > 0, convert)


@pytest.mark.parametrize("type", ["FLOAT32", "FLOAT16", "INT8"])
def test_sparse_weights_match_litert(type):
    for rng in rounds(f"sparse {type}"):
        rows, blocks, block = rng.integers(1, 6, 3).tolist()
        kept = rng.random((rows, blocks)) < 0.4
        kept[0, 0] = True
        bounds, columns = (0, *kept.sum(1).cumsum().tolist()), tuple(kept.nonzero()[1].tolist())
        levels = [("DENSE", rows), ("SPARSE_CSR", 0, bounds, columns), ("DENSE", block)]
        sparsity = ir.Sparsity((0, 1, 2), (1,), tuple(ir.SparseDimension(*level) for level in levels))
        data = random_values(rng, [len(columns), block], type).tobytes()
        b = Builder()
        b.output(b.add("DENSIFY", b.tensor([rows, blocks * block], type, data=data, sparsity=sparsity)))
        assert_matches_litert(b.build(), rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_model_runs_with_its_weights_in_another_file_or_from_a_package(backend, tmp_path):
    weights, x = np.float32([[1, 2], [3, 4]]), np.float32([[1, 10]])
    b = Builder()
    b.output(b.add("FULLY_CONNECTED", b.input(x.shape), weights))
    tflparse.save(b.build(), path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["subgraphs"][0]["tensors"][1] |= {"buffer": 0, "external_buffer": 7}
    document["external_buffer_groups"] = [{"name": "weights.bin"}]
    document["external_buffers"] = [{"id": 7, "offset": 3, "length": weights.nbytes}]
    path.write_text(json.dumps(document))
    (tmp_path / "weights.bin").write_bytes(b"..." + weights.tobytes())
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as package:
        package.writestr("metadata/MANIFEST", '{"models": ["model.circle"]}')
        package.writestr("model.circle", tflparse.serialize(b.build(), format="circle"))
        package.extractall(tmp_path / "package")
    for source in (path, tmp_path / "package.zip", tmp_path / "package"):
        assert load_model(source, backend=backend).invoke(x)[0].tolist() == [[21, 43]]
