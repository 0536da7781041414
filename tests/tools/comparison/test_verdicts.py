"""Sound rewrites pass and damage fails, in both orders. TFLRUN_VERDICT_SEEDS asks for more of each."""

import collections
import contextlib
import os

import numpy as np
import pytest

import tflparse
from tests.support import corpus
from tests.support.damages import DAMAGES
from tests.support.debugging import DIGIT, FLOAT, INT8, load
from tests.support.rewrites import REWRITES
from tests.support.surgery import Patient, Unsuited
from tflrun import compare

SEEDS = range(int(os.environ.get("TFLRUN_VERDICT_SEEDS", 0)))
QUICK = [
    ("ic_float", "ic_float"),
    ("ic_int8", "ic_int8"),
    ("kws_float", "kws_int8"),
    ("net_unet", "net_unet"),
]
FORMATS = ("float", "float"), ("int8", "int8"), ("float", "int8")
CIRCLE = (
    "bert",
    "gpt2",
    "lenet",
    "llama_rms_norm",
    "lstm_unrolled",
    "resnet_like",
    "style_instance_norm",
    "vit",
)
ALL = [
    *((f"{task}_{one}", f"{task}_{other}") for task in ("ad", "ic", "kws", "vww") for one, other in FORMATS),
    *((f"net_{name}",) * 2 for name in (*CIRCLE, "unet")),
]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def case(name):
    return corpus.case("circle", name) if name.startswith("net_") else corpus.case("models", f"mlperf_{name}")


def real_outputs(model, inputs):
    return [np.asarray(x, np.float64) for x in model.invoke(*inputs, quantize=True)]


def change(before, after):
    """The largest, as a share of the outputs' size. Plain calls say what an edit did, without `compare`."""
    if [x.shape for x in before] != [x.shape for x in after]:
        return np.inf
    return max(
        np.nan_to_num(abs(x - y).max() / abs(x).max(), nan=np.inf) for x, y in zip(before, after, strict=True)
    )


def judge_edits(reference, base, inputs, seeds):
    """Returns how often each kind of edit had a place in the network."""
    tried, sound = collections.Counter(), real_outputs(load(base), inputs)
    for edit in (*REWRITES, *DAMAGES):
        for seed in seeds:
            patient = Patient(base, seed)
            try:
                culprit = edit(patient)
            except Unsuited:
                break
            edited, which = load(patient.model), (edit.__name__, seed)
            moved = change(sound, real_outputs(edited, inputs))
            if edit in REWRITES:
                assert moved < 0.02, which
            elif moved < 1e-4:
                continue  # harmless on this input, as a factor before a normalisation is
            results = compare(reference, edited, *inputs), compare(edited, reference, *inputs)
            assert [result.passed for result in results] == [edit in REWRITES] * 2, which
            assert not culprit or results[0].worst.operator_index == patient.place(culprit), which
            tried[edit] += 1
    return tried


@pytest.mark.parametrize(("reference", "base"), [(FLOAT, FLOAT), (INT8, INT8), (FLOAT, INT8)], ids=range(3))
def test_the_digit_classifier(reference, base):
    assert len(judge_edits(load(reference), tflparse.parse(base), [np.load(DIGIT)], SEEDS or [0])) >= 15


@pytest.mark.parametrize(("reference", "base"), ALL if SEEDS else QUICK)
def test_real_networks(reference, base):
    inputs = case(reference.replace("int8", "float")).runs[0].inputs
    tried = judge_edits(load(case(reference).model), tflparse.parse(case(base).model), inputs, SEEDS or [0])
    assert min(len(tried.keys() & kinds) for kinds in (REWRITES, DAMAGES)) >= 5


def test_every_kind_of_edit_has_a_place_in_mlperfs_resnet_or_keyword_spotter():
    models = [tflparse.parse(case(name).model) for name in ("ic_float", "ic_int8", "kws_float")]

    def suits(edit, model):
        with contextlib.suppress(Unsuited):
            edit(Patient(model, 0))
            return True

    assert all(any(suits(edit, model) for model in models) for edit in (*REWRITES, *DAMAGES))
