"""Searches, segment reductions and embedding lookups."""

import numpy as np
import pytest

import tflrun
from tests.support.cases import Case, Fed, Stored, fed, floats, ints, random_shape, typed_cases
from tests.support.oracle import assert_matches_litert, assert_same, random_values, rounds
from tflparse import Builder, ExecutionError, ValidationError, ir

FLOAT = [{"type": "FLOAT32"}]


def repetitive(rng, shape, type, nan=False):
    """Data with many ties."""
    operand = fed(rng, shape, type)
    pool = [*random_values(rng, 4, type), 0, *[np.nan] * (nan and type == "FLOAT32")]
    operand.array = rng.choice(np.array(pool, operand.array.dtype), shape)
    return operand


def where(rng, type):
    return Case("WHERE", repetitive(rng, random_shape(rng), type), outputs=[{"type": "INT64"}])


def unique(rng, type):
    index = str(rng.choice(["INT32", "INT64"]))
    x = repetitive(rng, [rng.integers(1, 20)], type)
    return Case("UNIQUE", x, outputs=[{}, {"type": index}], idx_out_type=index)


def top_k(rng, type):
    shape = [*random_shape(rng, 0, 2), rng.integers(1, 30)]
    x = repetitive(rng, shape, type, nan=True)
    return Case("TOPK_V2", x, rng.integers(1, shape[-1] + 1), outputs=[{}, {"type": "INT32"}])


def bucketize(rng, type):
    x = repetitive(rng, random_shape(rng), type, nan=True)
    boundaries = np.sort(np.nan_to_num(rng.choice(x.array.ravel(), 4)).astype(np.float32)).tolist()
    return Case("BUCKETIZE", x, outputs=[{"type": "INT32"}], boundaries=boundaries)


def segment_sum(rng, type):
    shape = random_shape(rng)
    return Case("SEGMENT_SUM", fed(rng, shape, type), ints([0, *rng.integers(0, 2, shape[0] - 1).cumsum()]))


def unsorted_segments(rng, type):
    shape, count = random_shape(rng), rng.integers(1, 5)
    ids = ints(rng.integers(-1, count, shape[: rng.integers(1, len(shape) + 1)]))
    name = f"UNSORTED_SEGMENT_{rng.choice(['SUM', 'PROD', 'MAX', 'MIN'])}"
    return Case(name, repetitive(rng, shape, type, nan=True), ids, count)


def embedding_lookup(rng, type):
    shape = random_shape(rng, 2)
    return Case("EMBEDDING_LOOKUP", ints(rng.integers(0, shape[0], 5)), fed(rng, shape, type))


def hybrid_embedding_lookup(rng, type):
    shape = [*random_shape(rng, 1, 2), 4]  # LiteRT misreads packed rows that do not end on a byte
    table = Stored(
        random_values(rng, shape, type), type, scale=rng.uniform(0.01, 2, rng.choice([1, shape[0]]))
    )
    outputs = [{"type": str(rng.choice(["FLOAT32", "FLOAT16"]))}]
    return Case("EMBEDDING_LOOKUP", Fed(ints(rng.integers(0, shape[0], 5))), table, outputs=outputs)


def embedding_lookup_sparse(rng, type):
    table, dense, count = random_shape(rng, 2, 3), random_shape(rng, 1, 3), rng.integers(1, 8)
    indices = ints(sorted(rng.integers(0, dense, (count, len(dense))).tolist()))
    ids, weights = ints(rng.integers(0, table[0], count)), floats(rng.uniform(0.1, 2, count))
    combiner = str(rng.choice(["SUM", "MEAN", "SQRTN"]))
    return Case(
        "EMBEDDING_LOOKUP_SPARSE", ids, indices, dense, weights, fed(rng, table, type), combiner=combiner
    )


MAKERS = {
    where: "BOOL FLOAT32 INT8 UINT8 INT32 INT64",
    unique: "FLOAT32 INT8 UINT8 INT16 INT32 INT64",
    top_k: "FLOAT32 INT8 UINT8 INT16 INT32 INT64",
    bucketize: "FLOAT32 FLOAT64 INT32 INT64",
    segment_sum: "FLOAT32 INT32",
    unsorted_segments: "FLOAT32 INT32",
    embedding_lookup: "FLOAT32 INT8 UINT8 INT32",
    hybrid_embedding_lookup: "INT8 UINT8 INT4 INT2",
    embedding_lookup_sparse: "FLOAT32",
}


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


def test_segment_sum_leaves_a_skipped_id_zero():
    assert Case("SEGMENT_SUM", Fed(ints([1, 2, 3])), [0, 0, 2]).values() == [3, 0, 3]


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
        (Case("EMBEDDING_LOOKUP", [0], ROW), "two axes"),
        (Case("CONCAT_EMBEDDINGS", IDS[0], *TABLES, outputs=FLOAT, **CHANNELS), "each of 2 channels"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_refused_at_load(case, message):
    with pytest.raises(ValidationError, match=message):
        tflrun.load_model(case.build()[0])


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
