import gc
import weakref

import numpy as np
import pytest

from tflparse import InputError, edit, ir
from tflparse.names import TensorNames, UnknownTensor


def two_subgraphs():
    graphs = [["in", "twin", "twin", "out"], ["in", "inner", "state"]]
    return ir.Model(
        subgraphs=[ir.Subgraph([ir.Tensor(name) for name in names]) for names in graphs],
        signatures=[ir.Signature("main", 0, {"x": 0, "both": 0}, {"in": 3, "both": 3})],
    )


@pytest.mark.parametrize(
    ("key", "tensor"),
    [
        (3, (0, 3)),
        (np.int64(3), (0, 3)),
        ("#3", (0, 3)),
        ("#1:2", (1, 2)),
        ((1, 2), (1, 2)),
        ("out", (0, 3)),
        ("x", (0, 0)),
        ("in", (0, 3)),  # a signature's name comes first
        ("inner", (1, 1)),
    ],
)
def test_editing_finds_what_running_does(key, tensor):
    model = two_subgraphs()
    assert TensorNames(model).resolve(key) == tensor
    assert TensorNames(edit.rename_tensor(model, key, "new")).resolve("new") == tensor


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("twin", "take one of #1, #2"),
        ("both", "take one of #0, #3"),
        ("Inner", "did you mean 'inner'"),
        *((key, "there is no tensor") for key in (4, -1, "#2:0", "#1:", "#" + "9" * 5000, (0, 1, 2), None)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unknown_and_ambiguous_keys(key, message):
    with pytest.raises(UnknownTensor, match=message):
        TensorNames(two_subgraphs()).resolve(key)


def test_the_entry_settles_a_repeated_name_and_labels_lead_back():
    names = TensorNames(two_subgraphs(), 1)
    assert names.resolve("in") == (1, 0)
    assert names.resolve("twin", among=[(0, 2)]) == (0, 2)
    assert [names.resolve(names.label(tensor)) for tensor in names.by_id] == list(names.by_id)


def test_an_edit_stays_in_the_subgraph_that_it_is_given():
    with pytest.raises(InputError, match="#0:3 'out' is not in subgraph 1"):
        edit.rename_tensor(two_subgraphs(), "out", "new", subgraph=1)


@pytest.mark.parametrize("key", ["#3", 3, np.uint8(3), np.array(3), np.float32(3)])
@pytest.mark.parametrize("subgraph", [0, 1])
def test_an_edit_takes_an_index_before_a_name_that_looks_like_one(key, subgraph):
    model = two_subgraphs()
    model.subgraphs[subgraph].tensors[1].name = "#3"
    assert edit.rename_tensor(model, key, "new").subgraphs[0].tensors[3].name == "new"
    assert TensorNames(model).resolve("#3") == (subgraph, 1)


def test_declaring_no_shapes_needs_no_subgraph():
    assert edit.declare_shapes(ir.Model(), {}) == ir.Model()


def test_names_do_not_keep_the_model():
    model = two_subgraphs()
    names, parts = TensorNames(model), [weakref.ref(model), weakref.ref(model.subgraphs[0].tensors[0])]
    del model
    gc.collect()
    assert [part() for part in parts] == [None, None]
    assert names.name((1, 1)) == "inner"
