import struct
import subprocess
import sys

import numpy as np
import pytest

from tests.support.oracle import assert_same, random_values, rounds, run_litert
from tflparse import Builder, InputError, LimitError, Limits, UnsupportedError, ValidationError, dtypes
from tflparse.ir import Model, SparseDimension, Sparsity, Tensor
from tflparse.values import check_constant, encode_constant, read_constant

TYPES = """FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL COMPLEX64 COMPLEX128
    STRING BFLOAT16 FLOAT8_E4M3FN FLOAT8_E5M2"""


def constant(data, type, shape, **fields):
    return Model(buffers=[data]), Tensor("w", type, tuple(shape), **fields)


def read(data, type, shape, **fields):
    return read_constant(*constant(data, type, shape, **fields))


def dense(size):
    return SparseDimension("DENSE", size)


def csr(segments, indices):
    return SparseDimension("SPARSE_CSR", 0, tuple(segments), tuple(indices))


@pytest.mark.parametrize("type", TYPES.split())
def test_a_dtype_names_its_type(type):
    assert dtypes.type_name(dtypes.numpy_dtype(type)) == type


def test_sizes_and_ranges():
    assert [dtypes.byte_size(type, (3, 3)) for type in ("INT2", "INT4", "INT16")] == [3, 5, 18]
    assert dtypes.byte_size("GGML_Q4_0", (2, 64)) == 72
    assert [dtypes.integer_range(type) for type in ("INT2", "INT4", "UINT4")] == [(-2, 1), (-8, 7), (0, 15)]
    for type in ("MXFP4", "UNKNOWN_99"):
        with pytest.raises(UnsupportedError, match=type):
            dtypes.numpy_dtype(type)


def test_sizes_need_no_optional_package():
    code = "import sys, tflparse.dtypes as d; print(d.byte_size('BFLOAT16', [3]), 'ml_dtypes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["6", "False"]


@pytest.mark.parametrize("type", [*TYPES.split(), "INT4", "UINT4", "INT2"])
@pytest.mark.parametrize("shape", [(), (3, 5), (2, 0)])
def test_encoding_is_undone(type, shape):
    for rng in rounds(type):
        values = random_values(rng, shape, type)
        got = read(encode_constant(values, type), type, shape)
        assert_same(got, values)
        assert not got.flags.writeable


def test_weights_are_views_unless_misaligned():
    storage = np.arange(17, dtype=np.uint8)
    assert np.shares_memory(read(storage.data[:16], "INT32", [4]), storage)
    shifted = read(storage.data[1:], "INT32", [4])
    assert shifted.flags.aligned
    assert shifted[0] == 0x04030201


@pytest.mark.parametrize(
    ("type", "data", "want"),
    [
        ("INT4", b"\x8f\x07", [-1, -8, 7]),
        ("UINT4", b"\x8f\x07", [15, 8, 7]),
        ("INT2", b"\xe4\x01", [0, 1, -2, -1, 1]),
        ("STRING", struct.pack("<4i", 2, 16, 16, 18) + b"a\0", [b"", b"a\0"]),
    ],
)
def test_stored_layouts(type, data, want):
    assert read(data, type, [len(want)]).tolist() == want
    assert encode_constant(want, type) == data


def test_any_nonzero_byte_is_true():
    assert read(b"\x00\x02\xff", "BOOL", [3]).view(np.uint8).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("type", "block", "want"),
    [
        ("GGML_Q4_0", struct.pack("<e", 0.5) + b"\xf0" * 16, [-4] * 16 + [3.5] * 16),
        ("GGML_Q4_1", struct.pack("<2e", 0.5, 1) + b"\xf0" * 16, [1] * 16 + [8.5] * 16),
        ("GGML_Q8_0", struct.pack("<e", 0.5) + b"\x80\x7f" * 16, [-64, 63.5] * 16),
        ("GGML_Q8_1", struct.pack("<2e", 0.5, -8) + b"\x80\x7f" * 16, [-64, 63.5] * 16),
    ],
)
def test_ggml_blocks(type, block, want):
    assert_same(read(block * 2, type, [2, 32]), np.float32([want, want]))


def test_a_longer_buffer_is_accepted():
    assert read(b"\x01\x02\x03", "INT8", [2]).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("data", "type", "shape", "cause"),
    [
        (bytes(7), "FLOAT32", [2], "has 7 bytes, and 8 are needed"),
        (bytes(4), "INT8", [2**31 - 1, 2**20], "has 4 bytes"),
        (bytes(4), "INT8", [-1, -4], "negative"),
        (bytes(4), "INT8", [0, *[2**31 - 1] * 3], "no array"),
        (bytes(18), "GGML_Q4_0", [2, 16], "blocks of 32"),
        (bytes(8), "STRING", [5], "too few"),
        (struct.pack("<3i", -1, 12, 12), "STRING", [1], "holds -1 strings"),
        (struct.pack("<3i", 1, 12, 99), "STRING", [1], "outside the buffer"),
        (struct.pack("<4i", 2, 17, 16, 17) + b"a", "STRING", [2], "out of order"),
    ],
)
@pytest.mark.parametrize("function", [check_constant, read_constant])
def test_bad_constants_are_named(function, data, type, shape, cause):
    with pytest.raises(ValidationError, match=f"'w'.*{cause}"):
        function(*constant(data, type, shape))


def test_compressed_weights_are_refused():
    with pytest.raises(UnsupportedError, match="HUFFMAN"):
        read(bytes(9), "INT8", [4], extra={"compression_type": "HUFFMAN"})


@pytest.mark.parametrize(
    ("values", "type"),
    [([8], "INT4"), ([-1], "UINT8"), ([0.5], "INT32"), ([np.nan], "INT8"), (["1"], "INT8"), ([1], "STRING")],
)
def test_values_that_do_not_fit_are_not_encoded(values, type):
    with pytest.raises(InputError, match=type):
        encode_constant(values, type)


def compress(tree, is_sparse):
    """The levels and values of an array whose axes are in traversal order, the slow and plain way."""
    nodes, levels = [tree], []
    for size, sparse in zip(tree.shape, is_sparse, strict=True):
        kept = [[i for i in range(size) if not sparse or node[i].any()] for node in nodes]
        bounds = np.cumsum([0, *map(len, kept)]).tolist()
        levels.append(csr(bounds, [i for indices in kept for i in indices]) if sparse else dense(size))
        nodes = [node[i] for node, indices in zip(nodes, kept, strict=True) for i in indices]
    return tuple(levels), np.array(nodes, tree.dtype).tobytes()


def test_sparse_tensors_in_any_order_with_blocks():
    for rng in rounds("sparse"):
        for _ in range(10):
            want = (rng.integers(1, 9, (4, 3, 6)) * (rng.random((4, 3, 6)) < 0.15)).astype(np.int16)
            blocked = want.reshape(2, 2, 3, 2, 3).transpose(0, 2, 3, 1, 4)
            order = tuple(rng.permutation(5).tolist())
            levels, data = compress(
                blocked.transpose(order), [axis < 3 and rng.random() < 0.6 for axis in order]
            )
            assert_same(read(data, "INT16", want.shape, sparsity=Sparsity(order, (0, 2), levels)), want)


def test_sparse_gaps_hold_zero_as_in_litert():
    b = Builder()
    sparsity = Sparsity((0, 1), (), (dense(2), csr([0, 1, 2], [2, 0])))
    weights = b.tensor([2, 3], "INT8", scale=1, zero_point=5, data=b"\x07\x09", sparsity=sparsity)
    b.output(b.add("DENSIFY", weights))
    model = b.build()
    got = read_constant(model, model.subgraphs[0].tensors[weights])
    assert got.tolist() == [[0, 0, 7], [9, 0, 0]]
    assert_same([got], run_litert(model))


@pytest.mark.parametrize(
    ("order", "blocks", "levels", "cause"),
    [
        ((0, 0), (), (dense(2), dense(4)), "once"),
        ((0, 1), (), (dense(2),), "once"),
        ((0, 1, 2), (5,), (dense(2), dense(2), dense(2)), "block map"),
        ((0, 1, 2), (1,), (dense(2), dense(1), dense(3)), "do not divide"),
        ((0, 1, 2), (1,), (dense(2), dense(1), dense(0)), "do not divide"),
        ((0, 1), (), (dense(3), csr([0, 0, 0], [])), "has size 3"),
        ((0, 1), (), (dense(2), csr([0, 1], [0])), "segment bounds"),
        ((0, 1), (), (dense(2), csr([0, 2, 1], [0, 1])), "rise"),
        ((0, 1), (), (dense(2), csr([0, 1, 2], [0])), "rise"),
        ((0, 1), (), (dense(2), csr([0, 1, 2], [0, 4])), "outside"),
        ((0, 1), (), (dense(2), csr([0, 1, 2], [0, -1])), "outside"),
        ((0, 1), (), (dense(2), csr([0, 2, 3], [0, 1, 2])), "has 2 bytes"),
    ],
)
def test_bad_sparsity(order, blocks, levels, cause):
    with pytest.raises(ValidationError, match=cause):
        read(bytes(2), "INT8", [2, 4], sparsity=Sparsity(order, blocks, levels))


def test_expansion_is_limited_but_plain_weights_are_not():
    sparsity = Sparsity((0,), (), (csr([0, 1], [5]),))
    with pytest.raises(LimitError, match="expanded_bytes"):
        read(bytes(4), "FLOAT32", [2**31 - 1], sparsity=sparsity)
    assert read_constant(*constant(bytes(500), "INT4", [1000]), Limits(expanded_bytes=0)).size == 1000
