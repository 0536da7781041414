"""Random cases of the operators that move elements. Each maker takes a generator and a type."""

import math

import numpy as np

from tests.support.cases import Case, Fed, fed, ints, random_axis, random_shape


def reshape(rng, type):
    shape = random_shape(rng, 0)
    target = [*rng.permutation(shape), 1]
    target[rng.integers(len(target))] = -1
    if rng.random() < 0.5:
        return Case("RESHAPE", fed(rng, shape, type), new_shape=[int(size) for size in target])
    return Case("RESHAPE", fed(rng, shape, type), target)


def squeeze(rng, type):
    shape = rng.choice([1, 1, 3], rng.integers(1, 6))
    axes = [int(axis - rng.choice([0, len(shape)])) for axis in np.flatnonzero(shape == 1)]
    return Case("SQUEEZE", fed(rng, shape, type), squeeze_dims=[axis for axis in axes if rng.random() < 0.5])


def expand_dims(rng, type):
    shape = random_shape(rng, 0)
    return Case("EXPAND_DIMS", fed(rng, shape, type), random_axis(rng, len(shape) + 1))


def shape(rng, type):
    out_type = str(rng.choice(["INT32", "INT64"]))
    return Case("SHAPE", fed(rng, random_shape(rng), type), outputs=[{"type": out_type}], out_type=out_type)


def transpose(rng, type):
    shape = random_shape(rng, 1, 5)
    axes = rng.permutation(len(shape)) - rng.choice([0, len(shape)], len(shape))
    return Case("TRANSPOSE", fed(rng, shape, type), ints(axes))


def slice_(rng, type):
    shape = np.array(random_shape(rng, 1, 5))
    begin = rng.integers(0, shape)
    size = np.where(rng.random(len(shape)) < 0.3, -1, rng.integers(1, shape - begin + 1))
    return Case("SLICE", fed(rng, shape, type), ints(begin), ints(size))


def strided_slice(rng, type):
    """Any mix of ranges, indices, new axes and an ellipsis."""
    shape = random_shape(rng)
    entries = [(rng.choice(["range", "range", "shrink_axis"]), size) for size in shape]
    first, last = sorted(rng.integers(0, len(shape) + 1, 2))
    if first < last and rng.random() < 0.6:  # LiteRT misreads an ellipsis that stands for no axes
        entries[first:last] = [("ellipsis", 1)]
    else:
        del entries[max(last, 1) :]
    if rng.random() < 0.4:
        entries.insert(rng.integers(len(entries) + 1), ("new_axis", 1))
    masks = dict.fromkeys(["begin_mask", "end_mask", "shrink_axis_mask", "ellipsis_mask", "new_axis_mask"], 0)
    rows = []
    for bit, (kind, size) in enumerate(entries):
        if kind != "range":
            masks[f"{kind}_mask"] |= 1 << bit
            rows.append((random_axis(rng, size), 0, 1))
            continue
        step = rng.choice([1, 1, 2, 3, -1, -2])
        begin, end = sorted(rng.choice(np.arange(-1, size + 2), 2, replace=False))[:: np.sign(step)]
        begin, end = (at - size if 0 <= at < size and rng.random() < 0.5 else at for at in (begin, end))
        rows.append((begin, end, step))
        masks["begin_mask"] |= int(rng.random() < 0.3) << bit
        masks["end_mask"] |= int(rng.random() < 0.3) << bit
    x = fed(rng, shape, type)
    if any(step < 0 for *_, step in rows) and _has_empty_reverse_range(entries, rows, masks):
        return strided_slice(rng, type)  # LiteRT aborts on these
    return Case("STRIDED_SLICE", x, *ints(rows).T, **masks)


def _has_empty_reverse_range(entries, rows, masks):
    return any(
        step < 0
        and not range(size)[
            None if masks["begin_mask"] >> bit & 1 else begin : None
            if masks["end_mask"] >> bit & 1
            else end : step
        ]
        for bit, ((_, size), (begin, end, step)) in enumerate(zip(entries, rows, strict=True))
    )


def split(rng, type):
    shape, count = random_shape(rng), int(rng.integers(1, 4))
    axis = random_axis(rng, len(shape))
    shape[axis] *= count
    return Case("SPLIT", axis, fed(rng, shape, type), outputs=[{}] * count, num_splits=count)


def split_v(rng, type):
    shape, sizes = random_shape(rng), random_shape(rng)
    axis = random_axis(rng, len(shape))
    shape[axis] = sum(sizes)
    if rng.random() < 0.5:
        sizes[rng.integers(len(sizes))] = -1
    return Case(
        "SPLIT_V", fed(rng, shape, type), sizes, axis, outputs=[{}] * len(sizes), num_splits=len(sizes)
    )


def unpack(rng, type):
    shape = random_shape(rng)
    axis = random_axis(rng, len(shape))
    return Case("UNPACK", fed(rng, shape, type), outputs=[{}] * shape[axis], num=shape[axis], axis=axis)


def pack(rng, type):
    shape, count = random_shape(rng, 0, 3), int(rng.integers(1, 4))
    parts = [fed(rng, shape, type) for _ in range(count)]
    return Case("PACK", *parts, values_count=count, axis=random_axis(rng, len(shape) + 1))


def concatenation(rng, type):
    shape = random_shape(rng)
    axis = random_axis(rng, len(shape))
    parts = []
    for shape[axis] in random_shape(rng, 2):
        parts.append(fed(rng, shape, type))
    return Case("CONCATENATION", *parts, axis=axis)


def rescaling_concatenation(rng, type):
    case = concatenation(rng, type)
    for part in case.operands[1:]:
        part.details["scale"] = rng.choice([0.125, 0.375, rng.uniform(0.01, 1)])
        part.details["zero_point"] = rng.integers(256) if type == "UINT8" else 0
    return case


def pad(rng, type):
    shape = random_shape(rng)
    return Case("PAD", fed(rng, shape, type), ints(rng.integers(0, 3, (len(shape), 2))))


def padv2(rng, type):
    return Case("PADV2", *pad(rng, type).operands, fed(rng, [1], type))


def mirror_pad(rng, type):
    shape, mode = np.array(random_shape(rng)), str(rng.choice(["REFLECT", "SYMMETRIC"]))
    paddings = rng.integers(0, shape[:, None] + (mode == "SYMMETRIC"), (len(shape), 2))
    return Case("MIRROR_PAD", fed(rng, shape, type), ints(paddings), mode=mode)


def dilate(rng, type):
    shape = random_shape(rng)
    return Case("DILATE", fed(rng, shape, type), ints(rng.integers(1, 4, len(shape))), fed(rng, [], type))


def gather(rng, type):
    shape = random_shape(rng)
    axis = int(rng.integers(len(shape)))
    shared = int(rng.integers(axis + 1))
    indices = ints(rng.integers(0, shape[axis], shape[:shared] + random_shape(rng, 0, 2)))
    axis -= int(rng.choice([0, len(shape)]))
    return Case("GATHER", fed(rng, shape, type), indices, axis=axis, batch_dims=shared)


def _resize(name, rng, type):
    shape = [rng.integers(1, 3), *rng.integers(1, 15, 2), rng.choice([1, 3, 8])]
    size = ints(shape[1:3]) * rng.choice([2, 8]) if rng.random() < 0.3 else rng.integers(1, 40, 2)
    flag = [{}, {"align_corners": True}, {"half_pixel_centers": True}][rng.integers(3)]
    return Case(name, fed(rng, shape, type), ints(size), **flag)


def resize_bilinear(rng, type):
    return _resize("RESIZE_BILINEAR", rng, type)


def resize_nearest_neighbor(rng, type):
    return _resize("RESIZE_NEAREST_NEIGHBOR", rng, type)


def tile(rng, type):
    shape = random_shape(rng)
    return Case("TILE", fed(rng, shape, type), ints(rng.integers(1, 4, len(shape))))


def broadcast_to(rng, type):
    target = random_shape(rng)
    shape = [rng.choice([1, size]) for size in target[rng.integers(len(target) + 1) :]]
    return Case("BROADCAST_TO", fed(rng, shape, type), target)


def broadcast_args(rng, type):
    target = random_shape(rng)
    shapes = ([rng.choice([1, size]) for size in target[rng.integers(len(target)) :]] for _ in range(2))
    return Case("BROADCAST_ARGS", *(Fed(ints(shape, type.lower())) for shape in shapes))


def zeros_like(rng, type):
    return Case("ZEROS_LIKE", fed(rng, random_shape(rng, 0), type))


def fill(rng, type):
    return Case("FILL", random_shape(rng), fed(rng, [], type))


def range_(rng, type):
    start, delta = rng.uniform(-50, 50), rng.choice([-1, 1]) * rng.uniform(1, 5)
    values = np.array([start, start + delta * rng.uniform(1, 200), delta]).astype(type.lower())
    return Case("RANGE", *map(Fed, values))


def one_hot(rng, type):
    shape, depth = random_shape(rng, 0, 3), int(rng.integers(1, 6))
    indices = ints(rng.integers(-2, depth + 2, shape))
    on, off = fed(rng, [], type), fed(rng, [], type)
    return Case("ONE_HOT", indices, depth, on, off, axis=int(rng.integers(-1, len(shape) + 1)))


def reverse(rng, type):
    shape = random_shape(rng)
    first = rng.integers(len(shape))  # LiteRT takes only neighbouring axes
    return Case("REVERSE_V2", fed(rng, shape, type), ints(range(first, rng.integers(first, len(shape)) + 1)))


def reverse_sequence(rng, type):
    shape = random_shape(rng, 2)
    time, batch = rng.permutation(len(shape))[:2].tolist()
    lengths = ints(rng.integers(0, shape[time] + 1, shape[batch]))
    return Case("REVERSE_SEQUENCE", fed(rng, shape, type), lengths, seq_dim=time, batch_dim=batch)


def matrix_diag(rng, type):
    return Case("MATRIX_DIAG", fed(rng, random_shape(rng, 1, 3), type))


def matrix_set_diag(rng, type):
    shape = random_shape(rng, 2)
    return Case("MATRIX_SET_DIAG", fed(rng, shape, type), fed(rng, [*shape[:-2], min(shape[-2:])], type))


def space_to_depth(rng, type):
    block = int(rng.integers(1, 4))
    return Case(
        "SPACE_TO_DEPTH", fed(rng, rng.integers(1, 4, 4) * [1, block, block, 1], type), block_size=block
    )


def depth_to_space(rng, type):
    block = int(rng.integers(1, 4))
    return Case(
        "DEPTH_TO_SPACE", fed(rng, rng.integers(1, 4, 4) * [1, 1, 1, block**2], type), block_size=block
    )


def space_to_batch(rng, type):
    shape = random_shape(rng, 3, 4)
    blocks, before = rng.integers(1, 4, (2, len(shape) - 2))
    after = -(before + shape[1:-1]) % blocks
    return Case("SPACE_TO_BATCH_ND", fed(rng, shape, type), ints(blocks), ints([before, after]).T)


def batch_to_space(rng, type):
    shape = random_shape(rng, 3, 4)
    blocks = rng.integers(1, 4, len(shape) - 2)
    shape[0] *= math.prod(blocks)
    crops = rng.integers(0, (blocks * shape[1:-1] + 1) // 2, (2, len(blocks))).T
    return Case("BATCH_TO_SPACE_ND", fed(rng, shape, type), ints(blocks), ints(crops))


def _coordinates(rng, shape):
    """Indices into some leading axes of `shape`, and the shape of what they address."""
    width, outer = rng.integers(1, len(shape) + 1), random_shape(rng, 1, 2)
    return ints(rng.integers(0, shape[:width], (*outer, width))), outer + shape[width:]


def gather_nd(rng, type):
    shape = random_shape(rng)
    return Case("GATHER_ND", fed(rng, shape, type), _coordinates(rng, shape)[0])


def scatter_nd(rng, type):
    shape = random_shape(rng)
    indices, updates = _coordinates(rng, shape)
    return Case("SCATTER_ND", indices, fed(rng, updates, type), shape)


def sparse_to_dense(rng, type):
    shape, count = random_shape(rng), rng.integers(1, 6)
    values = fed(rng, [count][: rng.integers(2)], type)
    return Case(
        "SPARSE_TO_DENSE",
        ints(rng.integers(0, shape, (count, len(shape)))),
        shape,
        values,
        fed(rng, [], type),
    )


def dynamic_update_slice(rng, type):
    shape = np.array(random_shape(rng))
    update, starts = fed(rng, rng.integers(1, shape + 1), type), ints(rng.integers(-2, 7, len(shape)))
    return Case("DYNAMIC_UPDATE_SLICE", fed(rng, shape, type), update, starts)


def select(rng, type):
    shape = [2, *random_shape(rng, 0, 3)]
    condition = np.asarray(rng.random([[], shape[:1], shape][rng.integers(3)]) < 0.5)
    return Case("SELECT", condition, fed(rng, shape, type), fed(rng, shape, type))


def select_v2(rng, type):
    shape = random_shape(rng)
    mask, x, y = ([rng.choice([1, size]) for size in shape[rng.integers(len(shape)) :]] for _ in range(3))
    outputs = [{"shape": np.broadcast_shapes(mask, x, y)}]  # LiteRT keeps a declared shape of one element
    return Case("SELECT_V2", rng.random(mask) < 0.5, fed(rng, x, type), fed(rng, y, type), outputs=outputs)


# Each with types that LiteRT runs it on.
_USUAL = "FLOAT32 INT8 UINT8 INT16 INT32"
MAKERS = {
    reshape: f"{_USUAL} BOOL STRING",
    squeeze: f"{_USUAL} STRING",
    expand_dims: _USUAL,
    shape: "FLOAT32 INT8",
    transpose: f"{_USUAL} INT64 BOOL",
    slice_: f"{_USUAL} INT64 STRING",
    strided_slice: f"{_USUAL} INT64 BOOL",
    split: _USUAL,
    split_v: f"{_USUAL} INT64",
    unpack: f"{_USUAL} BOOL",
    pack: f"{_USUAL} INT64",
    concatenation: f"{_USUAL} INT64 BOOL FLOAT16",
    rescaling_concatenation: "UINT8 INT16",
    pad: f"{_USUAL} INT64 BOOL",
    padv2: _USUAL,
    mirror_pad: _USUAL,
    dilate: _USUAL,
    gather: f"{_USUAL} INT64 BOOL FLOAT16",
    resize_bilinear: "FLOAT32 INT8 UINT8 INT16",
    resize_nearest_neighbor: "FLOAT32 INT8 UINT8 INT16",
    tile: f"{_USUAL} BOOL STRING",
    broadcast_to: _USUAL,
    broadcast_args: "INT32 INT64",
    zeros_like: "FLOAT32 INT32 INT64",
    fill: "FLOAT32 INT8 INT16 INT32 BOOL STRING",
    range_: "FLOAT32 INT32 INT64",
    one_hot: "FLOAT32 INT8 UINT8 INT32 BOOL",
    reverse: f"{_USUAL} BOOL",
    reverse_sequence: "FLOAT32 UINT8 INT16 INT32",
    matrix_diag: "FLOAT32 INT8 UINT8 INT32",
    matrix_set_diag: "FLOAT32 INT8 UINT8 INT32",
    space_to_depth: "FLOAT32 INT8 UINT8 INT32",
    depth_to_space: "FLOAT32 INT8 UINT8 INT32",
    space_to_batch: _USUAL,
    batch_to_space: _USUAL,
    gather_nd: f"{_USUAL} STRING",
    scatter_nd: "FLOAT32 INT8 UINT8 INT32 BOOL",
    sparse_to_dense: "FLOAT32 INT8 UINT8 INT32",
    dynamic_update_slice: "FLOAT32 INT8 INT16 INT32 BOOL",
    select: _USUAL,
    select_v2: f"{_USUAL} BOOL",
}
