"""Wherever the table of targets claims a movement operator, the target's own runtime agrees."""

import numpy as np
import pytest

from tests.support import indexing_cases, movement_cases
from tests.support.cases import Case, Fed, ints, typed_cases
from tests.support.oracle import WITH_ORACLES, Micro, rounds
from tflrun.targets import is_matched

CLAIMS = [
    (make, type, target)
    for make, type in typed_cases(movement_cases.MAKERS | indexing_cases.MAKERS)
    for target in WITH_ORACLES[1:]
    if is_matched(target, make(np.random.default_rng(0), type).name, type)
]


def micro_accepts(case):
    """It lacks some options, such as negative axes in a permutation."""
    model, inputs = case.build()
    try:
        Micro(model).invoke(*inputs)
    except RuntimeError:
        return False
    return True


@pytest.mark.parametrize(("make", "type", "target"), CLAIMS)
def test_matches_the_target(make, type, target):
    for rng in rounds(f"{make.__name__} {type} {target}"):
        cases = (make(rng, type).with_declared_shapes() for _ in range(200))
        case = next(case for case in cases if target != "micro" or micro_accepts(case))
        case.assert_matches_litert(target=target)


def test_micro_packs_without_rescaling():
    parts = (Fed(ints([10], np.int8), scale=scale) for scale in (1.0, 2.0))
    case = Case("PACK", *parts, values_count=2, outputs=[{"shape": [2, 1]}])
    assert case.assert_matches_litert(target="micro")[0].tolist() == [[10], [10]]
    assert case.values() == [[10], [20]]
