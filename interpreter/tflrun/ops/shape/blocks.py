"""Moving blocks of space into the depth or batch axis, and back."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from tflrun.forms.movement import Pad, Regroup, Views
from tflrun.ops.common.margins import Spread, margins
from tflrun.ops.common.quantization import same_quantization
from tflrun.ops.common.views import box_index, box_view, permuted_view, zero_of
from tflrun.prepare import Array, Kernel, Op, Operand, Shape, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import ANY

_SWAP_MIDDLE = (0, 1, 3, 2, 4, 5)


@operator("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", types=ANY)
def shuffle_pixels(op: Op, x: Operand) -> Kernel:
    same_type(x, op.output)
    x.require_rank(4)
    block = op.options.block_size
    require(block > 0, f"block_size {block} must be positive")
    batch, height, width, depth = x.shape
    if op.name == "SPACE_TO_DEPTH":
        require(height % block == width % block == 0, f"{height} by {width} is not whole blocks of {block}")
        split = (batch, height // block, block, width // block, block, depth)
        shape = (batch, height // block, width // block, depth * block**2)
    else:
        require(depth % block**2 == 0, f"a depth of {depth} is not whole blocks of {block} by {block}")
        split = (batch, height, width, block, block, depth // block**2)
        shape = (batch, height * block, width * block, depth // block**2)
    form = Views(0, (permuted_view(split, _SWAP_MIDDLE),))
    return op.result(lambda x: _rearrange(x, split, _SWAP_MIDDLE, shape), shape, form=form)


@operator("SPACE_TO_BATCH_ND", types=ANY)
def space_to_batch(op: Op, x: Operand, block_shape: Operand, paddings: Operand) -> Kernel:
    blocks, before, after = _blocks(op, x, block_shape, paddings)
    count = len(blocks)
    padded = Spread(x.shape, before, after)
    space, rest = padded.shape[1 : 1 + count], padded.shape[1 + count :]
    cells = [size // block for size, block in zip(space, blocks, strict=True)]
    whole = all(size % block == 0 for size, block in zip(space, blocks, strict=True))
    require(whole, f"the padded space {list(space)} is not whole blocks of {blocks}")
    split = (x.shape[0], *chain(*zip(cells, blocks, strict=True)), math.prod(rest))
    axes = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    shape = (x.shape[0] * math.prod(blocks), *cells, *rest)
    zero = zero_of(op.output)

    def run(x: Array, *_: Array) -> Array:
        return _rearrange(padded.apply(x, np.array(zero, x.dtype)), split, axes, shape)

    return op.result(run, shape, form=Regroup(Pad(before, after, zero), (permuted_view(split, axes),)))


@operator("BATCH_TO_SPACE_ND", types=ANY)
def batch_to_space(op: Op, x: Operand, block_shape: Operand, crops: Operand) -> Kernel:
    blocks, before, after = _blocks(op, x, block_shape, crops)
    count = len(blocks)
    batch, left_over = divmod(x.shape[0], math.prod(blocks))
    require(not left_over, f"a batch of {x.shape[0]} is not whole blocks of {blocks}")
    cells, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    split = (*blocks, batch, *cells, math.prod(rest))
    axes = (count, *chain(*((count + 1 + at, at) for at in range(count))), 2 * count + 1)
    full = (batch, *(size * block for size, block in zip(cells, blocks, strict=True)), *rest)
    shape = tuple(size - low - high for low, size, high in zip(before, full, after, strict=True))
    require(min(shape) >= 0, f"the crops in tensor {crops} take more than the shape {list(full)} has")
    if 0 in shape:
        return op.result(lambda *_: np.empty(shape, x.dtype), shape)
    box = [range(low, low + size) for low, size in zip(before, shape, strict=True)]
    inside, crop = box_index(box), box_view(full, box)
    form = Regroup(None, (permuted_view(split, axes), crop)[: 1 + (shape != full)])
    return op.result(lambda x, *_: _rearrange(x, split, axes, full)[inside], shape, form=form)


def _blocks(op: Op, x: Operand, block_shape: Operand, amounts: Operand) -> tuple[list[int], Shape, Shape]:
    """The block size for each spatial axis, and the margins for all axes."""
    same_type(x, op.output)
    same_quantization(op, x, op.output)
    block_shape.require_rank(1)
    require(block_shape.size < x.rank, f"{block_shape.size} block sizes are too many for rank {x.rank}")
    amounts.require_shape(block_shape.size, 2)
    blocks = block_shape.integers()
    require(min(blocks, default=1) > 0, f"the block sizes {blocks} must be positive")
    before, after = margins(amounts, len(blocks))
    rest = (0,) * (x.rank - 1 - len(blocks))
    return blocks, (0, *before, *rest), (0, *after, *rest)


def _rearrange(x: Array, split: Shape, axes: Sequence[int], shape: Shape) -> Array:
    return (x.reshape(split).transpose(axes) if x.size else x).reshape(shape)
