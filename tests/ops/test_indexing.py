"""Searches, segment reductions and embedding lookups."""

import numpy as np
import pytest

import tflrun
from tests.support.cases import Case, Fed, Stored, floats, ints, typed_cases
from tests.support.indexing_cases import MAKERS
from tests.support.oracle import assert_matches_litert, assert_same, random_values, rounds
from tflparse import Builder, ExecutionError, ValidationError, ir

FLOAT = [{"type": "FLOAT32"}]


@pytest.mark.parametrize(("make", "type"), typed_cases(MAKERS))
def test_matches_litert(make, type):
    for rng in rounds(f"{make.__name__} {type}"):
        make(rng, type).assert_matches_litert(feed_constants=rng.random() < 0.3)


@pytest.mark.parametrize("type", ["INT4", "INT2"])
def test_blockwise_embedding_lookup_matches_litert(type):
    for rng in rounds(f"blockwise embedding {type}"):
        rows, blocks = rng.integers(1, 5, 2)
        b = Builder()
        table = b.constant(random_values(rng, (rows, 32 * blocks), type), type)
        scales = b.constant(rng.uniform(0.01, 2, (rows, blocks)), "FLOAT16")
        b.output(b.add("EMBEDDING_LOOKUP", b.input([3], "INT32"), table, type="FLOAT32"))
        model = b.build()
        model.subgraphs[0].tensors[table].quantization = ir.Quantization(
            details_type="BlockwiseQuantization",
            details={"scales": scales, "zero_points": -1, "block_size": 32},
        )
        assert_matches_litert(model, ints(rng.integers(0, rows, 3)), rtol=0, atol=0)


def test_circle_embedding_table_has_a_zero_point_for_each_row():
    table = Stored(ints([[200, 0], [10, 255]], np.uint8), scale=[0.5, 2.0], zero_point=[0, 5])
    case = Case("EMBEDDING_LOOKUP", Fed(ints([1, 0])), table, outputs=FLOAT, format="circle")
    assert case.values() == [[10, 500], [100, 0]]


def test_unique_strings_keep_their_first_order():
    x = Fed(np.array([b"b", b"a", b"b"], object), "STRING")
    values, indices = Case("UNIQUE", x, outputs=[{}, {"type": "INT32"}]).run()
    assert (values.tolist(), indices.tolist()) == ([b"b", b"a"], [0, 1, 0])


def test_where_of_nothing_true_keeps_its_rank():
    (got,) = Case("WHERE", Fed(np.zeros((2, 2), bool)), outputs=[{"type": "INT64"}]).run()
    assert_same(got, np.zeros((0, 2), np.int64))


CHANNELS = {"num_channels": 2, "num_columns_per_channel": [2, 1], "embedding_dim_per_channel": [2, 1]}
IDS = Fed(ints([[1, 0], [0, 0]])), Fed(ints([[2], [0]]))
TABLES = floats([[1, 2], [3, 4]]), floats([[5], [6], [7]])


@pytest.mark.parametrize(
    "operands",
    [
        (*IDS, *TABLES),
        (IDS[0], TABLES[0], IDS[1], TABLES[1]),
        [Fed(table[ids.array]) for ids, table in zip(IDS, TABLES, strict=True)],
    ],
    ids=["grouped", "interleaved", "looked up already"],
)
def test_concat_embeddings(operands):
    case = Case("CONCAT_EMBEDDINGS", *operands, outputs=FLOAT, **CHANNELS)
    assert case.values() == [[3, 4, 1, 2, 7], [1, 2, 1, 2, 5]]


ROW = Fed(floats([1, 2, 3]))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("TOPK_V2", ROW, 4, outputs=[{}, {"type": "INT32"}]), "k is 4"),
        (Case("BUCKETIZE", ROW, outputs=[{"type": "INT32"}], boundaries=[2.0, 1.0]), "ascending"),
        (Case("SEGMENT_SUM", ROW, [1, 0, 1]), "ascending"),
        (Case("UNSORTED_SEGMENT_SUM", ROW, [0, 0], 1), r"must have shape \[3\]"),
        (Case("EMBEDDING_LOOKUP", [0], ROW), "rank 2 or more"),
        (Case("CONCAT_EMBEDDINGS", IDS[0], *TABLES, outputs=FLOAT, **CHANNELS), "each of 2 channels"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_refused_at_load(case, message):
    with pytest.raises(ValidationError, match=message):
        tflrun.load_model(case.build()[0], backend="numpy")


@pytest.mark.parametrize(
    "case",
    [
        Case("EMBEDDING_LOOKUP", Fed(ints([-1])), TABLES[0], outputs=FLOAT),
        Case("EMBEDDING_LOOKUP_SPARSE", [0], [[2, 0]], [2, 1], floats([1]), Fed(TABLES[0])),
        Case("UNSORTED_SEGMENT_MAX", ROW, [0, 1, 2], 2),
    ],
    ids=lambda case: case.name,
)
def test_index_out_of_range(case):
    with pytest.raises(ExecutionError, match="out of range"):
        case.run()


@pytest.mark.parametrize("shape", [(3000,), (2, 3, 400)])
@pytest.mark.parametrize("nans", [0, 0.1, 0.99])
def test_top_few_of_many_keep_ties_in_order_and_nan_last(shape, nans):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(shape) < nans, np.nan, rng.integers(-30, 30, shape)).astype(np.float32)
    _, found = Case("TOPK_V2", Fed(x), 50, outputs=[{}, {"type": "INT32"}]).run()
    np.testing.assert_array_equal(found, np.argsort(-x, kind="stable")[..., :50])


def test_gather_dequantises_a_ggml_table():
    rows = [np.float16(scale).tobytes() + bytes(range(0xF0, 0x100)) for scale in (1, 0.5)]
    b = Builder("circle")
    table = b.tensor([2, 32], "GGML_Q4_0", data=b"".join(rows))
    b.output(b.add("GATHER", table, b.input([1], "INT32"), type="FLOAT32"))
    (got,) = tflrun.load_model(b.build(), backend="numpy").invoke(ints([1]))
    assert_same(got, floats([[*range(-8, 8), *[7] * 16]]) / 2)
