"""Inputs from .npy, .npz, raw and CSV files, and random ones."""

import contextlib
import io
import os
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest

import tflparse
from tests.support.feeding import (
    FLOAT_DIGITS,
    HTML_PAGE,
    LFS_POINTER,
    identity,
    npy,
    npy_header,
    picture,
    read,
    wav,
)
from tflparse import InputError, LimitError, TflError
from tflrun import load_model, random_inputs

X = np.array([[[0.5, -1.25, 3], [4, 5e-3, 600]]], np.float32)
MODEL = identity(X.shape)
QUANTIZED = identity([1, 3], "INT8", scale=0.5, zero_point=1)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def in_version(version):
    file = io.BytesIO()
    np.lib.format.write_array(file, X, version)
    return file.getvalue()


CSV = "0.5,-1.25,3\n4,0.005,600\n"
SAME = {
    "plain.npy": npy(X),
    "fortran.npy": npy(np.asfortranarray(X)),
    "big-endian.npy": npy(X.astype(">f4")),
    "both-and-double.npy": npy(np.asfortranarray(X.astype(">f8"))),
    "no-batch.npy": npy(X[0]),
    "version-2.npy": in_version((2, 0)),
    "version-3.npy": in_version((3, 0)),
    "misnamed.bin": npy(X),
    "lone.npz": zipped({"anything.npy": npy(X)}),
    "named.npz": zipped({"y.npy": npy(-X), "x.npy": npy(X)}),
    "macos.npz": zipped({"a.npy": npy(X), "__MACOSX/._a.npy": b"\0\5"}),
    "raw.bin": X.tobytes(),
    "plain.csv": CSV.encode(),
    "UPPER.CSV": CSV.encode(),
    "windows.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac.csv": CSV.replace("\n", "\r").encode(),
    "utf-16.txt": CSV.replace(",", "\t").encode("utf-16"),
    "german.csv": CSV.replace(",", ";").replace(".", ",").encode(),
    "spaces.txt": b"# from savetxt\n 5.0e-01  -1.25   3\n4 .005 +6E2",
    "titled.csv": ("Run of Monday\n\na,b,c\n" + CSV + ",,\n\n").encode(),
    "commented.csv": ("# layer 2, 3\n" + CSV + "# 6 values\n").encode(),
    "hinted.csv": ("sep=;\n" + CSV.replace(",", ";")).encode(),
    "quoted.csv": b'"0.5", "-1.25", "3",\n"4", "0.005", "600",\n',
    "pandas.csv": b",0,1,2\n0,0.5,-1.25,3\n1,4,0.005,600\n",
    "one-row.csv": CSV.replace("\n", ",", 1).encode(),
    "one-column.csv": CSV.replace(",", "\n").encode(),
    "minus-sign.csv": CSV.replace("-", "\u2212").encode(),
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_gives_the_same_array(tmp_path, name):
    array = read(tmp_path, name, SAME[name], MODEL)
    np.testing.assert_array_equal(array, X, strict=True)
    assert array.flags.c_contiguous and array.flags.writeable


REFUSED = {
    "empty.npy": (b"", "the file is empty"),
    "cut.npy": (npy(X)[:-5], "truncated: float32 .1, 2, 3. needs 24 bytes, and it has 19"),
    "cut-header.npy": (npy(X)[:40], "header is truncated"),
    "huge.npy": (npy_header((1 << 30, 1 << 20)), "truncated"),
    "overflowing.npy": (npy_header((0, 1 << 62, 1 << 62)), "impossible shape"),
    "negative.npy": (npy_header((-1, 3)), "impossible shape"),
    "record.npy": (npy(np.zeros(2, "f4,i4")), "no tensor holds"),
    "text.npy": (npy(np.array(["a"])), "does not convert"),
    "pointer.npy": (LFS_POINTER, "Git LFS pointer.*git lfs pull"),
    "pointer.csv": (LFS_POINTER, "Git LFS pointer"),
    "pointer.bin": (LFS_POINTER, "Git LFS pointer"),
    "page.npy": (HTML_PAGE, "an HTML page"),
    "page.csv": (HTML_PAGE, "an HTML page"),
    "page.jpg": (HTML_PAGE, "an HTML page"),
    "pickle.npy": (b"\x80\x04\x95\0\0", "a Python pickle"),
    "model.npy": (FLOAT_DIGITS.read_bytes(), "this is a model"),
    "cut.npz": (SAME["named.npz"][:-30], "not a readable zip"),
    "other.npz": (zipped({"a.npy": npy(X), "b.npy": npy(X)}), "no array 'x'"),
    "sheet.xlsx": (zipped({"xl/workbook.xml": b""}), "holds no .npy arrays"),
    "bzip.npz": (zipped({"x.npy": npy(X)}, zipfile.ZIP_BZIP2), "stored or deflated"),
    "short.bin": (X.tobytes()[:-1], "has 23 bytes, and input #0 'x' .* takes 24"),
    "word.csv": (b"1,2,3\n4,n/a,6\n", "line 2, column 2: 'n/a' is not a number"),
    "excel.csv": (b"#N/A,2,3\n4,5,6\n7,8,9\n", "line 1, column 1: '#N/A'"),
    "blank.csv": (b"a,b,c,d\n,1,2,3\n,4,5,6\n", "line 2, column 1"),
    "footer.csv": (b"1,2,3\n4,5,6\nthe end", "line 3, column 1: 'the end'"),
    "gap.csv": (b"1,,3\n4,5,6\n", "line 1, column 2"),
    "ragged.csv": (b"1,2,3\n4,5\n", "line 2 has 2 values, and line 1 has 3"),
    "few.csv": (b"1,2\n4,5\n", "has 4 values, and input #0 'x' .* takes 6"),
    "transposed.csv": (b"1,2\n3,4\n5,6\n", "transposed"),
    "thousands.csv": (b"1,234;2;3\n4;5;6\n", "line 1: the comma in '1,234' may mark decimals or thousands"),
    "latin.csv": ("a\nb\xe9\n1\n".encode("cp1252"), "line 2 is not UTF-8"),
    "only-names.csv": (b"a,b\n", "no row of numbers"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name):
    data, cause = REFUSED[name]
    with pytest.raises(TflError, match=cause) as caught:
        read(tmp_path, name, data, MODEL)
    assert name in str(caught.value)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("wrap", [bytes, lambda data: zipped({"x.npy": data})])
def test_nothing_is_unpickled(tmp_path, wrap):
    data = npy(np.array([Trap(tmp_path / "sprung")]), allow_pickle=True)
    with pytest.raises(InputError, match="pickled Python objects"):
        read(tmp_path, "x", wrap(data), MODEL)
    assert not (tmp_path / "sprung").exists()


def test_a_zip_bomb_is_refused_before_it_is_unpacked(tmp_path):
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("x.npy", "w") as member,
    ):
        member.write(npy_header((75 << 20,)))
        for _ in range(300):
            member.write(bytes(1 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="expanded_bytes"):
            read(tmp_path, "bomb.npz", file.getvalue(), MODEL)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


GREY = np.arange(6, dtype=np.uint8).reshape(2, 3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "data"),
    [(name, SAME[name]) for name in ("plain.npy", "named.npz", "titled.csv")]
    + [
        (f"x.{format}", picture(GREY, format))
        for format in ("png", "jpeg", "bmp", "gif", "tiff", "webp", "ppm")
    ]
    + [("x.wav", wav(bytes(12)))],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_gives_an_array_or_a_deliberate_error(tmp_path, name, data):
    generator = np.random.default_rng(0)
    model = identity([1, 6]) if name == "x.wav" else MODEL
    for _ in range(int(os.environ.get("TFLRUN_MUTATIONS", 60))):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[generator.integers(len(data), size=2)] = generator.integers(256, size=2)
        with contextlib.suppress(TflError):
            assert read(tmp_path, name, damaged.tobytes(), model).dtype == np.float32


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("x.npy", npy(np.array([[1, -0.25, 500.0]]))),
        ("x.csv", b"1,-0.25,500"),
        ("x.bin", np.float32([1, -0.25, 500]).tobytes()),
    ],
)
def test_floats_are_quantised_only_on_request(tmp_path, name, data):
    with pytest.raises(InputError, match="add --quantize"):
        read(tmp_path, name, data, QUANTIZED)
    np.testing.assert_array_equal(
        read(tmp_path, name, data, QUANTIZED, quantize=True), np.int8([[3, 0, 127]]), strict=True
    )


@pytest.mark.parametrize(
    ("name", "data", "model", "expected"),
    [
        ("x.csv", b"1.0e+00,-2,3", QUANTIZED, np.int8([[1, -2, 3]])),
        ("x.csv", b"1,2,3\n4,5,6", QUANTIZED, np.int8([[1, 2, 3], [4, 5, 6]])),
        ("x.csv", b"9007199254740993", identity([1], "INT64"), np.int64([2**53 + 1])),
        ("x.csv", b"TRUE,0", identity([2], "BOOL"), np.array([True, False])),
        ("x.csv", b"1,2\n3,4\n5,6", identity([1, -1, 2]), np.float32([[[1, 2], [3, 4], [5, 6]]])),
        ("x.csv", b"1,2,3\n4,5,6", identity([-1, -1]), np.float32([[1, 2, 3], [4, 5, 6]])),
        (
            "x.txt",
            "a, b\r\n\xe9\r\n".encode(),
            identity([-1], "STRING"),
            np.array([b"a, b", b"\xc3\xa9"], object),
        ),
        ("x.bin", b"\x89PNG", identity([-1, 2], "UINT8"), np.uint8([[0x89, 80], [78, 71]])),
        (
            "x.npy",
            npy(np.array([1.5], ml_dtypes.bfloat16)),
            identity([1], "BFLOAT16"),
            np.array([1.5], ml_dtypes.bfloat16),
        ),
        ("x.npy", npy(np.float32(2)), identity([]), np.array(2, np.float32)),
        ("x.npy", npy(np.zeros((0, 2))), identity([-1, 2]), np.zeros((0, 2), np.float32)),
    ],
)
def test_the_input_decides_type_and_shape(tmp_path, name, data, model, expected):
    np.testing.assert_array_equal(read(tmp_path, name, data, model), expected, strict=True)


def test_random_inputs_are_seeded_and_suit_each_type():
    builder = tflparse.Builder()
    types = ["FLOAT32", "INT8", "INT32", "BOOL", "STRING", "FLOAT16"]
    builder.output(*(builder.input([-1, 2000], type) for type in types))
    model = load_model(builder.build(), backend="numpy")
    first, again, other = (random_inputs(model, seed) for seed in (1, 1, 2))
    for info, output in zip(model.inputs, model.invoke(first), strict=True):
        assert (output.shape, first[info.index].dtype) == ((1, 2000), info.dtype)
        assert (output == again[info.index]).all() and (output != other[info.index]).any()
    assert [(round(float(first[i].min())), round(float(first[i].max()))) for i in range(3)] == [
        (-1, 1),
        (-128, 127),
        (0, 1),
    ]


def test_a_huge_random_input_is_refused():
    with pytest.raises(LimitError, match="tensor_bytes"):
        random_inputs(load_model(identity([1 << 15, 1 << 15])))
