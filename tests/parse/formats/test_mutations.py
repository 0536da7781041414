"""Damaged files give a result or a `TflError`. TFLRUN_MUTATIONS sets how many each reader gets."""

import os
import random

import pytest

from tests.support.mutations import mutated_bytes
from tests.support.reader_targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_files(name):
    target, rng = TARGETS[name], random.Random(name)
    seeds = target.seeds()
    assert all(map(target.survives, seeds))
    count = int(os.environ.get("TFLRUN_MUTATIONS", "600"))
    accepted = sum(target.survives(mutated_bytes(rng, rng.choice(seeds))) for _ in range(count))
    assert 0 < accepted < count
