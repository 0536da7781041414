"""What the fuzzer and the mutation test do to a model: load it, and run it on inputs of their own."""

import math
import random
import warnings
import zlib
from contextlib import suppress

import numpy as np

import tflparse
from tests.support.mutations import mutated_bytes, mutated_model, odd_element
from tflparse.limits import DEFAULT_LIMITS
from tflparse.values import read_constant
from tflrun import check_model, inspect_model, load_model
from tflrun.targets import TARGETS
from tflrun.tools.checking.check import RUNTIMES

LONGEST_SEED = 16384
LARGEST_INPUT = 1 << 22  # elements
# Under these, what the defaults allow seconds for ends at once.
TIGHT_LIMITS = DEFAULT_LIMITS._replace(
    tensor_bytes=1 << 23, total_bytes=1 << 24, expanded_bytes=1 << 21, work=DEFAULT_LIMITS.work >> 7
)


class Seeds:
    """Small valid models. Each set of operators is drawn equally often, however many models have it."""

    def __init__(self, *folders):
        groups = {}
        for path in sorted(path for folder in folders for path in folder.rglob("*")):
            if path.suffix in (".tflite", ".circle", ".json") and path.stat().st_size <= LONGEST_SEED:
                with suppress(tflparse.TflError):
                    model = tflparse.parse(path)
                    labels = frozenset(x.label for graph in model.subgraphs for x in graph.operators)
                    if labels:
                        groups.setdefault(labels, []).append(tflparse.serialize(model))
        self.groups = list(groups.values())

    def mutant(self, rng):
        seed = rng.choice(rng.choice(self.groups))
        return (mutated_bytes if rng.random() < 0.1 else mutated_model)(rng, seed)


def exercise(data, limits=DEFAULT_LIMITS, native=False):
    """How far a model gets: "refused", "failed" or "ran". Any other exception or warning is a fault.

    The file decides the inputs, so it is all that a finding needs. With `native`, the backends must agree.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "target .* is not matched")
        outcome, expected = _run(data, "numpy", limits)
        if native and outcome != "refused":
            for got, want in zip(_run(data, "native", limits)[1], expected, strict=False):
                _assert_alike(got, want, data)
        if zlib.crc32(data) % 16 == 0:
            _review(data, limits)
    return outcome


def _review(data, limits):
    """These take broken models too, so they see more of them than running does."""
    with suppress(tflparse.TflError):
        str(inspect_model(data, limits=limits))
        str(check_model(data, random.Random(data).choice([None, *RUNTIMES]), limits=limits))


def _run(data, backend, limits):
    rng = random.Random(zlib.crc32(data))
    outcome, results = "refused", []
    with suppress(tflparse.TflError):
        model = load_model(data, backend=backend, target=rng.choice(["reference", *TARGETS]), limits=limits)
        outcome = "failed"
        entries = [(model, 0), *((model.signatures[s.key], s.subgraph) for s in model.ir.signatures[-1:])]
        for entry, subgraph in entries:
            repr((entry.inputs, entry.outputs))
            inputs = [_input(rng, info, model.ir, subgraph) for info in entry.inputs]
            for _ in range(2):  # the first call takes a more careful path
                results += entry.invoke(*inputs)
            if rng.random() < 0.1:
                entry.infer_shapes()
                entry.trace(*inputs)
                model.state = model.state
                entry.invoke(*inputs, quantize=True)
        outcome = "ran"
    return outcome, results


def _input(rng, info, model, subgraph):
    shape = tuple(rng.randint(0, 4) if size < 0 else size for size in info.shape)
    if math.prod(filter(None, shape)) > LARGEST_INPUT or len(shape) > 64:
        shape = tuple(min(size, 2) for size in shape[:8])
    tensors = model.subgraphs[subgraph].tensors
    if info.index < len(tensors) and model.data(tensors[info.index]) and rng.random() < 0.8:
        return read_constant(model, tensors[info.index], TIGHT_LIMITS)
    if info.dtype == object:
        return np.full(shape, rng.choice([b"", b"a", b"a b \xff c"]), object)
    low, high = rng.choice([(0, 1), (0, 2), (1, 3), (1, 3), (-3, 4), (-128, 256)])
    values = np.random.default_rng(rng.getrandbits(32)).integers(low, high, shape).astype(info.dtype)
    if values.size and rng.random() < 0.25:
        place = rng.choice([rng.randrange(values.size), slice(None)])
        values.reshape(-1)[place] = odd_element(rng, values.dtype)
    return values


def _assert_alike(got, want, data):
    """Absurd floats magnify any difference in rounding, so only integer arithmetic is held to its values."""
    tensors = [tensor for graph in tflparse.parse(data).subgraphs for tensor in graph.tensors]
    assert got.dtype == want.dtype, "the backends differ in type"
    if not any("FLOAT" in tensor.type or "COMPLEX" in tensor.type for tensor in tensors):
        assert np.array_equal(got, want), "the backends differ"
