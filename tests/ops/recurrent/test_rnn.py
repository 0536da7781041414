import numpy as np
import pytest

from tests.support.oracle import assert_calls_match_litert, rounds
from tests.support.recurrent import Parts, coin, shared_options, svdf_model
from tflparse import ValidationError
from tflrun import load_model

KINDS = ["float", "hybrid"]


def check(b, calls=3, **keywords):
    assert_calls_match_litert(b.build(), b.calls(calls), rtol=1e-4, atol=2e-5, **keywords)


def cell(b, batch, depth, units):
    return [b.weights(units, depth), b.weights(units, units), b.bias(units), b.variable((batch, units))]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("time_major", [None, False, True])
def test_rnn(kind, time_major):
    for rng in rounds(f"rnn {kind} {time_major}"):
        b = Parts(rng, kind)
        steps, batch, depth, units = (int(size) for size in rng.integers(1, [5, 4, 20, 20]))
        name, leading, options = "RNN", (batch,), shared_options(b)
        if time_major is not None:
            name, leading = "UNIDIRECTIONAL_SEQUENCE_RNN", (steps, batch) if time_major else (batch, steps)
            options["time_major"] = time_major
        b.output(b.add(name, b.sequence((*leading, depth)), *cell(b, batch, depth, units), **options))
        check(b)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("second", ["absent", "weighted", "backward"])
def test_bidirectional_rnn(kind, second):
    for rng in rounds(f"bidirectional rnn {kind} {second}"):
        b = Parts(rng, kind)
        steps, batch, depth, *units = (int(size) for size in rng.integers(1, [5, 4, 9, 9, 9]))
        merged = coin(rng)
        time_major = second == "backward" or coin(rng)  # batch-major, LiteRT feeds the wrong input backwards
        if kind == "hybrid" and time_major:
            steps = batch = 1  # LiteRT repeats such a sequence once for each step, and may crash on a batch
        shape = (steps, batch, depth) if time_major else (batch, steps, depth)
        operands = [b.sequence(shape), *cell(b, batch, depth, units[0]), *cell(b, batch, depth, units[1])]
        operands.append(None if second == "absent" else b.sequence(shape))
        operands += [b.weights(size, depth) if second == "weighted" else None for size in units]
        outputs = [b.tensor() for _ in range(2 - merged)]
        options = {"time_major": time_major, "merge_outputs": merged, **shared_options(b)}
        b.operator("BIDIRECTIONAL_SEQUENCE_RNN", operands, outputs, **options)
        b.output(*outputs)
        check(b)


@pytest.mark.parametrize("kind", [*KINDS, "int8"])
def test_svdf(kind):
    for rng in rounds(f"svdf {kind}"):
        check(svdf_model(rng, kind), calls=8)


@pytest.mark.parametrize(
    ("target", "state_type"),
    [("micro", "INT8"), ("micro", "INT16"), ("optimized", "INT16"), ("xnnpack", "INT16")],
)
def test_int8_svdf_on_other_targets(target, state_type):
    for rng in rounds(f"svdf {target} {state_type}"):
        check(svdf_model(rng, "int8", state_type), calls=8, target=target)


def test_svdf_rank_must_divide_the_filters():
    with pytest.raises(ValidationError, match="rank 1000 does not divide"):
        load_model(svdf_model(np.random.default_rng(0), "float", rank=1000).build(), backend="numpy")


def test_state_of_another_batch_size_is_explained():
    b = Parts(np.random.default_rng(0), "float")
    b.output(b.add("RNN", b.sequence((3, 4)), *cell(b, 2, 4, 5)))
    with pytest.raises(ValidationError, match=r"a batch of 3 needs \[3, 5\]"):
        load_model(b.build(), backend="numpy")
