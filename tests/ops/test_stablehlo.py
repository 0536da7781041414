"""StableHLO operators: against LiteRT where it has them, and else against values worked out from the spec."""

import itertools

import numpy as np
import pytest

from tests.support.cases import Case, Fed, fed, floats, ints, random_shape, typed_cases
from tests.support.oracle import assert_same, random_values, rounds
from tflparse import LimitError, UnsupportedError, ValidationError

INF, NAN = np.inf, np.nan


def hlo(name, *operands, **options):
    return Case(f"STABLEHLO_{name}", *operands, **options)


def applying(name, type):
    """A body that is one operator, or that returns its second argument."""

    def fill(b):
        old, new = b.input([], type), b.input([], type)
        b.output(b.add(f"STABLEHLO_{name}", old, new) if name else new)

    return fill


def direction(name):
    return {"comparison_direction": f"STABLEHLO_COMPARISON_DIRECTION_{name}"}


def compared(b, name, left, right):
    return b.add("STABLEHLO_COMPARE", left, right, type="BOOL", **direction(name))


def some_body(rng, type, *more):
    return applying(rng.choice(["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", *more]), type)


def elementwise(rng, type):
    shape = random_shape(rng)
    names = ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", *["AND"] * ("INT" in type)]
    return hlo(rng.choice(names), fed(rng, shape, type), fed(rng, shape, type))


def shift_left(rng, type):
    x = fed(rng, random_shape(rng), type)
    return hlo("SHIFT_LEFT", x, rng.integers(0, 8 * x.array.itemsize, x.array.shape, x.array.dtype))


def pad(rng, type):
    shape = np.array(random_shape(rng))
    low, high = rng.integers(-((shape - 1) // 2), 3, (2, len(shape))).tolist()
    gaps = rng.integers(0, 3, len(shape)).tolist()
    x, value = fed(rng, shape, type), fed(rng, [], type)
    return hlo("PAD", x, value, edge_padding_low=low, edge_padding_high=high, interior_padding=gaps)


def _window(rng, shape):
    strides, dilations = rng.integers(1, 3, (2, len(shape)))
    return rng.integers(1, (np.array(shape) - 1) // dilations + 2), strides, dilations


def reduce_window(rng, type):
    shape = random_shape(rng)
    function = rng.choice(["ALL", "ANY"] if type == "BOOL" else ["ADD", "MUL", "MINIMUM", "MAXIMUM"])
    x, initial = fed(rng, shape, type), fed(rng, [], type)
    return Case("REDUCE_WINDOW", x, initial, *_window(rng, shape), reduce_function=str(function))


def reduce_window_by_body(rng, type):
    shape = np.array(random_shape(rng, 1, 3))
    steps, padding = rng.integers(1, 3, len(shape)), rng.integers(-((shape - 1) // 2), 3, (2, len(shape)))
    sizes, strides, dilations = _window(rng, (shape - 1) * steps + 1 + padding.sum(0))
    return hlo(
        "REDUCE_WINDOW",
        fed(rng, shape, type),
        fed(rng, [], type),
        window_dimensions=sizes.tolist(),
        window_strides=strides.tolist(),
        window_dilations=dilations.tolist(),
        base_dilations=steps.tolist(),
        padding=padding.T.ravel().tolist(),
        bodies={"body_subgraph_index": some_body(rng, type)},
    )


def _addressing(rng):
    """An operand's shape, and a random way to address windows of it."""
    shape, batch = random_shape(rng, 2, 4), random_shape(rng, 1, 2)
    dropped = sorted(rng.permutation(len(shape))[: rng.integers(1, len(shape))].tolist())
    indexed = rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)].tolist()
    sizes = [1 if axis in dropped else int(rng.integers(1, size + 1)) for axis, size in enumerate(shape)]
    spanned = [size for axis, size in enumerate(sizes) if axis not in dropped]
    window_axes = sorted(rng.permutation(len(batch) + len(spanned))[: len(spanned)].tolist())
    vector_axis = int(rng.integers(len(batch) + 1))
    indices = rng.integers(
        -1, 5, np.insert(batch, vector_axis, len(indexed)), rng.choice([np.int32, np.int64])
    )
    for axis, size in zip(window_axes, spanned, strict=True):
        batch.insert(axis, size)
    return shape, indices, vector_axis, indexed, dropped, window_axes, sizes, batch


def gather(rng, type):
    shape, indices, vector_axis, indexed, dropped, window_axes, sizes, result = _addressing(rng)
    return hlo(
        "GATHER",
        fed(rng, shape, type),
        indices,
        index_vector_dim=vector_axis,
        start_index_map=indexed,
        collapsed_slice_dims=dropped,
        offset_dims=window_axes,
        slice_sizes=sizes,
        outputs=[{"shape": result}],
    )


def scatter(rng, type):
    shape, indices, vector_axis, indexed, dropped, window_axes, _, updates = _addressing(rng)
    return hlo(
        "SCATTER",
        fed(rng, shape, type),
        indices,
        fed(rng, updates, type),
        index_vector_dim=vector_axis,
        scatter_dims_to_operand_dims=indexed,
        inserted_window_dims=dropped,
        update_window_dims=window_axes,
        bodies={"update_computation_subgraph_index": some_body(rng, type, "")},
    )


MAKERS = {
    elementwise: "FLOAT32 FLOAT16 INT8 INT32 INT64",
    shift_left: "INT8 INT16 INT32",
    pad: "FLOAT32 INT8 INT64",
    reduce_window: "FLOAT32 INT8 INT32 BOOL",
    reduce_window_by_body: "FLOAT32 INT8 INT32",
    gather: "FLOAT32 INT8 INT64",
    scatter: "FLOAT32 INT8 INT32",
}


@pytest.mark.parametrize(("make", "type"), typed_cases(MAKERS))
def test_matches_litert(make, type):
    for rng in rounds(f"stablehlo {make.__name__} {type}"):
        make(rng, type).assert_matches_litert(atol=1e-5)


@pytest.mark.parametrize(
    ("name", "operands", "want"),
    [
        ("ABS", [ints([-3, 2])], ints([3, 2])),
        ("CBRT", [floats([-8, 27])], floats([-2, 3])),
        ("COSINE", [floats([0, np.pi])], floats([1, -1])),
        ("EXPONENTIAL", [floats([1, -INF])], floats([np.e, 0])),
        ("FLOOR", [floats([-0.5, 1.5])], floats([-1, 1])),
        ("LOG", [floats([np.e, 0, -1])], floats([1, -INF, NAN])),
        ("LOGISTIC", [floats([-200, 0, 200])], floats([0, 0.5, 1])),
        ("NEGATE", [ints([1], np.uint8)], ints([255], np.uint8)),
        ("RSQRT", [floats([4, 0])], floats([0.5, INF])),
        ("TANH", [floats([np.log(2), -INF])], floats([0.6, -1])),
        ("SUBTRACT", [ints([1, 2]), ints([3, 1])], ints([-2, 1])),
        ("OR", [ints([5, 8]), ints([3, 1])], ints([7, 9])),
        ("DIVIDE", [ints([7, -7, 7, 7, -(2**31)]), ints([2, 2, -2, 0, -1])], ints([3, -3, -3, -1, -(2**31)])),
        ("DIVIDE", [floats([1, 0]), floats([0, 0])], floats([INF, NAN])),
        ("REMAINDER", [ints([7, -7, 7, 7]), ints([3, 3, -3, 0])], ints([1, -1, 1, 7])),
        ("POWER", [ints([2, 2, -1, -1, 0]), ints([5, -1, -3, -2, 0])], ints([32, 0, -1, 1, 1])),
        ("MAXIMUM", [floats([1, NAN]), floats([NAN, 1])], floats([NAN, NAN])),
        ("SHIFT_LEFT", [ints([1, 1, 1]), ints([31, 32, -1])], ints([-(2**31), 0, 0])),
        ("CLAMP", [ints(0), ints([-1, 3, 9]), ints([5, 5, 6])], ints([0, 3, 6])),
        ("SELECT", [np.array([True, False]), ints([1, 2]), ints([3, 4])], ints([1, 4])),
        ("CONVERT", [floats([-1.9, 1.9, 300, -300, NAN])], ints([-1, 1, 127, -128, 0], np.int8)),
        ("CONVERT", [floats([1e30, -1e30])], ints([2**63 - 1, -(2**63)], np.int64)),
        ("CONVERT", [floats([0, 0.5])], np.array([False, True])),
        ("DYNAMIC_UPDATE_SLICE", [ints([[1, 2, 3]]), ints([[8, 9]]), ints(-1), ints(7)], ints([[1, 8, 9]])),
    ],
)
def test_operator_without_options(name, operands, want):
    (got,) = hlo(name, *map(Fed, operands), outputs=[{"type": want.dtype}]).run()
    assert_same(got, want, rtol=1e-6)


MATRIX = Fed(ints([[1, 2, 3], [4, 5, 6]]))
BOOL = [{"type": "BOOL"}]
TOTAL = {"compare_type": "STABLEHLO_COMPARISON_TYPE_FLOAT_TOTAL_ORDER"}
ORDERED = floats([-INF, -1, -0.0, 0, INF, NAN])
SUM = {"body_subgraph_index": applying("ADD", "INT32")}


@pytest.mark.parametrize(
    ("case", "want"),
    [
        (hlo("RESHAPE", MATRIX, outputs=[{"shape": [3, 2]}]), [[1, 2], [3, 4], [5, 6]]),
        (hlo("TRANSPOSE", MATRIX, permutation=[1, 0]), [[1, 4], [2, 5], [3, 6]]),
        (hlo("CONCATENATE", MATRIX, [[7], [8]], dimension=1), [[1, 2, 3, 7], [4, 5, 6, 8]]),
        (hlo("SLICE", MATRIX, start_indices=[1, 0], limit_indices=[2, 3], strides=[1, 2]), [[4, 6]]),
        (hlo("DYNAMIC_SLICE", MATRIX, -1, 5, slice_sizes=[1, 2]), [[2, 3]]),
        (hlo("IOTA", outputs=[{"type": "INT32", "shape": [2, 3]}], iota_dimension=0), [[0] * 3, [1] * 3]),
        (
            hlo("BROADCAST_IN_DIM", MATRIX, outputs=[{"shape": [3, 2, 2]}], broadcast_dimensions=[2, 0]),
            [[[1, 4]] * 2, [[2, 5]] * 2, [[3, 6]] * 2],
        ),
        (hlo("COMPARE", Fed(ORDERED[:-1]), ORDERED[1:], outputs=BOOL, **direction("LT")), [1, 1, 0, 1, 0]),
        (hlo("COMPARE", Fed(ORDERED[:-1]), ORDERED[1:], outputs=BOOL, **direction("LT"), **TOTAL), [1] * 5),
        (hlo("REDUCE", MATRIX, 0, dimensions=[0], bodies=SUM), [5, 7, 9]),
        (hlo("REDUCE", MATRIX, 0, dimensions=[1, 0], bodies=SUM), 21),
        (hlo("REDUCE", Fed(ints([[], []])), 7, dimensions=[1], bodies=SUM), [7, 7]),
        (hlo("REDUCE_WINDOW", MATRIX, 0, window_dimensions=[1, 4], bodies=SUM), [[], []]),
        (
            hlo(
                "GATHER",
                MATRIX,
                [1, 9],
                index_vector_dim=1,
                start_index_map=[1],
                collapsed_slice_dims=[1],
                offset_dims=[0],
                slice_sizes=[2, 1],
            ),
            [[2, 3], [5, 6]],
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_operator_with_options(case, want):
    assert case.values() == want


@pytest.mark.parametrize("length", [5, 1001])
def test_reduce_of_two_operands_finds_the_first_maximum(length):
    def argmax(b):
        best, at, value, index = (b.input([], "INT32") for _ in range(4))
        keep = compared(b, "GE", best, value)
        b.output(*(b.add("STABLEHLO_SELECT", keep, *pair, like=at) for pair in [(best, value), (at, index)]))

    x = ints(np.random.default_rng(0).integers(0, 200, (3, length)))
    positions = ints([range(length)] * 3)
    bodies = {"body_subgraph_index": argmax}
    got = hlo("REDUCE", Fed(x), positions, -1, -1, dimensions=[1], outputs=[{}, {}], bodies=bodies).run()
    assert_same(got, [x.max(1), ints(x.argmax(1))])


def sorting(keys, axis, order="GT"):
    def comparator(b):
        left, right = b.input([], keys.dtype), b.input([], keys.dtype)
        b.input([], "INT32"), b.input([], "INT32")
        b.output(compared(b, order, left, right))

    labels = ints(np.indices(keys.shape)[axis])
    bodies = {"comparator_subgraph_index": comparator}
    return hlo(
        "SORT", Fed(keys), labels, dimension=axis, outputs=[{}, {"type": "INT32"}], bodies=bodies
    ).run()


def test_sort_is_stable():
    for rng in rounds("stablehlo sort"):
        shape = random_shape(rng, 1, 3)
        axis = int(rng.integers(-len(shape), len(shape)))
        shape[axis] = rng.integers(1, 70)
        keys = ints(rng.integers(0, 9, shape))
        order = ints((-keys).argsort(axis, kind="stable"))
        assert_same(sorting(keys, axis), [np.take_along_axis(keys, order, axis), order])


def test_sort_by_an_inconsistent_order_loses_no_element():
    _, labels = sorting(floats([3, NAN, 1, NAN, 2, 0, NAN]), 0)
    assert sorted(labels) == list(range(7))


@pytest.mark.parametrize(("type", "result"), [("FLOAT32", "FLOAT32"), ("INT8", "INT32")])
def test_dot_general(type, result):
    rng = np.random.default_rng(0)
    left, right = random_values(rng, (3, 2, 4, 5), type), random_values(rng, (5, 6, 3, 2), type)
    (got,) = hlo(
        "DOT_GENERAL",
        Fed(left),
        Fed(right),
        outputs=[{"type": result}],
        lhs_batching_dimensions=[1],
        rhs_batching_dimensions=[3],
        lhs_contracting_dimensions=[3, 0],
        rhs_contracting_dimensions=[0, 2],
    ).run()
    assert_same(got, np.einsum("jbmk,knjb->bmn", left, right, dtype=result.lower()), atol=1e-4)


def convolve(x, kernel, feature_groups, batch_groups, strides, padding, steps, dilations, reversals):
    """The definition, element by element. Axes are (batch, features, *space) and (out, in, *window)."""
    space, window = np.array(x.shape[2:]), np.array(kernel.shape[2:])
    extent = (space - 1) * steps + 1 + padding.sum(1)
    positions = np.maximum((extent - (window - 1) * dilations - 1) // strides + 1, 0)
    result = np.zeros((len(x) // batch_groups, len(kernel), *positions), x.dtype)
    for (n, f, *at), tap in itertools.product(np.ndindex(result.shape), np.ndindex(*window)):
        source, gap = np.divmod(at * strides + tap * dilations - padding[:, 0], steps)
        if not gap.any() and (source >= 0).all() and (source < space).all():
            weights = kernel[(f, slice(None), *np.where(reversals, window - 1 - tap, tap))]
            example = x[n + f * batch_groups // len(kernel) * len(result)]
            features = np.split(example, feature_groups)[f * feature_groups // len(kernel)]
            result[(n, f, *at)] += features[(slice(None), *source)] @ weights
    return result


def test_convolution_follows_its_definition():
    for rng in rounds("stablehlo convolution"):
        spatial = rng.integers(1, 3)
        feature_groups, batch_groups = rng.permutation([1, rng.integers(1, 4)]).tolist()
        strides, steps, dilations, window = rng.integers(1, 3, (4, spatial))
        padding, reversals = rng.integers(-1, 3, (spatial, 2)), rng.random(spatial) < 0.5
        x = ints(rng.integers(-9, 9, (2 * batch_groups, 2 * feature_groups, *rng.integers(2, 5, spatial))))
        kernel = ints(rng.integers(-9, 9, (2 * feature_groups * batch_groups, 2, *window)))
        want = convolve(
            x, kernel, feature_groups, batch_groups, strides, padding, steps, dilations, reversals
        )

        options, stored = {}, []
        roles = [
            ("input", "batch", "feature"),
            ("kernel", "output_feature", "input_feature"),
            ("output", "batch", "feature"),
        ]
        for array, (owner, first, second) in zip((x, kernel, want), roles, strict=True):
            axes = rng.permutation(spatial + 2).tolist()
            stored.append(np.moveaxis(array, range(spatial + 2), axes))
            options[f"{owner}_{first}_dimension"], options[f"{owner}_{second}_dimension"] = axes[:2]
            options[f"{owner}_spatial_dimensions"] = axes[2:]
        case = hlo(
            "CONVOLUTION",
            Fed(stored[0]),
            stored[1],
            window_strides=strides.tolist(),
            padding=padding.ravel().tolist(),
            lhs_dilation=steps.tolist(),
            rhs_dilation=dilations.tolist(),
            window_reversal=reversals.tolist(),
            feature_group_count=feature_groups,
            batch_group_count=batch_groups,
            **options,
        )
        assert_same(case.run(), stored[2:])


FLOAT_SUM = {"body_subgraph_index": applying("ADD", "FLOAT32")}


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (hlo("RESHAPE", MATRIX, outputs=[{"shape": [4]}]), ValidationError, "does not fit"),
        (
            hlo("SLICE", MATRIX, start_indices=[0, 0], limit_indices=[3, 3]),
            ValidationError,
            "reaches outside",
        ),
        (hlo("PAD", MATRIX, 0, edge_padding_low=[-3, 0]), ValidationError, "crop more"),
        (hlo("REDUCE", MATRIX, 0, dimensions=[1, 1], bodies=SUM), ValidationError, "different axes"),
        (hlo("REDUCE", MATRIX, 0, dimensions=[1], bodies=FLOAT_SUM), ValidationError, "must take"),
        (hlo("REDUCE", MATRIX, dimensions=[1], bodies=SUM), ValidationError, "do not suit"),
        (
            hlo("DOT_GENERAL", MATRIX, MATRIX, lhs_contracting_dimensions=[0]),
            ValidationError,
            "contracted sizes",
        ),
        (hlo("NEGATE", Fed(ints([1], np.int8), scale=0.5)), UnsupportedError, "is quantised"),
        (
            hlo(
                "REDUCE_WINDOW",
                MATRIX,
                0,
                window_dimensions=[1, 10**6],
                padding=[0, 0, 10**6, 10**6],
                bodies=SUM,
            ),
            LimitError,
            "work",
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_refused(case, error, message):
    with pytest.raises(error, match=message):
        case.run()
