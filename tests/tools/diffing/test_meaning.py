"""What `diff_models` counts as a difference, what it does not, and what it says of one."""

import copy
import dataclasses
import zipfile

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tflparse
from tests.support import control
from tests.support.corpus import FIXTURES
from tests.support.documents import dense_model, zipped
from tests.support.hard_diffs import chain, wired
from tflparse import Builder, InputError, edit, ir, metadata
from tflrun import diff_models, load_model
from tflrun.tools.diffing import sides

DIGITS = tflparse.parse(FIXTURES / "digits_float.tflite")


def texts(first, second):
    found = diff_models(first, second)
    assert found.same == (not found.changes) == diff_models(second, first).same
    return [change.text for change in found.changes]


def parts(model):
    """One of each class of the IR."""
    graph = model.subgraphs[0]
    weights = graph.tensors[1]
    found = [model, graph, graph.operators[0], weights, weights.quantization, weights.sparsity]
    return {type(x): x for x in [*found, *weights.sparsity.dimensions, *model.signatures, *model.metadata]}


def whole_model():
    model = dense_model()
    weights = model.subgraphs[0].tensors[1]
    weights.quantization = ir.Quantization((1.0, 2.0), (0, 0))
    weights.sparsity = ir.Sparsity((0,), (), (ir.SparseDimension(),))
    return model


def another(value):
    """A value of any field that means something else."""
    match value:
        case bool():
            return not value
        case int() | str() | bytes():
            return value + {int: 1, str: "x", bytes: b"x"}[type(value)]
        case dict():
            return value | {"another": 1}
        case list():
            return value[:1] * (len(value) > 1)
        case tuple() | None:
            return (value or ())[1:] or (1,)
    return None


CLASSES = [kind for kind in vars(ir).values() if dataclasses.is_dataclass(kind)]
FIELDS = [(kind, field.name) for kind in CLASSES for field in dataclasses.fields(kind)]
# The first is tried by conversion, and a shape makes the second needless.
NO_MEANING = {"format", "has_rank", "path", "source_bytes", "bundle", "outside_buffers"}


@pytest.mark.parametrize(("kind", "field"), FIELDS, ids=lambda x: getattr(x, "__name__", x))
def test_every_field_of_the_ir_counts(kind, field):
    model = whole_model()
    part = parts(model)[kind]
    is_meaningless = field in NO_MEANING and kind in (ir.Model, ir.Tensor)
    setattr(
        part, field, None if field == "bundle" else another(getattr(part, field) if field != "path" else "")
    )
    if field == "unknown_fields":
        part.unknown_fields = ("field 12 of Tensor",)
    assert bool(texts(whole_model(), model)) != is_meaningless


def test_a_new_field_counts_from_the_start():
    newer = dataclasses.make_dataclass("Newer", [("rounding", str, "")], bases=(ir.Quantization,))
    first, second = dense_model(), dense_model()
    first.subgraphs[0].tensors[0].quantization = newer(rounding="up")
    second.subgraphs[0].tensors[0].quantization = newer(rounding="down")
    assert texts(first, second) == ["tensor #0 'x': rounding up -> down"]


@pytest.mark.parametrize("other", ["digits_int8.circle", "digits_int8.json"])
def test_the_format_does_not_count(other):
    assert texts(load_model(FIXTURES / "digits_int8.tflite", backend="numpy"), FIXTURES / other) == []


def test_storage_does_not_count():
    model = copy.deepcopy(DIGITS)
    graph = model.subgraphs[0]
    graph.tensors.append(ir.Tensor("unused"))
    model.buffers[graph.tensors[1].buffer] = bytes(model.data(graph.tensors[1])) + bytes(12)
    graph.tensors[0].shape_signature = list(graph.tensors[0].shape)
    graph.tensors[3].quantization = ir.Quantization(quantized_dimension=3)
    graph.operators[4].options_type, graph.operators[4].options = "", {}
    graph.operators[5].options["beta"] = np.float64(1 + 1e-12)
    graph.operators[5].extra["mutating_variable_inputs"] = (False,)
    labels = metadata.read_packed_file(model, "labels.txt")
    model.packed_files = zipped({"labels.txt": labels}, zipfile.ZIP_DEFLATED)
    assert texts(DIGITS, model) == []


def one(name, *operands, type="FLOAT32", **options):
    b = Builder()
    b.output(b.add(name, b.input([2], type), *operands, **options))
    return b.build()


def test_a_scalar_is_not_of_unknown_rank():
    assert texts(one("NEG"), one("NEG", shape=[])) == ["tensor #1 't1': shape none -> []"]


def test_absent_options_are_what_litert_takes():
    for type, expected in ("FLOAT32", []), ("INT16", ["operator 0 ADD: pot_scale_int16 True -> False"]):
        bare = one("ADD", 0, type=type)
        vars(bare.subgraphs[0].operators[0]).update(options_type="", options={})
        assert texts(one("ADD", 0, type=type), bare) == expected
        bare.subgraphs[0].operators[0].options["fused_activation_function"] = "NONE"  # so it has a table
        assert texts(one("ADD", 0, type=type), bare) == []


def test_a_nan_equals_itself():
    assert texts(*(one("LEAKY_RELU", alpha=float("nan")) for _ in range(2))) == []


def test_custom_options_are_compared_by_their_keys():
    first = one("CUSTOM:X", a=1, b=[0.5])
    assert texts(first, one("CUSTOM:X", a=2, b=[0.5])) == ["operator 0 CUSTOM:X: custom_options.a 1 -> 2"]
    headed = [one("CUSTOM:X", custom_options=head + flexbuffers.Dumps({"a": 1})) for head in (b"1", b"2")]
    assert "custom_options differs in 1 of" in texts(*headed)[0]


def test_every_byte_of_custom_options_counts():
    data = bytes(flexbuffers.Dumps({"a": 1.5, "on": True}))
    first = one("CUSTOM:X", custom_options=data)
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 2]) + data[at + 1 :]
        assert len(texts(first, one("CUSTOM:X", custom_options=flipped))) == 1


@pytest.mark.parametrize("filler", ["x", "\1"])
def test_long_values_are_told_by_where_they_differ(filler):
    first, second = (one("CUSTOM:X", code=filler * 99 + middle + filler * 99) for middle in "ab")
    assert texts(first, second) == [
        "operator 0 CUSTOM:X: custom_options.code differs in 1 of 199 bytes ([99] 97 -> 98)"
    ]


def test_an_unused_tensor_that_both_have_is_compared():
    first, second = chain(["ABS"]), chain(["ABS"])
    first.subgraphs[0].tensors += [ir.Tensor("a", shape=(1,)), ir.Tensor("b", shape=(2,)), ir.Tensor("gone")]
    second.subgraphs[0].tensors += [ir.Tensor("c", shape=(1,)), ir.Tensor("b", shape=(3,))]
    assert texts(first, second) == ["tensor #2 'a': renamed 'c'", "tensor #3 'b': shape [2] -> [3]"]


def test_a_constant_that_loses_its_data_is_one_line_for_all_its_readers():
    first = wired([("ADD", [0, 3]), ("MUL", [1, 3])])
    first.subgraphs[0].tensors.append(ir.Tensor("c", shape=(1,), buffer=1))
    first.buffers.append(bytes(4))
    assert texts(first, dataclasses.replace(first, buffers=[b"", b""])) == ["tensor #3 'c': loses its data"]


def blockwise(scales, spare=0):
    b = Builder()
    for _ in range(spare):
        b.tensor()
    details = {"scales": b.constant([scales], "FLOAT16", name="scales"), "zero_points": -1, "block_size": 2}
    b.output(b.constant([[1, 2, 3, 4]], "INT4", name="w"))
    model = b.build()
    weights = model.subgraphs[0].tensors[-1]
    weights.quantization = ir.Quantization(details_type="BlockwiseQuantization", details=details)
    return model


def holding(values, type=None, **details):
    b = Builder()
    b.output(b.constant(values, type, **details))
    return b.build()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (holding([1.0, 2.0, 3.0]), holding([1.5, 2.0, 1.0]), (2, 2.0)),
        (holding([0.0, np.nan]), holding([-0.0, np.nan]), (1, 0.0)),
        (holding([-128, 1], "INT8"), holding([127, 1], "INT8"), (1, 255.0)),
        (holding([-8, 1, 2], "INT4"), holding([7, 1, 2], "INT4"), (1, 15.0)),
        (holding([2**62], "INT64"), holding([2**62 + 1], "INT64"), (1, 1.0)),
        (holding(["a", "b"], "STRING"), holding(["a", "cc"], "STRING"), (1, None)),
        (holding([[1.0], [2.5]]), holding([[2], [1]], "INT8", scale=[0.5, 2]), (1, 0.5)),
        (holding([[0.5, 1, 6, 7.75]], name="w"), blockwise([0.5, 2]), (1, 0.25)),
        (holding(np.arange(70_000.0)), holding(np.arange(70_000.0) * 2), (69_999, 69_999.0)),
    ],
)
def test_weights_are_counted_and_measured(first, second, expected):
    change = diff_models(first, second).changes[-1]
    assert (change.kind, change.details["changed"], change.details["largest"]) == ("weights", *expected)


def test_bits_that_hold_no_value_do_not_count():
    other = holding([1], "INT4")
    other.buffers[1] = b"\xf1"
    assert texts(holding([1], "INT4"), other) == []


def test_data_that_cannot_be_decoded_still_counts():
    first, second = holding([1.0, 2.0]), holding([1.0, 2.0])
    second.buffers[1] = b"short"
    assert texts(first, second) == ["tensor #0 't0': its data differs, and cannot be decoded"]


def test_blockwise_scales_are_followed():
    assert texts(blockwise([0.5, 1]), blockwise([0.5, 1], spare=2)) == []
    assert texts(blockwise([0.5, 1]), blockwise([2, 1])) == [
        "tensor #0 'scales': 1 of 2 values differ, by up to 1.5"
    ]


def test_sharing_a_constant_or_a_subgraph_does_not_count():
    def twice(shares):
        b = Builder("circle")
        x, made = b.input([1]), []
        for _ in range(2):
            body = (
                control.subgraph(b, lambda c, x: [c.add("NEG", x)], ([1],)) if not (shares and made) else None
            )
            made.append(made[0] if body is None else (b.constant([1.0], name="c"), body))
            x = b.add("CALL", b.add("ADD", x, made[-1][0], name=""), subgraph=made[-1][1], name="")
        b.output(x)
        return b.build()

    assert len(twice(True).subgraphs) < len(twice(False).subgraphs)
    assert texts(twice(True), twice(False)) == []


def test_taking_an_equal_constant_or_subgraph_of_another_name_is_no_renaming():
    b = Builder("circle")
    x = b.input([1])
    for name in "ab":
        body = control.subgraph(b, lambda c, x: [c.add("NEG", x)], ([1],))
        x = b.add("CALL", b.add("ADD", x, b.constant([1.0], name=name)), subgraph=body)
    b.output(x)
    first = b.build()
    first.subgraphs[1].name, first.subgraphs[2].name = "ab"
    second = copy.deepcopy(first)
    earlier, _, add, call = second.subgraphs[0].operators
    add.inputs, call.options["subgraph"] = (add.inputs[0], earlier.inputs[1]), 1
    assert texts(first, second) == [
        "operator 2 ADD: input 1 #4 'b' -> #1 'a'",
        "operator 3 CALL: subgraph 2 -> 1",
    ]


def test_weights_that_signatures_share_are_compared_and_listed_once(monkeypatch):
    first = dense_model()
    first.subgraphs.append(copy.deepcopy(first.subgraphs[0]))
    first.signatures.append(ir.Signature("decode", 1))
    second = copy.deepcopy(first)
    second.buffers[first.subgraphs[0].tensors[1].buffer] = np.float32([1, 5]).tobytes()
    calls, compare = [], sides.weight_change
    monkeypatch.setattr(sides, "weight_change", lambda *given: calls.append(given) or compare(*given))
    (change,) = diff_models(first, second).changes
    assert change.text == "tensor #1 't1': 1 of 2 values differ, by up to 3 (in 2 tensors)"
    assert change.details["shared_with"] == [((1, None, 1), (1, None, 1))]
    assert len(calls) == 1
    second = copy.deepcopy(first)
    second.signatures[0].subgraph, second.signatures[1].subgraph = 1, 0
    assert texts(first, second) == ["model: another subgraph is the main one, number 0"]


def test_one_buffer_under_two_shapes_is_one_line():
    first = wired([("ADD", [0, 3]), ("MUL", [1, 4])])
    first.subgraphs[0].tensors += [ir.Tensor(shape=(1,), buffer=1), ir.Tensor(buffer=1)]
    first.buffers.append(bytes(4))
    second = dataclasses.replace(first, buffers=[b"", np.float32(2).tobytes()])
    assert texts(first, second) == ["tensor #3: 1 of 1 values differ, by up to 2 (in 2 tensors)"]


def stateful(*steps):
    b = Builder()
    x, reads = b.input([control.WIDTH], "INT32"), {}
    for action, name in map(str.split, steps):
        if action == "read":
            reads[name] = control.read(b, name)
        else:
            control.assign(b, name, x)
    b.output(*map(reads.get, sorted(reads)))
    model = b.build()
    for tensor in model.subgraphs[0].tensors:
        tensor.name = ""
    return model


def test_order_counts_where_state_is_shared():
    first = stateful("read a", "read b", "assign a")
    assert texts(first, stateful("read a", "assign a", "read b")) == []
    assert texts(first, stateful("assign a", "read a", "read b")) == [
        "operator 1 (B: 3) READ_VARIABLE: now runs after operator 5 (B: 1) ASSIGN_VARIABLE, "
        "with which it shares state"
    ]


def test_another_valid_order_is_noted():
    first = wired([("ABS", [0]), ("NEG", [0])], outputs=[1, 2])
    second = copy.deepcopy(first)
    assert diff_models(first, second) == (True, [], [])
    second.subgraphs[0].operators.reverse()
    same, _, (note,) = diff_models(first, second)
    assert same
    assert "another valid order" in note


def test_an_order_that_is_not_valid_counts():
    second = chain(["ABS", "NEG"])
    second.subgraphs[0].operators.reverse()
    assert texts(chain(["ABS", "NEG"]), second) == [
        "operator 1 (B: 0) NEG: input 0 #1 -> #1 (not yet written)"
    ]


def test_invalid_models_are_compared():
    first = wired([("UNKNOWN_999", [2, 77]), ("CALL", [1, -5])], outputs=[9])
    first.subgraphs[0].operators[1].options = {"subgraph": 4}
    first.signatures.append(ir.Signature("lost", 3, {"x": 8}))
    first.signatures.append(ir.Signature("odd", 0, {"x": 77}))
    second = copy.deepcopy(first)
    assert texts(first, second) == texts(ir.Model(), ir.Model()) == []
    second.subgraphs[0].operators[0].inputs = 2, 78
    second.subgraphs[0].operators[1].options = {"subgraph": 0}
    second.signatures[0].inputs["x"] = 9
    second.subgraphs[0].tensors[0].buffer = 5
    assert texts(first, second) == [
        "tensor #0: buffer none -> missing",
        "operator 0 UNKNOWN_999: input 1 the missing tensor 77 -> the missing tensor 78",
        "operator 1 CALL: subgraph 4 -> 0",
        "signature 'lost': input.x 8 -> 9",
    ]


def test_results_that_change_places_are_one_line():
    first = wired([("UNPACK", [0]), ("ABS", [1]), ("NEG", [1]), ("EXP", [5])], outputs=[2, 3, 4])
    first.subgraphs[0].tensors.append(ir.Tensor("second"))
    second = copy.deepcopy(first)
    first.subgraphs[0].operators[0].outputs, second.subgraphs[0].operators[0].outputs = (1, 5), (5, 1)
    assert texts(first, second) == [
        "operator 0 UNPACK: output 0 #1 -> #5 'second', output 1 #5 'second' -> #1"
    ]


def test_a_line_says_what_stands_in_for_a_removed_operator():
    first = wired([("ABS", [0]), ("NEG", [0]), ("ADD", [1, 2]), ("EXP", [3])])
    second = wired([("ABS", [0]), ("NEG", [0]), ("EXP", [2])])
    assert texts(first, second) == [
        "operator 2 ADD: #1, #2 -> #3 float32 [4], read by operator 3; B has #2 in its place"
    ]


def test_an_operator_at_either_end_says_what_it_does_to_the_interface():
    second = chain(["CAST", "ABS", "CAST"])
    second.subgraphs[0].tensors[0].type = second.subgraphs[0].tensors[3].type = "INT8"
    assert texts(chain(["ABS"]), second) == [
        "operator 0 CAST: #0 -> #1 float32 [4], read by operator 1; so input 0: type FLOAT32 -> INT8",
        "operator 2 CAST: #2 -> #3 int8 [4], read by output 0; so output 0: type FLOAT32 -> INT8",
    ]


def test_metadata_is_compared_by_its_fields():
    model = copy.deepcopy(DIGITS)
    (entry,) = model.metadata
    model.buffers[entry.buffer] = bytes(model.buffers[entry.buffer]).replace(b"digits", b"DIGITS")
    model.packed_files = zipped({"labels.txt": "nought"})
    assert texts(DIGITS, model) == [
        "metadata 'TFLITE_METADATA': name digits -> DIGITS",
        "packed file 'labels.txt': data 50 -> 6 bytes",
    ]


def with_entry(model, name, data, *buffers):
    return dataclasses.replace(model, metadata=[ir.Metadata(name, 1)], buffers=[b"", data, *buffers])


def test_metadata_that_is_a_short_text_is_shown():
    plain = chain(["ABS"])
    first, second = (with_entry(plain, "vela_version", x) for x in (b"3.9.0\0", b"3.11.0"))
    assert texts(first, second) == ["metadata 'vela_version': data 3.9.0 -> 3.11.0"]
    assert texts(plain, second) == ["metadata 'vela_version': 3.11.0"]


def test_metadata_that_holds_indices_is_read_against_them():
    def planned(model, *offsets):
        return with_entry(model, "OfflineMemoryAllocation", np.int32([0, 0, 2, *offsets]).tobytes())

    first, turned = chain(["ABS"]), chain(["ABS"])
    graph = turned.subgraphs[0]
    graph.inputs = graph.operators[0].inputs = (1,)
    graph.outputs = graph.operators[0].outputs = (0,)
    assert texts(planned(first, 0, 16), planned(turned, 16, 0)) == []
    assert texts(planned(first, 0, 16), planned(first, 0, 32)) == ["tensor #1: arena_offset 16 -> 32"]
    compressed = with_entry(first, "COMPRESSION_METADATA", b"?", b"table")
    outdated = "metadata 'COMPRESSION_METADATA': it is the same, but not the indices of tensors"
    assert texts(compressed, with_entry(turned, "COMPRESSION_METADATA", b"?", b"table")) == [outdated]
    _, (change,), notes = diff_models(compressed, with_entry(turned, "COMPRESSION_METADATA", b"?", b"\1"))
    assert (change.text, notes) == (
        "the value tables of compressed tensors: buffer 2 5 -> 1 bytes",
        [outdated],
    )


def test_what_was_not_read_is_noted():
    model = dense_model()
    model.unknown_fields = ("field 12 of Tensor",)
    model.subgraphs[0].tensors[1].extra["external_buffer"] = 1
    found = diff_models(model, model)
    assert found.same
    assert [note.rpartition(": ")[2] for note in found.notes[:2]] == [
        "field 12 of Tensor",
        "the external data of 1 of its tensors",
    ]


def test_a_member_serves_each_bundle_that_needs_one():
    renamed = edit.rename_tensor(DIGITS, "pool", "pooled")
    bundle = zipped({"a.tflite": tflparse.serialize(dense_model()), "b.tflite": tflparse.serialize(renamed)})
    found = diff_models(DIGITS, bundle, member="b.tflite")
    assert [change.text for change in found.changes] == ["tensor #7 'pool': renamed 'pooled'"]
    assert found.notes == ["B: of the bundle's members, only 'b.tflite' is compared"]
    with pytest.raises(InputError, match="member"):
        diff_models(DIGITS, DIGITS, member="b.tflite")
