"""Random cases of searches, segment reductions and lookups. Each maker takes a generator and a type."""

import numpy as np

from tests.support.cases import Case, Fed, Stored, fed, floats, ints, random_shape
from tests.support.oracle import random_values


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
