import numpy as np
import pytest

from tests.support.oracle import IN_LITERT, assert_calls_match_litert, rounds
from tests.support.recurrent import Parts, Sizes, bidirectional_rnn_model, coin, rnn_model, svdf_model
from tflparse import ValidationError
from tflrun import load_model

KINDS = ["float", "hybrid"]


def check(b, calls=3, **keywords):
    assert_calls_match_litert(b.build(), b.calls(calls), rtol=1e-4, atol=2e-5, **keywords)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("time_major", [None, False, True])
def test_rnn(kind, time_major):
    for rng in rounds(f"rnn {kind} {time_major}"):
        options = {} if time_major is None else {"time_major": time_major}
        check(rnn_model(rng, kind, Sizes.up_to(rng, 4, 3, 19, 19, 1), **options))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("second", ["absent", "weighted", "backward"])
def test_bidirectional_rnn(kind, second):
    for rng in rounds(f"bidirectional rnn {kind} {second}"):
        sizes, merged = Sizes.up_to(rng, 4, 3, 8, 8, 8), coin(rng)
        time_major = second == "backward" or coin(rng)  # batch-major, LiteRT feeds the wrong input backwards
        if kind == "hybrid" and time_major:
            # LiteRT repeats such a sequence once for each step, and may crash on a batch.
            sizes = sizes._replace(steps=1, batch=1)
        check(bidirectional_rnn_model(rng, kind, second, sizes, time_major=time_major, merge_outputs=merged))


@pytest.mark.parametrize("kind", [*KINDS, "int8"])
def test_svdf(kind):
    for rng in rounds(f"svdf {kind}"):
        check(svdf_model(rng, kind), calls=8)


@pytest.mark.parametrize(
    ("target", "state_type"),
    [("micro", "INT8"), ("micro", "INT16"), *((target, "INT16") for target in IN_LITERT[1:])],
)
def test_int8_svdf_on_other_targets(target, state_type):
    for rng in rounds(f"svdf {target} {state_type}"):
        check(svdf_model(rng, "int8", state_type), calls=8, target=target)


def test_svdf_rank_must_divide_the_filters():
    with pytest.raises(ValidationError, match="rank 1000 does not divide"):
        load_model(svdf_model(np.random.default_rng(0), "float", rank=1000).build(), backend="numpy")


def test_state_of_another_batch_size_is_explained():
    b = Parts(np.random.default_rng(0), "float")
    b.output(b.add("RNN", b.sequence((3, 4)), *b.rnn_parameters(2, 4, 5)))
    with pytest.raises(ValidationError, match=r"a batch of 3 needs \[3, 5\]"):
        load_model(b.build(), backend="numpy")
