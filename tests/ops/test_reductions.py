"""Reductions on chosen values."""

import numpy as np
import pytest

from tests.support.cases import Case, Fed, ints
from tests.support.oracle import assert_same
from tests.support.pointwise import run_with_litert


@pytest.mark.parametrize(("name", "want"), [("ARG_MAX", [0, 1, 0, 1]), ("ARG_MIN", [2, 1, 0, 1])])
def test_the_position_of_an_extreme_is_not_that_of_a_nan(name, want):
    # https://github.com/tensorflow/tensorflow/issues/118532
    x = np.float32(
        [[5, np.nan, 3], [np.nan, 7, np.nan], [np.nan, np.nan, np.nan], [np.nan, -np.inf, -np.inf]]
    )
    assert run_with_litert(name, x, 1, output={"type": "INT32"}, output_type="INT32").tolist() == want


def test_reduce_max_skips_nan():
    # https://github.com/tensorflow/tensorflow/issues/120298
    assert run_with_litert("REDUCE_MAX", np.float32([7, np.nan, 4, 9, 2]), [0]) == 9


@pytest.mark.parametrize(
    ("name", "want"),
    [("SUM", 0), ("MEAN", np.nan), ("REDUCE_PROD", 1), ("REDUCE_MAX", np.finfo(np.float32).min)],
)
def test_reductions_of_nothing(name, want):
    assert_same(run_with_litert(name, np.zeros((2, 0), np.float32), [1]), np.float32([want, want]))


def test_a_mean_of_uint64_is_not_signed():
    assert Case("MEAN", Fed(ints([2**63 + 2, 0], np.uint64)), [0]).values() == 2**62 + 1


def test_segment_sum_leaves_a_skipped_id_zero():
    assert Case("SEGMENT_SUM", Fed(ints([1, 2, 3])), [0, 0, 2]).values() == [3, 0, 3]
