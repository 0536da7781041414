"""Features of text for small classifiers: n-grams, and their locality-sensitive hashes."""

import numpy as np

from tflparse.values import encode_constant
from tflrun.ops.text._farmhash import fingerprint64
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import NUMBERS

_GRAM_WORK, _GRAM_BYTES = 400, 50
_ROUND_WORK = 10_000  # for each 64 bytes of a hashed item


@operator("SKIP_GRAM", types=("STRING",))
def skip_gram(op: Op, text: Operand) -> Kernel:
    same_type(text, op.output)
    require(text.size > 0, "there is no sentence")
    size, reach = op.options.ngram_size, max(op.options.max_skip_size, -1) + 1
    require(size > 0, f"ngram_size {size} must be positive")
    shortest = 1 if op.options.include_all_ngrams else size

    def run(text: Array) -> Array:
        words = text.flat[0].split()
        grams: list[bytes] = []
        path: list[int] = []
        # Depth first, and a gram follows its extensions.
        choices = [iter(range(len(words) if len(words) >= size else 0))]
        held = 0
        while choices:
            position = next(choices[-1], None)
            if position is not None:
                path.append(position)
                stop = min(position + 1 + reach, len(words)) if len(path) < size else 0
                choices.append(iter(range(position + 1, stop)))
                continue
            choices.pop()
            if len(path) >= shortest:
                grams.append(b" ".join(words[position] for position in path))
                held += _GRAM_BYTES + len(grams[-1])
            op.runtime.spend(work=_GRAM_WORK + 10 * len(path), bytes=held)
            del path[-1:]
        return np.array(grams, object)

    return op.result(run, None)


@operator("LSH_PROJECTION", types=(*NUMBERS, "BOOL", "STRING"), typed=1, widens=True)
def lsh_projection(op: Op, seeds: Operand, items: Operand, weights: Operand | None = None) -> Kernel:
    """One bit for each seed: whether the weighted hashes of the seed followed by each item sum above 0."""
    seeds.require_type("FLOAT32")
    seeds.require_rank(2)
    functions, bits = seeds.shape
    require(bits <= 32, f"a hash function has at most 32 bits, not {bits}")
    require(items.rank > 0 and items.shape[0] > 0, "there are no items to hash")
    count = items.shape[0]
    if weights is not None:
        weights.require_type("FLOAT32")
        weights.require_shape(count)
    op.output.require_type("INT32")
    require(op.options.type != "UNKNOWN", "the projection type must be SPARSE or DENSE")
    sparse = op.options.type == "SPARSE"

    def run(seeds: Array, items: Array, weights: Array | None = None) -> Array:
        stored = _stored_bytes(items)
        width = 4 + len(stored) // count
        size = seeds.size * count * max(width, 128)
        op.runtime.spend(work=size + width // 64 * _ROUND_WORK, bytes=size)
        texts = np.empty((seeds.size, count, width), np.uint8)
        texts[..., :4] = _stored_bytes(seeds).reshape(seeds.size, 1, 4)
        texts[..., 4:] = stored[: count * (width - 4)].reshape(count, width - 4)
        hashes = fingerprint64(texts.reshape(-1, width)).view(np.int64).reshape(functions, bits, count)
        votes = hashes.astype(np.float64) * (1 if weights is None else weights)
        signs = (votes.sum(-1) > 0).astype(np.int64)
        if sparse:  # each function's bits as one number, in a range of its own
            signs = signs @ (1 << np.arange(bits)[::-1]) + (np.arange(functions) << bits % 32)
        return signs.ravel().astype(np.int32)

    return op.result(run, (functions if sparse else seeds.size,))


def _stored_bytes(array: Array) -> Array:
    """LiteRT hashes equal slices of a tensor's memory, even the offset table of a string tensor."""
    if array.dtype.kind == "O":
        return np.frombuffer(encode_constant(array, "STRING"), np.uint8)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
