"""What the engine's structure costs, as ratios to the same work without it. 1 means that it is free."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from unittest import mock

import numpy as np
from common import best_times, print_header, print_row
from threadpoolctl import threadpool_limits

from tflparse import Builder
from tflrun import load_model
from tflrun.prepare.memory import Slabs, aligned_zeros

BACKENDS = ("native", "numpy")
BATCHES = (1, 2, 3, 5, 8, 13, 21, 100)
rng = np.random.default_rng(0)


def timed_ratio(make: Callable[[bool], Builder], x: np.ndarray, backend: str) -> float:
    calls = [partial(load_model(make(case).build(), backend=backend).invoke, x) for case in (True, False)]
    first, second = best_times(calls, 2)
    return first / second


def blocks(wrapped: bool) -> Builder:
    """30 small residual layers, each perhaps a composite that takes its weights as an operand."""

    def block(b: Builder, x: int, weights: int) -> int:
        return b.add("TANH", b.add("ADD", b.add("FULLY_CONNECTED", x, weights, None), x))

    b = Builder()
    x, body = b.input([1, 64]), b.subgraph()
    body.output(block(body, body.input([1, 64]), body.input([64, 64])))
    for _ in range(30):
        weights = b.constant(rng.standard_normal((64, 64), np.float32))
        if wrapped:
            x = b.add("STABLEHLO_COMPOSITE", x, weights, decomposition_subgraph_index=body.index)
        else:
            x = block(b, x, weights)
    b.output(x)
    return b


def updates(many: bool) -> Builder:
    """Rows of a tensor of 4 MB are replaced, one after another."""
    b = Builder()
    x = b.input([1024, 1024])
    for row in range(16 if many else 1):
        x = b.add("DYNAMIC_UPDATE_SLICE", x, np.ones((1, 1024), np.float32), [row, 0])
    b.output(x)
    return b


def held_ratio(dtype: type, backend: str) -> float:
    """The memory that a layer of 4,096 by 2,048 holds after all batch sizes, over that after the first."""
    b, weights = Builder(), rng.integers(-127, 128, (4096, 2048)).astype(dtype)
    stored = b.constant(weights, scale=0.01 if dtype == np.int8 else None)
    b.output(b.add("FULLY_CONNECTED", b.input([1, 2048]), stored, None))
    model, held = load_model(b.build(), backend=backend), []
    load_model(b.build(), backend=backend).invoke(np.ones((1, 2048), np.float32))  # imports do not count
    tracemalloc.start()
    # Large packed weights get pages of their own, which tracemalloc would not see.
    with mock.patch.object(Slabs, "zeros", lambda _, shape: aligned_zeros(shape, np.uint8)):
        for batch in BATCHES:
            model.invoke(np.ones((batch, 2048), np.float32))
            held.append(weights.nbytes + tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return held[-1] / held[0]


MEASURES = {
    "time of 30 composites / their bodies": partial(timed_ratio, blocks, np.ones((1, 64), np.float32)),
    "time of 16 updates of a tensor / one": partial(timed_ratio, updates, np.ones((1024, 1024), np.float32)),
    "memory after eight batch sizes / one, float": partial(held_ratio, np.float32),
    "the same, int8 weights": partial(held_ratio, np.int8),
}

if __name__ == "__main__":
    print_header("measure", "compiled", "NumPy")
    with threadpool_limits(1):
        for title, measure in MEASURES.items():
            print_row(title, *map(measure, BACKENDS))
