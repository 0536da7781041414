import io
import json
import struct
import zipfile

import numpy as np
import pytest

import tflparse
from tests.support.documents import binary, dense_model, one_operator, only_operator, only_tensor, through
from tests.support.oracle import run_litert
from tflparse import UnsupportedError, ir, parse, save, serialize
from tflparse.formats.attachments import find_archive, placed_at
from tflparse.formats.binary import writer

EVERY_FORM = ("a.json", "b.circle", "c.json", "d.tflite")


def test_a_model_survives_every_form(tmp_path):
    assert through(dense_model(), tmp_path, *EVERY_FORM) == dense_model()
    assert run_litert(tmp_path / "d.tflite", np.float32([[3, 4]]))[0] == 11.5
    assert (tmp_path / "b.circle").read_bytes()[4:8] == b"CIR0"
    assert [json.loads((tmp_path / name).read_text())["version"] for name in ("a.json", "c.json")] == [3, 0]


def test_floats_keep_their_bits_in_strict_json(tmp_path):
    special = [
        0x80000000,
        1,
        0x7F7FFFFF,
        0x7F800000,
        0xFF800000,
        0x7FC00000,
        0xFFC00000,
        0x7FC00123,
        0x15AE43FD,
    ]
    random = np.random.default_rng(0).integers(0, 0x7F800000, 5000)
    floats = np.uint32([*special, *random]).view(np.float32)
    scale = (2.635963198827085e-7, 1 / 256, *floats.tolist())
    operator = {"builtin_options_type": "SoftmaxOptions", "builtin_options": {"beta": -0.0}}
    model = parse(binary(one_operator(operator=operator, tensor={"quantization": {"scale": scale}})))
    result = through(model, tmp_path, *EVERY_FORM)
    assert result == model
    assert np.float32(only_tensor(result).quantization.scale).tobytes() == np.float32(scale).tobytes()
    assert np.signbit(only_operator(result).options["beta"])
    json.loads((tmp_path / "a.json").read_bytes(), parse_constant=pytest.fail)


@pytest.mark.parametrize("name", [b"\xff\xfe", b'"\\\0\n\x1b', "é😀\U0010ff80".encode(), b"\xed\xa0\x80\xc3"])
def test_any_bytes_are_a_name(tmp_path, name):
    model = parse(binary(one_operator(tensor={"name": name.decode(errors="surrogateescape")})))
    assert name in serialize(through(model, tmp_path, *EVERY_FORM))
    json.loads((tmp_path / "a.json").read_text("utf-8"))["subgraphs"][0]["tensors"][0]["name"].encode()


@pytest.mark.parametrize("size", [1, 32, 33, 64, 131072, 131073])
def test_buffers_of_any_length_are_kept_and_aligned(tmp_path, size):
    model = dense_model()
    model.buffers += [b"odd", np.random.default_rng(size).bytes(size + 8)[:size]]
    assert through(model, tmp_path, "a.json") == model
    assert json.loads((tmp_path / "a.json").read_text())["buffers"][-1]["data"] == list(model.buffers[-1])
    data = serialize(model)
    addresses = [np.frombuffer(view, np.uint8).ctypes.data for view in (data, *parse(data).buffers[1:])]
    assert all((address - addresses[0]) % 16 == 0 for address in addresses)


def test_rare_fields_are_kept(tmp_path):
    dimensions = [
        {"format": "DENSE", "dense_size": 2},
        {
            "format": "SPARSE_CSR",
            "array_segments_type": "Uint16Vector",
            "array_segments": {"values": [0, 300]},
            "array_indices_type": "Int32Vector",
            "array_indices": {"values": [70000]},
        },
    ]
    tensor = {
        "sparsity": {"traversal_order": [0, 1], "dim_metadata": dimensions},
        "shape_signature": [],
        "variant_tensors": [{"shape": [2], "type": "INT8"}],
        "quantization": {"details_type": "CustomQuantization", "details": {"custom": b"q"}},
    }
    operator = {
        "mutating_variable_inputs": [True],
        "debug_metadata_index": 4,
        "builtin_options_type": "BatchMatMulOptions",
        "builtin_options": {"adj_y": True},
        "builtin_options_2_type": "StablehloDotGeneralOptions",
        "builtin_options_2": {"precision_config": ["HIGH"], "lhs_batching_dimensions": [1 << 40]},
    }
    signature = {"signature_key": "k", "deprecated_tag": "serve"}
    model = parse(
        binary(one_operator(None, operator, tensor, metadata_buffer=[1], signature_defs=[signature]))
    )
    assert only_tensor(model).sparsity.dimensions[1] == ir.SparseDimension(
        "SPARSE_CSR", 0, (0, 300), (70000,)
    )
    assert through(model, tmp_path, *EVERY_FORM) == model
    assert '"adjoint_rhs": true' in (tmp_path / "c.json").read_text()


def test_unknown_numbers_are_kept_but_stay_in_their_format(tmp_path):
    options = {"builtin_options_type": "Conv2DOptions", "builtin_options": {"padding": 99}}
    for document, name in [
        (one_operator({"builtin_code": 4000}), "operator UNKNOWN_4000"),
        (one_operator(tensor={"type": 77}), "type UNKNOWN_77"),
        (one_operator({"builtin_code": "CONV_2D"}, options), "padding is 99"),
    ]:
        model = parse(binary(document))
        assert through(model, tmp_path, "a.json", "b.tflite") == model
        with pytest.raises(UnsupportedError, match=name):
            serialize(model, format="circle")


def newer_options(**fields):
    operator = {"builtin_options_type": "Newer", "builtin_options": fields}
    schema = {"tables": {"Newer": (("size", "i", 0),)}, "unions": {"BuiltinOptions": {200: "Newer"}}}
    return parse(binary(one_operator(operator=operator), **schema))


@pytest.mark.parametrize("name", ["m.tflite", "m.circle", "m.json"])
def test_what_is_newer_than_our_tables_parses_but_is_never_dropped(tmp_path, name):
    field = parse(binary(one_operator(tensor={"newer": 1}), tables={"Tensor": (("newer", "i", 0),)}))
    for model, named in [
        (field, "field 11 of Tensor"),
        (newer_options(size=1), "member 200 of BuiltinOptions"),
    ]:
        with pytest.raises(UnsupportedError, match=named):
            save(model, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_an_empty_unknown_union_member_fits_only_its_own_binary_format(tmp_path):
    assert through(newer_options(), tmp_path, "m.tflite") == newer_options()
    for name in ("m.circle", "m.json"):
        with pytest.raises(UnsupportedError, match="member 200 of BuiltinOptions"):
            save(newer_options(), tmp_path / name)


def weighted(format, activations, weights, scale=0.5, **options):
    builder = tflparse.Builder(format)
    x = builder.input([1, 2], activations)
    builder.add("FULLY_CONNECTED", x, builder.tensor([2, 2], weights, scale=scale, data=bytes(8)), **options)
    return builder.build()


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (lambda: weighted("circle", "UINT8", "UINT8", [1, 2]), r"per-channel UINT8 weights \(operator 0"),
        (lambda: weighted("circle", "INT16", "INT16"), "INT16 weights"),
        (lambda: weighted("circle", "INT16", "UINT8"), "UINT8 weights on INT16"),
        (lambda: weighted("circle", "FLOAT32", "UINT4"), "UINT4 weights"),
        (lambda: weighted("circle", "MXFP4", "GGML_Q4_0"), r"MXFP4 \(tensor 0.*GGML_Q4_0"),
        (
            lambda: weighted("circle", "FLOAT32", "FLOAT32", weights_format="SHUFFLED16x1FLOAT32"),
            "SHUFFLED16x1",
        ),
        (lambda: parse(binary(one_operator({"deprecated_builtin_code": -6}), "circle")), "operator RMS_NORM"),
        (lambda: parse(binary(one_operator(tensor={"compression_type": 1}), "circle")), "compression_type"),
        (lambda: weighted("tflite", "INT8", "INT2"), "type INT2"),
        (lambda: parse(binary(one_operator(tensor={"external_buffer": 1}))), "external_buffer"),
    ],
)
def test_a_conversion_that_changes_the_meaning_is_refused(tmp_path, model, named):
    model = model()
    other = "tflite" if model.format == "circle" else "circle"
    for name in (f"m.{other}", "m.json"):
        with pytest.raises(UnsupportedError, match=named):
            save(model, tmp_path / name, format=other)
    assert through(model, tmp_path, "m.json").subgraphs == model.subgraphs


@pytest.mark.parametrize("types", [("FLOAT32", "INT8"), ("INT16", "INT8"), ("UINT8", "UINT8")])
def test_shared_quantisation_converts(tmp_path, types):
    model = weighted("tflite", *types)
    assert through(model, tmp_path, *EVERY_FORM) == model


@pytest.mark.parametrize("name", ["m.tflite", "m.json"])
def test_a_value_that_does_not_fit_its_field_is_named(tmp_path, name):
    model = dense_model()
    model.subgraphs[0].tensors[0].shape = (1 << 31,)
    with pytest.raises(tflparse.ValidationError, match="shape"):
        save(model, tmp_path / name)


def test_beyond_a_flatbuffers_size_data_goes_by_offset(monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_FLATBUFFER", 5000)
    model = dense_model()
    model.buffers.append(b"w" * 5001)
    assert run_litert(serialize(model), np.float32([[3, 4]]))[0] == 11.5
    only_operator(model).custom_options = b"o" * 70_000
    data = serialize(model)
    assert parse(data) == model
    assert data.index(b"w" * 5001) % 16 == data.index(b"o" * 70_000) % 16 == 0
    model.description = "d" * 5000
    with pytest.raises(UnsupportedError, match="2 GB"):
        serialize(model)


def with_labels(data):
    file = io.BytesIO(data)
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
        archive.writestr("vocabulary.txt", "a\nb\n")
        archive.comment = b"comment"
    return file.getvalue()


@pytest.mark.parametrize("zip64_from", [zipfile.ZIP64_LIMIT, 4])
def test_packed_files_follow_the_model(tmp_path, monkeypatch, zip64_from):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_from)
    model = parse(with_labels(serialize(dense_model())))
    assert zipfile.ZipFile(io.BytesIO(model.packed_files)).infolist()[0].header_offset == 0
    model.description = "moves the archive" * 10
    assert through(model, tmp_path, *EVERY_FORM) == model
    with zipfile.ZipFile(tmp_path / "d.tflite") as archive:
        assert archive.read("labels.txt") == b"cat\ndog\n"
        assert struct.pack("<I", archive.start_dir) in (tmp_path / "d.tflite").read_bytes()[-60:]


def test_an_archive_beyond_4_gb_keeps_its_own_offsets():
    archive = with_labels(b"")
    assert placed_at(archive, 5 << 30) == archive == find_archive(memoryview(b"weights" + archive))


def test_a_damaged_archive_is_kept_and_a_weight_is_not_taken_for_one(tmp_path):
    model = parse(with_labels(serialize(dense_model()))[:-40])
    assert model.packed_files.startswith(b"PK") and through(model, tmp_path, *EVERY_FORM) == model
    model = dense_model()
    model.buffers.append(with_labels(b""))
    assert parse(serialize(model)).packed_files == b""


def test_npu_bytecode_keeps_its_offset(tmp_path):
    data = binary(one_operator({"builtin_code": "CUSTOM", "custom_code": "DISPATCH_OP"})).ljust(400) + b"code"
    model = parse(with_labels(data))
    model.description = "pushes the tables past the bytecode" * 20
    assert through(model, tmp_path, *EVERY_FORM) == model
    assert (tmp_path / "d.tflite").read_bytes()[400:404] == b"code"
    text = (tmp_path / "a.json").read_bytes()
    with pytest.raises(tflparse.LimitError):
        parse(text.replace(b"BYTECODE_AT_", b"BYTECODE_AT_999999999"))


def test_what_is_no_ir_or_no_path_is_refused(tmp_path):
    builder, path = tflparse.Builder(), tmp_path / "m.tflite"
    with pytest.raises(tflparse.InputError, match=r"model must be the IR .*, not a Builder"):
        tflparse.save(builder, path)
    with pytest.raises(tflparse.InputError, match="model must be the IR"):
        tflparse.save(path, builder.build())
