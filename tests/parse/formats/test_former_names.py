"""JSON that was written under an older schema."""

import json
import re
import sys

import pytest

import tflparse
from schema import derive_tables
from tests.parse.formats.flatc import flatc, schema_text
from tests.support.documents import one_operator, only_operator
from tflparse.formats.json.former_names import FORMER_NAMES
from tflparse.formats.schema import load_schema, load_tables


def with_options(table, format="tflite", **options):
    operator = {"builtin_options_type": table, "builtin_options": options}
    return one_operator(operator=operator, version=3 if format == "tflite" else 0)


def parse(document, **arguments):
    return tflparse.parse(json.dumps(document).encode(), **arguments)


def renamed(today, former):
    return rf"\b{today}\b", former


def declared(table, fields):
    return rf"table {table} {{.*}}", f"table {table} {{ {fields} }}"


def vectors(table, *names):
    edit = declared(table, " ".join(f"{name}: [int];" for name in names))
    return "tflite", [edit], with_options(table, **{name: [1, 2] for name in names})


# The format, the edits that give its schema an earlier state, and a model that uses what differs.
HISTORY = {
    "signature": (
        "tflite",
        [renamed("signature_key", "method_name"), (r"deprecated_tag: string \(deprecated\)", "key: string")],
        one_operator(signature_defs=[{"method_name": "main", "key": "serve"}]),
    ),
    "one-byte opcode": (
        "tflite",
        [declared("OperatorCode", "builtin_code: BuiltinOperator;"), renamed("RELU_N1_TO_1", "RELU1")],
        one_operator({"builtin_code": "RELU1"}),
    ),
    "activation": (
        "tflite",
        [renamed("RELU_N1_TO_1", "RELU1")],
        with_options("AddOptions", fused_activation_function="RELU1"),
    ),
    "mean": (
        "tflite",
        [renamed("ReducerOptions", "MeanOptions")],
        with_options("MeanOptions", keep_dims=True),
    ),
    "maximum": (
        "tflite",
        [renamed("MaximumMinimumOptions", "MaximumOptions")],
        with_options("MaximumOptions"),
    ),
    "large options": ("tflite", [("large_custom_options", "custom_options")], one_operator()),
    "resize": (
        "tflite",
        [declared("ResizeBilinearOptions", "new_height: int; new_width: int;")],
        with_options("ResizeBilinearOptions", new_height=4),
    ),
    "pad": vectors("PadOptions", "before_padding", "after_padding"),
    "transpose": vectors("TransposeOptions", "perm"),
    "batch to space": vectors("BatchToSpaceNDOptions", "block_shape", "before_crops", "after_crops"),
    "space to batch": vectors("SpaceToBatchNDOptions", "block_shape", "before_paddings", "after_paddings"),
    **{
        f"{count} segments": (
            "tflite",
            [declared("UnsortedSegmentProdOptions", "num_segments: int;")],
            with_options("UnsortedSegmentProdOptions", num_segments=count),
        )
        for count in (0, 3)
    },
    **{
        layout: (
            "circle",
            [(r"deprecated_(data_format.*?) \(deprecated\)", r"\1")],
            {"subgraphs": [{"data_format": layout}]},
        )
        for layout in ("CHANNELS_LAST", "CHANNELS_FIRST")
    },
    **{
        f"norm with {activation}": (
            "circle",
            [
                declared(
                    "RmsNormOptions", "epsilon: float; fused_activation_function: ActivationFunctionType;"
                )
            ],
            with_options("RmsNormOptions", "circle", epsilon=0.5, fused_activation_function=activation),
        )
        for activation in ("NONE", "RELU")
    },
    "bcq": (
        "circle",
        [renamed("BCQ_GATHER", "BCQGatherOptions")],
        one_operator({"builtin_code": "BCQGatherOptions"}, version=0),
    ),
}


@pytest.mark.parametrize("state", HISTORY)
def test_old_json_reads_as_the_binary_that_flatc_makes_of_it(tmp_path, state):
    format, edits, document = HISTORY[state]
    schema = schema_text(load_tables(format))
    for pattern, replacement in edits:
        schema, count = re.subn(pattern, replacement, schema)
        assert count
    (tmp_path / "m.json").write_text(json.dumps(document))
    (tmp_path / "m.bin").write_bytes(flatc(schema, tmp_path / "m.json"))
    binary = tflparse.parse(tmp_path / "m.bin")
    assert parse(document) == binary
    for flags in ([], ["--strict-json"], ["--defaults-json"], ["--strict-json", "--defaults-json"]):
        assert tflparse.parse(flatc(schema, tmp_path / "m.bin", *flags)) == binary


def test_a_former_name_gives_todays():
    assert parse(HISTORY["signature"][2]).signatures[0].key == "main"
    assert (
        only_operator(parse(one_operator({"builtin_code": "BuiltinOperator.RELU1"}))).name == "RELU_N1_TO_1"
    )
    mean = only_operator(parse(HISTORY["mean"][2]))
    assert (mean.options_type, mean.options) == ("ReducerOptions", {"keep_dims": True})


def test_a_layout_is_kept_and_tells_the_format():
    model = parse({"version": 3, "subgraphs": [{"data_format": "CHANNELS_FIRST"}]})
    assert (model.format, model.subgraphs[0].extra) == (
        "circle",
        {"deprecated_data_format": "CHANNELS_FIRST"},
    )
    with pytest.raises(tflparse.UnsupportedError, match="data_format"):
        tflparse.serialize(model, format="tflite")


def test_a_dropped_field_is_not_lost_in_silence():
    model = parse(with_options("MeanOptions", axis=[1], keep_dims=True))
    assert only_operator(model).options == {"keep_dims": True}
    with pytest.raises(tflparse.UnsupportedError, match="field 0 of ReducerOptions"):
        tflparse.serialize(model)


@pytest.mark.parametrize(
    ("document", "format", "message"),
    [
        ({"signature_defs": [{"method_nam": "a"}]}, None, "SignatureDef has no field 'method_nam'"),
        ({"signature_defs": [{"method_name": "a", "signature_key": "b"}]}, "tflite", "given twice"),
        ({"subgraphs": [{"method_name": "a"}]}, None, "SubGraph has no field 'method_name'"),
        ({"subgraphs": [{"data_format": "CHANNELS_LAST"}]}, "tflite", "no field 'data_format'"),
        ({"subgraphs": [{"data_format": "NCHW"}]}, "circle", "'NCHW' is not a value"),
        (one_operator(tensor={"type": "RELU1"}), None, "'RELU1' is not a value of type"),
        (with_options("TransposeOptions", perm=1), "tflite", "expected an array for perm"),
    ],
)
def test_a_mistake_is_still_an_error(document, format, message):
    with pytest.raises(tflparse.ParseError, match=message):
        parse(document, format=format)


@pytest.mark.parametrize("format", FORMER_NAMES)
def test_former_names_are_gone_and_lead_to_present_ones(format):
    present = derive_tables.names(load_tables(format))
    for owner, entries in FORMER_NAMES[format].items():
        for name, today in entries.items():
            assert name not in present[owner]
            assert today in present[owner] or (
                isinstance(today, tuple) and owner in load_schema(format).tables
            )


def test_an_update_stops_at_a_name_that_it_would_lose(tmp_path, monkeypatch):
    schema = schema_text(load_tables("tflite"))
    for name in ("keep_num_dims", "GELU", "GeluOptions"):
        schema = re.sub(*renamed(name, f"{name}_2"), schema)
    (tmp_path / "newer.fbs").write_text(schema)
    monkeypatch.setattr(sys, "argv", ["derive_tables.py", "tflite", str(tmp_path / "newer.fbs")])
    updated = []
    monkeypatch.setattr(derive_tables, "update", lambda format, tables: updated.append(format))
    lost = (
        "keep_num_dims in FullyConnectedOptions; GELU in BuiltinOperator; GeluOptions in BuiltinOptions.tag"
    )
    with pytest.raises(SystemExit, match=f": {lost}$"):
        derive_tables.main()
    listed = {
        "FullyConnectedOptions": {"keep_num_dims": "keep_num_dims_2"},
        "BuiltinOperator": {"GELU": "GELU_2"},
        "BuiltinOptions.tag": {"GeluOptions": "GeluOptions_2"},
    }
    monkeypatch.setitem(FORMER_NAMES, "tflite", listed)
    derive_tables.main()
    assert updated == ["tflite"]
