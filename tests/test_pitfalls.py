"""Faults that other implementations shipped, where they span the parser, the engine and the operators.

Those of a single operator are among its own tests, with the report's address in a comment.
"""

import json

import numpy as np
import pytest

import tflparse
from tests.support.oracle import WITH_ORACLES, assert_matches_litert, assert_same, random_values
from tflparse import Builder, LimitError, ValidationError, ir
from tflparse.values import read_constant
from tflrun import load_model
from tflrun.cli import main

STRIDES = {"stride_h": 2, "stride_w": 2}


def as_document(builder, folder):
    tflparse.save(builder.build(), path := folder / "model.json")
    return json.loads(path.read_text())


def load_document(document):
    return load_model(json.dumps(document).encode(), backend="numpy")


def test_a_tensor_without_the_shape_field_is_a_scalar(tmp_path):
    # https://github.com/tensorflow/tensorflow/issues/38039
    b = Builder()
    b.output(b.add("MUL", b.input([2]), b.constant(3.0)))
    document = as_document(b, tmp_path)
    for field in ("shape", "has_rank"):
        document["subgraphs"][0]["tensors"][1].pop(field, None)
    assert load_document(document).invoke([1.0, 2.0])[0].tolist() == [3, 6]


def test_the_index_minus_one_is_an_absent_operand_and_not_the_last_tensor(tmp_path, capsys):
    # https://github.com/Samsung/ONE/pull/8201
    b = Builder()
    b.output(b.add("CONV_2D", b.input([1] * 4), np.full([1] * 4, 2, np.float32), None, **STRIDES))
    b.constant([100.0], name="bystander")
    tflparse.save(b.build(), path := tmp_path / "model.tflite")
    assert tflparse.parse(path).subgraphs[0].operators[0].inputs == (0, 1, -1)
    assert load_model(path, backend="numpy").invoke(np.ones([1] * 4, np.float32))[0].item() == 2
    assert main(["inspect", str(path)]) == 0
    assert "CONV_2D" in capsys.readouterr().out


@pytest.mark.parametrize("field", ["deprecated_builtin_code", "builtin_code"])
def test_an_operator_code_may_be_in_either_field(field, tmp_path):
    # https://github.com/tensorflow/tensorflow/issues/46663
    b = Builder()
    b.output(b.add("CUMSUM", b.add("NEG", b.input([2])), b.constant(0)))
    document = as_document(b, tmp_path)
    # CUMSUM is 128, which the old field cannot hold.
    document["operator_codes"] = [{field: 59}, {"deprecated_builtin_code": 127, "builtin_code": 128}]
    assert load_document(document).invoke([1.0, 2.0])[0].tolist() == [-1, -3]


def test_a_sparse_buffer_is_smaller_than_its_shape(tmp_path):
    # https://github.com/google-ai-edge/LiteRT/issues/131
    columns = ir.SparseDimension("SPARSE_CSR", 0, (0, 1, 2), (2, 0))
    sparsity = ir.Sparsity((0, 1), (), (ir.SparseDimension("DENSE", 2), columns))
    b = Builder()
    weights = b.tensor([2, 3], data=np.float32([5, 7]).tobytes(), sparsity=sparsity)
    b.output(b.add("ADD", b.input([1]), b.add("DENSIFY", weights)))
    tflparse.save(b.build(), path := tmp_path / "model.tflite")
    assert main(["inspect", str(path), "--json"]) == 0
    model, dense = tflparse.parse(path), [[0, 0, 5], [7, 0, 0]]
    assert read_constant(model, model.subgraphs[0].tensors[weights]).tolist() == dense
    assert load_model(model, backend="numpy").infer_shapes((1,))[weights] == (2, 3)
    assert load_model(model, backend="numpy").trace([0.0])[weights].tolist() == dense


def test_a_buffer_index_out_of_range_matters_only_where_data_is_needed(tmp_path):
    # https://github.com/tensorflow/tflite-micro/issues/3077
    b = Builder()
    b.output(b.add("ADD", b.input([1]), b.constant([1.0], name="step")))
    document = as_document(b, tmp_path)
    _, step, result = document["subgraphs"][0]["tensors"]
    result["buffer"] = 99
    assert load_document(document).invoke([1.0])[0].tolist() == [2]
    step["buffer"] = 99
    with pytest.raises(ValidationError, match=r"'step'.*buffer is 99"):
        load_document(document)


@pytest.mark.parametrize("make", [Builder.input, Builder.variable])
@pytest.mark.parametrize("shape", [[2**31 - 1], [2**31 - 1] * 3, [2**16] * 4])
def test_a_size_that_overflows_is_refused_at_load(make, shape):
    # https://github.com/tensorflow/tensorflow/issues/111458
    b = Builder()
    b.output(b.add("NEG", make(b, shape, name="huge")))
    with pytest.raises(LimitError, match="huge"):
        load_model(b.build(), backend="numpy")


def test_scales_keep_their_bits_through_json_and_a_shortened_one_is_explained(tmp_path):
    # https://github.com/google/flatbuffers/issues/6980
    b = Builder()
    x = b.input([2], "INT8", scale=2.635963198827085e-7)
    b.output(b.add("LOGISTIC", x, scale=1 / 256, zero_point=-128))
    document = as_document(b, tmp_path)
    restored = load_document(document).ir
    scales = [tensor.quantization.scale[0] for tensor in restored.subgraphs[0].tensors]
    assert_same(np.float32(scales), np.float32([2.635963198827085e-7, 1 / 256]))
    assert_matches_litert(restored, np.int8([-128, 127]))
    document["subgraphs"][0]["tensors"][1]["quantization"]["scale"] = [0.003906]
    with pytest.raises(ValidationError, match="digits cut short"):
        load_document(document)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("target", WITH_ORACLES)
def test_observing_never_changes_a_result(target, backend):
    # https://github.com/tensorflow/tensorflow/issues/79355
    rng, b = np.random.default_rng(0), Builder()
    x = b.input([1, 15, 15, 8], "INT8", scale=0.02, zero_point=3)
    for size in (8, 4):
        weights = b.constant(random_values(rng, [8, 3, 3, 8], "INT8"), scale=2**-9)
        bias = b.constant(rng.integers(-999, 999, 8), "INT32", scale=0.02 * 2**-9)
        x = b.add("CONV_2D", x, weights, bias, shape=[1, size, size, 8], **STRIDES)
    b.output(x)
    image = random_values(rng, [1, 15, 15, 8], "INT8")
    (want,) = assert_matches_litert(b.build(), image, target=target, backend=backend)
    model = load_model(b.build(), target=target, backend=backend)
    assert_same(model.trace(image)[x], want)
    assert_same(model.invoke(image)[0], want)
