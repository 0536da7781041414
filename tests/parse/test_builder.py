import numpy as np
import pytest
from flatbuffers import flexbuffers

import tflparse
from tests.support import corpus
from tests.support.oracle import LiteRT, assert_same, run_litert
from tflparse import Builder, InputError
from tflparse.versions import required_version


def only_operator(builder):
    (operator,) = builder.build().subgraphs[0].operators
    return operator


def test_litert_runs_a_model_with_inferred_shapes():
    b = Builder()
    x = b.input([-1, 2], name="x")
    y = b.add("ADD", x, [1.0, -5.0], fused_activation_function="RELU")
    b.output(b.add("CONCATENATION", y, x, axis=1))
    got = run_litert(b.build(), np.float32([[1, 2], [3, 9]]))
    assert_same(got, [np.float32([[2, 0, 1, 2], [4, 4, 3, 9]])])


@pytest.mark.parametrize("format", ["tflite", "circle"])
def test_a_built_model_equals_its_file(format):
    b = Builder(format)
    x = b.input([-1, 4], np.int8, scale=0.1, zero_point=np.int8(3))
    weights = b.constant(np.ones((2, 4)), "INT4", scale=[0.1, 0.3])
    y = b.add("LEAKY_RELU", b.add("FULLY_CONNECTED", x, weights, None, keep_num_dims=1), alpha=0.1)
    y = b.add("RESHAPE", b.add("BATCH_MATMUL", y, y, adj_y=True), new_shape=np.array([-1]))
    b.operator("CUSTOM:Keep", [y, b.variable([2]), ["text"]], [], intermediates=[b.tensor()], size=2)
    b.output(y)
    b.signature("run", {"x": x}, {"y": y})
    b.metadata("note", b"abc")
    model = b.build()
    assert tflparse.parse(tflparse.serialize(model)) == model
    assert model.subgraphs[0].tensors[x].shape == (1, 4)
    assert model.subgraphs[0].tensors[x].shape_signature == (-1, 4)
    assert model.subgraphs[0].tensors[weights].quantization.zero_point == (0, 0)


def test_python_numbers_become_32_bit():
    b = Builder()
    for value in (1, [1.5], [True], [b"a"], np.arange(2), np.float64(1)):
        b.constant(value)
    types = [tensor.type for tensor in b.build().subgraphs[0].tensors]
    assert types == ["INT32", "FLOAT32", "BOOL", "STRING", "INT64", "FLOAT64"]


def test_outputs_inherit_type_and_quantization():
    b = Builder()
    x = b.input([2], "INT8", scale=0.5, zero_point=3)
    outputs = [
        b.add("RELU", x),
        b.add("RELU", x, scale=2),
        b.add("RELU", x, zero_point=1),
        b.add("GATHER", [0], x, like=x),
        b.add("DEQUANTIZE", x, type="FLOAT32"),
    ]
    tensors = [b.build().subgraphs[0].tensors[index] for index in outputs]
    assert [tensor.type for tensor in tensors] == ["INT8"] * 4 + ["FLOAT32"]
    parameters = [q and (*q.scale, *q.zero_point) for q in (tensor.quantization for tensor in tensors)]
    assert parameters == [(0.5, 3), (2, 0), (0.5, 1), (0.5, 3), None]


def test_options_named_like_keywords_are_options():
    b = Builder()
    b.add("LSH_PROJECTION", b.input([1]), type="DENSE")
    assert only_operator(b).options == {"type": "DENSE"}
    b = Builder()
    b.add("STABLEHLO_COMPOSITE", b.input([1]), name="odml.rms_norm")
    assert only_operator(b).options["name"] == "odml.rms_norm"


def test_text_may_be_given_as_bytes():
    b = Builder()
    b.add("VAR_HANDLE", shared_name=b"total")
    assert only_operator(b).options["shared_name"] == "total"


def test_custom_options():
    b = Builder()
    b.operator("CUSTOM:Foo", [], [], size=np.int32(3), mode="fast")
    assert flexbuffers.Loads(only_operator(b).custom_options) == {"size": 3, "mode": "fast"}
    b = Builder()
    b.operator("CUSTOM:Foo", [], [], custom_options=b"raw")
    assert (only_operator(b).label, only_operator(b).custom_options) == ("CUSTOM:Foo", b"raw")


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("CONV2D", {}, "did you mean 'CONV_2D'"),
        ("CONV_2D", {"stride_width": 1}, "did you mean 'stride_w'"),
        ("CONV_2D", {"padding": "same"}, "did you mean 'SAME'"),
        ("CONV_2D", {"padding": "FULL"}, "there are: SAME, VALID"),
        ("CONV_2D", {"stride_w": 1.5}, "stride_w of CONV_2D cannot be 1.5"),
        ("STABLEHLO_COMPOSITE", {"composite_attributes": 3}, "cannot be 3"),
        ("CUSTOM:Foo", {"custom_options": 3}, "cannot be stored"),
        ("RELU", {"alpha": 1}, "no option 'alpha'"),
        ("RELU", {"type": "FLOAT"}, "did you mean 'FLOAT"),
    ],
)
def test_unknown_names_are_refused(name, keywords, message):
    b = Builder()
    with pytest.raises(InputError, match=message):
        b.add(name, b.input([1]), **keywords)


def test_a_zero_point_must_fit_the_file():
    with pytest.raises(InputError, match="zero_point must fit in 64 bits"):
        Builder().tensor([1], "INT8", zero_point=2**70)


def test_invalid_graphs_are_built_without_complaint():
    b = Builder()
    b.operator("CONV_2D", [99, None], [], stride_w=-1, padding=7)
    assert (only_operator(b).inputs, only_operator(b).options["padding"]) == ((99, -1), 7)


def test_subgraphs():
    b = Builder()
    branches = [b.subgraph(name) for name in ("NEG", "SQUARE")]
    for branch, name in zip(branches, ("NEG", "SQUARE"), strict=True):
        branch.output(branch.add(name, branch.input([1]), shape=[1]))
    indices = {"then_subgraph_index": branches[0].index, "else_subgraph_index": branches[1].index}
    b.output(b.add("IF", b.input([1], "BOOL"), b.input([1]), type="FLOAT32", **indices))
    results = [run_litert(b.build(), [flag], np.float32([3]))[0].item() for flag in (True, False)]
    assert results == [-3, 9]


def test_a_built_model_is_the_callers_own():
    b = Builder()
    b.input([1])
    b.build().subgraphs[0].tensors[0].name = "changed"
    assert b.build().subgraphs[0].tensors[0].name == "t0"


def test_versions_follow_types_and_options():
    b = Builder()
    x, q = b.input([1, 2]), b.input([1, 2], "INT8", scale=1)
    b.output(b.add("BROADCAST_TO", x, [3, 2]), b.add("ADD", x, x), b.add("ADD", q, q))
    b.output(b.add("FULLY_CONNECTED", x, [[1.0, 2.0]], [0.0], keep_num_dims=True))
    assert [operator.version for operator in b.build().subgraphs[0].operators] == [2, 1, 2, 5]
    assert len(run_litert(b.build(), np.float32([[1, 2]]), np.int8([[1, 2]]))) == 4


def test_versions_are_the_converters():
    """Models with int16 are left out: the converter gives those the versions of their int8 form."""
    compared = 0
    for case in corpus.cases("ops"):
        graphs = tflparse.parse(case.model).subgraphs if case.info["source"] == "converter" else []
        if all(tensor.type != "INT16" for graph in graphs for tensor in graph.tensors):
            rows = [(op.name, op.version, required_version(g, op)) for g in graphs for op in g.operators]
            for name in {row[0] for row in rows}:
                _, declared, required = zip(*(row for row in rows if row[0] == name), strict=True)
                assert max(required) == max(declared), f"{name} in {case.name}"
                compared += 1
    assert compared > 500


def test_litert_knows_every_version_that_we_give():
    for case in corpus.cases("ops"):
        if case.expect == "outputs":
            model = tflparse.parse(case.model)
            for graph in model.subgraphs:
                for operator in graph.operators:
                    operator.version = required_version(graph, operator)
            assert LiteRT(model, "optimized").interpreter.get_output_details(), case.name
