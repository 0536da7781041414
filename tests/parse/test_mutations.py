"""Damaged files give a result or a `TflError`. TFLRUN_MUTATIONS sets how many each reader gets."""

import os
import random

import pytest

from tests.support.reader_targets import TARGETS

EXTREMES = [
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\x80",
    b"\1",
    b"-1",
    b"1e99",
    b"null",
]


def mutated(rng, seed):
    data = bytearray(seed)
    for _ in range(rng.choice([1, 1, 2, 5])):
        start, other = rng.randrange(len(data)), rng.randrange(len(seed))
        patch = rng.choice([rng.randbytes(1), rng.choice(EXTREMES), seed[other : other + rng.randint(1, 8)]])
        data[start : start + rng.choice([len(patch), len(patch), len(patch), 1])] = patch
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_files(name):
    target, rng = TARGETS[name], random.Random(name)
    seeds = target.seeds()
    assert all(map(target.survives, seeds))
    count = int(os.environ.get("TFLRUN_MUTATIONS", "600"))
    accepted = sum(target.survives(mutated(rng, rng.choice(seeds))) for _ in range(count))
    assert 0 < accepted < count
