"""Support is judged for each entry point."""

import json
import pickle

import numpy as np
import pytest

import tflparse
import tflrun
from tflparse import Builder, UnsupportedError, ValidationError
from tflrun import load_model

FLEX = "CUSTOM:FlexReluGrad"


def model_of(**operators):
    """A signature for each operator, which it calls in a branch."""
    b = Builder()
    graphs = [b, *(b.subgraph() for _ in list(operators)[1:])]
    for graph, (key, name) in zip(graphs, operators.items(), strict=True):
        branch = b.subgraph()
        branch.output(branch.add(name, branch.input([2]), shape=[2]))
        x = graph.input([2])
        graph.output(
            y := graph.add(
                "IF",
                [True],
                x,
                shape=[2],
                like=x,
                then_subgraph_index=branch.index,
                else_subgraph_index=branch.index,
            )
        )
        graph.signature(key, {"x": x}, {"y": y})
    return b


@pytest.mark.parametrize("operators", [{"infer": "NEG", "train": FLEX}, {"train": FLEX, "infer": "NEG"}])
def test_one_unsupported_signature_leaves_the_others_usable(operators):
    model = pickle.loads(pickle.dumps(load_model(model_of(**operators).build())))
    infer, train = model.signatures["infer"], model.signatures["train"]
    assert infer.invoke([1, 2])["y"].tolist() == [-1, -2]
    assert (train.inputs[0].shape, train.outputs[0].shape, dict(model.state)) == ((2,), (2,), {})
    for use in (train.invoke, train.trace, train.infer_shapes):
        with pytest.raises(UnsupportedError, match=r"FlexReluGrad: this is a TensorFlow \(Flex\) operator"):
            use([2])


def test_the_drop_in_runs_the_supported_signature():
    content = tflparse.serialize(model_of(train=FLEX, infer="NEG").build())
    interpreter = tflrun.Interpreter(model_content=content)
    assert interpreter.get_signature_runner("infer")(x=np.float32([1, 2]))["y"].tolist() == [-1, -2]
    with pytest.raises(RuntimeError, match="FlexReluGrad"):
        interpreter.allocate_tensors()


def test_a_model_with_no_usable_entry_point_lists_all_that_it_lacks():
    with pytest.raises(UnsupportedError, match=r"CUSTOM:One, CUSTOM:Two\n"):
        load_model(model_of(a="CUSTOM:One", b="CUSTOM:Two").build())


@pytest.mark.filterwarnings("error")
def test_a_subgraph_that_nothing_calls_stops_nothing():
    b = model_of(infer="NEG")
    unused = b.subgraph()
    unused.output(unused.add(FLEX, unused.variable([1 << 30, 1 << 30])))
    unused.add("CUMSUM", unused.input([2], "UINT8", scale=1.0), 0)
    model = load_model(b.build(), target="xnnpack")
    assert (model.invoke([1, 2])[0].tolist(), dict(model.state)) == ([-1, -2], {})


def test_an_invalid_signature_is_refused_at_load_and_the_error_has_its_place():
    b = model_of(infer="NEG", broken="NEG")
    ir = b.build()
    ir.subgraphs[3].tensors[1].type = "INT32"
    ir.subgraphs[1].tensors[-1].type = "INT32"
    with pytest.raises(ValidationError, match="tensor #1") as caught:
        load_model(ir)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.subgraph, error.operator, error.tensor) == (3, 0, 1)


def test_what_an_unsupported_signature_does_to_a_variable_or_gives_spoils_no_other():
    b = Builder()
    start, train = b.subgraph(), b.subgraph()
    handles = [graph.add("VAR_HANDLE", type="RESOURCE", shared_name="w") for graph in (b, start, train)]
    start.operator("ASSIGN_VARIABLE", [handles[1], np.ones((3, 4), np.float32)], [])
    b.operator("CALL_ONCE", [], [], init_subgraph_index=start.index)
    weights = b.add("READ_VARIABLE", handles[0], type="FLOAT32")
    b.output(b.add("FULLY_CONNECTED", b.input([1, 4]), weights, None))
    train.operator("ASSIGN_VARIABLE", [handles[2], train.add(FLEX, train.input([1]))], [])
    train.output(odd := train.tensor([1], "VARIANT", data=b"1234"))
    train.signature("train", {}, {"odd": odd})
    assert load_model(b.build()).invoke([[1, 1, 1, 1]])[0].tolist() == [[4, 4, 4]]
    assert tflrun.inspect_model(b.build()).subgraphs[0].operators[-1].macs == 12


def test_images_with_their_channels_first_are_refused():
    def circle(shape, data_format):
        tensors = [{"shape": shape}, {"shape": shape}]
        graph = {"tensors": tensors, "inputs": [0], "outputs": [1], "data_format": data_format}
        graph["operators"] = [{"inputs": [0], "outputs": [1]}]
        return json.dumps({"operator_codes": [{"builtin_code": "NEG"}], "subgraphs": [graph]}).encode()

    load_model(circle([1, 3, 2, 2], "CHANNELS_LAST"))
    load_model(circle([1, 3], "CHANNELS_FIRST"))
    with pytest.raises(UnsupportedError, match="CHANNELS_FIRST: export"):
        load_model(circle([1, 3, 2, 2], "CHANNELS_FIRST"))
