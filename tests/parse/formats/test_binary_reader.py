import copy
import gc
import mmap
import pickle
import struct
import tracemalloc
import weakref
import zipfile

import flatbuffers
import pytest

import tflparse
from tests.support.documents import binary, dense_model, one_operator, only_operator, only_tensor, zipped
from tflparse import Limits, parse, serialize


@pytest.mark.parametrize(
    ("format", "short", "full", "name"),
    [
        ("tflite", 3, 0, "CONV_2D"),
        ("tflite", 0, 3, "CONV_2D"),
        ("tflite", 127, 128, "CUMSUM"),
        ("tflite", 127, 4000, "UNKNOWN_4000"),
        ("circle", -2, 0, "INSTANCE_NORM"),
        ("circle", -6, -6, "RMS_NORM"),
        ("circle", 127, 128, "CUMSUM"),
        ("circle", 0, -7, "ROPE"),
        ("circle", -100, -100, "UNKNOWN_-100"),
    ],
)
def test_each_format_has_its_own_opcode_rule(format, short, full, name):
    model = parse(binary(one_operator({"deprecated_builtin_code": short, "builtin_code": full}), format))
    assert only_operator(model).name == name
    assert only_operator(parse(serialize(model))).name == name


def test_the_identifier_decides_what_a_number_means():
    tensor = {"quantization": {"details_type": "MXQuantization", "details": {"axis": 5}}, "type": -1}
    circle = binary(one_operator(tensor=tensor), "circle")
    assert only_tensor(parse(circle, format="tflite")).quantization.details == {"axis": 5}
    assert only_tensor(parse(circle)).type == "UINT4"
    relabelled = only_tensor(parse(circle.replace(b"CIR0", b"TFL3")))
    assert (relabelled.type, relabelled.quantization.details_type) == ("UNKNOWN_-1", "BlockwiseQuantization")


def test_odd_models_parse_as_they_are():
    model = parse(
        binary(one_operator(operator={"inputs": [0, -1]}, tensor={"buffer": 99, "quantization": {}}))
    )
    tensor = only_tensor(model)
    assert (tensor.shape, tensor.name, tensor.quantization, model.data(tensor)) == ((), "", None, b"")
    assert only_operator(model).inputs == (0, -1)


def test_an_opcode_index_out_of_range_is_named():
    with pytest.raises(tflparse.ParseError, match="operator 0 has opcode_index 1"):
        parse(binary(one_operator(operator={"opcode_index": 1})))


def test_every_truncation_is_refused_or_loses_only_padding():
    model = dense_model()
    data = serialize(model)
    whole = len(data.rstrip(b"\0"))
    for length in range(1, whole):
        with pytest.raises(tflparse.ParseError, match=r"truncated" if length > 1 else None):
            parse(data[:length])
    assert parse(data[:whole]) == model
    with pytest.raises(tflparse.ParseError, match=r"buffers\[3\]\.data does not lie within"):
        parse(data[: whole - 1])


def test_data_stored_by_offset():
    operator = {"large_custom_options_offset": 1003, "large_custom_options_size": 2}
    buffers = [{"offset": 1, "size": 1}, {"offset": 1000, "size": 3}]
    data = binary(one_operator(operator=operator, buffers=buffers)).ljust(1000) + b"abcde"
    model = parse(data)
    assert (model.buffers, only_operator(model).custom_options) == ([b"", b"abc"], b"de")
    with pytest.raises(tflparse.ParseError, match=r"truncated.*custom options of operator 0"):
        parse(data[:-1])


@pytest.fixture
def huge_file(tmp_path):
    path = tmp_path / "huge.tflite"
    with path.open("wb") as file:
        file.write(binary(one_operator(buffers=[{}, {"offset": 4096, "size": 3 << 30}])))
        file.truncate(4096 + (3 << 30))
    return path


def test_a_large_file_is_mapped_and_never_copied(huge_file):
    tracemalloc.start()
    model = copy.deepcopy(copy.copy(parse(huge_file)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 << 20
    assert isinstance(model.buffers[1].obj, mmap.mmap) and model.buffers[1].readonly
    assert (len(model.buffers[1]), model.path, model.source_bytes) == (
        3 << 30,
        str(huge_file),
        4096 + (3 << 30),
    )


def test_the_mapping_ends_with_the_model(huge_file):
    gc.disable()
    try:
        mapping = weakref.ref(parse(huge_file).buffers[1].obj)
        assert mapping() is None
    finally:
        gc.enable()


def test_overwriting_the_source_does_no_harm(tmp_path):
    path, data = tmp_path / "m.tflite", bytearray(serialize(dense_model()))
    path.write_bytes(data)
    models = [parse(path), parse(data), parse(memoryview(data)), parse(memoryview(bytes(data)).cast("I"))]
    path.write_bytes(b"")
    data[:] = bytes(len(data))
    assert models == [dense_model()] * 4


def test_the_ir_pickles_and_copies():
    model = parse(binary(one_operator(operator={"custom_options": b"xy"}, buffers=[{"data": b"abc"}])))
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin == model and twin.source_bytes == model.source_bytes
        twin.buffers.clear()
        only_tensor(twin).name = "changed"
        assert (model.buffers, only_tensor(model).name) == ([b"abc"], "")


def repeating_model(copies, name="", shape=()):
    """A small file in which `copies` subgraphs are one table, and so are `copies` tensors in each."""
    builder = flatbuffers.Builder()

    def table(**offsets):
        builder.StartObject(4)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(int(slot[-1]), offset, 0)
        return builder.EndObject()

    def vector(prepend, values):
        builder.StartVector(4, len(values), 4)
        for value in values:
            prepend(value)
        return builder.EndVector()

    tensor = table(slot0=vector(builder.PrependInt32, shape), slot3=builder.CreateString(name))
    subgraph = table(slot0=vector(builder.PrependUOffsetTRelative, [tensor] * copies))
    builder.Finish(table(slot2=vector(builder.PrependUOffsetTRelative, [subgraph] * copies)), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    "shared", [{"copies": 400}, {"copies": 150, "name": "n" * 2000}, {"copies": 30, "shape": [999] * 700}]
)
def test_repetition_through_shared_parts_is_bounded(shared):
    data = repeating_model(**shared)
    assert len(data) < 4096
    with pytest.raises(tflparse.LimitError, match="expanded_bytes"):
        parse(data)


def test_zipping_buys_no_more_repetition():
    def package(model):
        files = {"metadata/MANIFEST": '{"models": ["m"]}', "m": model}
        return zipped(files, zipfile.ZIP_DEFLATED)

    with pytest.raises(tflparse.LimitError):
        parse(package(repeating_model(500) + bytes(3 << 20)))
    with pytest.raises(tflparse.ParseError, match="not a binary"):
        parse(package(b"{buffers: [" + b"{}," * (1 << 20) + b"]}"))
    zeros = dense_model()
    zeros.buffers.append(bytes(3 << 20))
    assert parse(package(serialize(zeros))) == zeros


def test_moderate_sharing_is_fine_and_unshared_files_cost_nothing():
    assert len(parse(repeating_model(30, "name", [1, 2])).subgraphs[29].tensors) == 30
    assert parse(serialize(dense_model()), limits=Limits(expanded_bytes=0)) == dense_model()
    with pytest.raises(tflparse.LimitError):
        parse(repeating_model(30), limits=Limits(expanded_bytes=1000))


def test_a_vtable_before_the_start_is_refused():
    with pytest.raises(tflparse.ParseError, match="root table"):
        parse(struct.pack("<I4siHH", 8, b"TFL3", 12, 4, 4))
