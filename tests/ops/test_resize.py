"""Where the targets resample differently."""

import numpy as np
import pytest

from tests.support.cases import Case, fed


@pytest.mark.parametrize(
    ("name", "type", "size", "target"),
    [
        ("RESIZE_NEAREST_NEIGHBOR", "INT8", [22, 44], "optimized"),
        ("RESIZE_NEAREST_NEIGHBOR", "UINT8", [22, 44], "xnnpack"),
        ("RESIZE_BILINEAR", "UINT8", [39, 60], "optimized"),
        ("RESIZE_BILINEAR", "INT8", [39, 60], "xnnpack"),
    ],
)
def test_resize_where_the_target_differs(name, type, size, target):
    case = Case(name, fed(np.random.default_rng(0), [1, 26, 26, 3], type), size).with_declared_shapes()
    (ours,) = case.assert_matches_litert(target=target)
    assert (ours != case.run()[0]).any()
