import random

import pytest
from flatbuffers import flexbuffers

from tflparse import ParseError, ValidationError, parse, serialize
from tflparse.formats.flexbuffer import decode_flexbuffer
from tflparse.formats.schema import MODEL_FORMATS, load_schema
from tflparse.ir import Model, Operator, Subgraph
from tflparse.options import OPTIONS_UNIONS, default_options, options_of, options_type


@pytest.mark.parametrize("format", MODEL_FORMATS)
def test_every_options_table_belongs_to_an_operator(format):
    schema = load_schema(format)
    taken = {options_type(name) for name in schema.numbers("BuiltinOperator")}
    assert taken - {""} == {
        table for union in OPTIONS_UNIONS.values() for table in schema.unions[union].values()
    }


def test_tables_and_defaults():
    names = ["MAX_POOL_2D", "ROPE", "RELU", "UNKNOWN_999"]
    assert [options_type(name) for name in names] == ["Pool2DOptions", "RoPEOptions", "", ""]
    assert default_options("ResizeBilinearOptions") == {"align_corners": False, "half_pixel_centers": False}
    assert options_of(Operator("RESHAPE")) == {"new_shape": None}
    wrong_kind = Operator("ADD", options_type="MulOptions", options={"fused_activation_function": "RELU"})
    assert options_of(wrong_kind) == {"fused_activation_function": "NONE", "pot_scale_int16": True}
    partial = Operator("GATHER", options_type="GatherOptions", options={"axis": 2})
    assert options_of(partial) == {"axis": 2, "batch_dims": 0}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": 7}, "padding is 7"),
        ({"padding": "same"}, "did you mean 'SAME'"),
    ],
)
def test_a_value_outside_its_enum_is_named(options, message):
    with pytest.raises(ValidationError, match=message):
        options_of(Operator("CONV_2D", options_type="Conv2DOptions", options=options))


def test_options_given_in_python_need_not_name_their_table():
    made = Operator("GATHER", options={"axis": 2})
    saved = parse(serialize(Model(subgraphs=[Subgraph(operators=[made])]))).subgraphs[0].operators[0]
    assert options_of(made) == saved.options == {"axis": 2, "batch_dims": 0}


def test_an_operator_of_a_new_kind_ignores_the_options_of_its_former_one():
    former = {"fused_activation_function": "RELU", "pot_scale_int16": True}
    named, unnamed = (Operator("MUL", options_type=table, options=former) for table in ("MulOptions", ""))
    with pytest.warns(UserWarning, match="no option 'pot_scale_int16', so it is ignored"):
        assert options_of(named) == {"fused_activation_function": "RELU"}
    with pytest.warns(UserWarning, match="so its options are ignored"):
        saved = parse(serialize(Model(subgraphs=[Subgraph(operators=[unnamed])]))).subgraphs[0].operators[0]
        assert options_of(unnamed) == options_of(saved) == {"fused_activation_function": "NONE"}


def test_a_misspelt_option_is_pointed_out():
    with pytest.warns(UserWarning, match="did you mean 'stride_w'"):
        options_of(Operator("CONV_2D", options_type="Conv2DOptions", options={"stride_width": 2}))


VALUE = {"n": None, "b": True, "i": -(1 << 40), "f": 0.5, "s": "é", "blob": b"\0", "deep": [{"k": [1, 2.5]}]}


def test_flexbuffers_decode_as_their_library_wrote_them():
    assert decode_flexbuffer(flexbuffers.Dumps(VALUE)) == VALUE
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.IndirectFloat(1.5)
        builder.IndirectInt(-300)
        builder.UInt(200)
        builder.TypedVectorFromElements([True, False])
        builder.TypedVectorFromElements([1, -70000])
        builder.FixedTypedVectorFromElements([0.25, 0.5, 1.0])
    assert decode_flexbuffer(builder.Finish()) == [
        1.5,
        -300,
        200,
        [True, False],
        [1, -70000],
        [0.25, 0.5, 1.0],
    ]


def doubling_flexbuffer(levels):
    """Each level is a vector that holds the level before it twice."""
    return bytes([2, 0, 0, 4, 4] + [2, 5, 6, 40, 40] * levels + [4, 40, 1])


@pytest.mark.parametrize(
    ("data", "reason"),
    [(b"", "outside"), (bytes([1, 0, 40, 2, 40, 1]), "nested"), (doubling_flexbuffer(60), "repeats")],
)
def test_hostile_flexbuffers_are_refused(data, reason):
    with pytest.raises(ParseError, match=reason):
        decode_flexbuffer(data)


def test_damaged_flexbuffers_give_a_value_or_an_error():
    rng, refused = random.Random(0), 0
    for _ in range(2000):
        data = bytearray(flexbuffers.Dumps(VALUE))
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            decode_flexbuffer(data)
        except ParseError:
            refused += 1
    assert 100 < refused < 1900
