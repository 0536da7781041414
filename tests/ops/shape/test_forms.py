"""Each movement form, read as plain index arithmetic, gives what its NumPy kernel gives."""

import numpy as np
import pytest

from tests.operator_page import watching_nodes
from tests.support import movement_cases as cases
from tests.support.cases import Fed
from tests.support.oracle import assert_same, rounds
from tflrun.forms import movement as forms


def blend(x, taps, axis):
    share = np.expand_dims(taps.share, tuple(range(1, 4 - axis)))
    return x.take(taps.lower, axis) * (1 - share) + x.take(taps.upper, axis) * share


def evaluate(form, arrays, shapes):
    x = arrays[0]
    match form:
        case forms.Alias():
            return [x]
        case forms.Views(position, views):
            flat = arrays[position].ravel()
            positions = [
                view.offset + np.tensordot(view.strides, np.indices(view.shape), 1) for view in views
            ]
            assert all((at >= 0).all() for at in positions)
            return [flat[at.astype(int)] for at in positions]
        case forms.Concatenate(axis):
            return [(np.concatenate if x.ndim == len(shapes[0]) else np.stack)(arrays, axis)]
        case forms.Pad(before, after, value):
            return [np.pad(x, np.transpose([before, after]), constant_values=value)]
        case forms.Take(positions):
            for axis, taken in positions().items():
                x = x.take(taken, axis)
            return [x]
        case forms.Bilinear(rows, columns):
            return [blend(blend(x, rows(), 1), columns(), 2)]
    pytest.fail(f"{form} is not a movement form")


WITH_FORMS = """
    reshape squeeze expand_dims transpose slice_ strided_slice split split_v unpack pack concatenation pad
    resize_bilinear resize_nearest_neighbor tile broadcast_to reverse space_to_depth depth_to_space
"""


@pytest.mark.parametrize("name", WITH_FORMS.split())
def test_form_describes_the_kernel(name):
    nodes = []
    for rng in rounds(f"form of {name}"):
        case = getattr(cases, name)(rng, "FLOAT32")
        with watching_nodes(nodes.append):
            outputs = case.run()
        arrays = [operand.array if isinstance(operand, Fed) else operand for operand in case.operands]
        shapes = [output.shape for output in outputs]
        described = evaluate(nodes[-1].kernel.form, arrays, shapes)
        assert_same(list(map(np.reshape, described, shapes)), outputs, atol=1e-5)
