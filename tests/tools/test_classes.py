"""Which outputs `--top` and `eval` take for class scores."""

import numpy as np
import pytest

from tests.support.feeding import saved
from tflparse import Builder
from tflrun.cli import main

PICTURE = [1, 96, 96, 3]


def giving(*outputs, takes=PICTURE):
    """An output is a shape, then the operators that lead to it; a number is the value they start from."""
    b = Builder()
    b.input(takes)
    for shape, *steps in outputs:
        value = steps.pop(0) if steps and isinstance(steps[0], int) else 1
        y = b.add("ABS", np.full(shape, value, "f"))
        for step in steps:
            if step == "ARG_MAX":
                y = b.add(step, y, np.array(-1, np.int32), type="INT32", output_type="INT32")
            elif step == "TOPK_V2":
                b.operator(step, [y, np.array(3, np.int32)], [y := b.tensor(), b.tensor(type="INT32")])
            elif step == "logits":
                y = b.add("NEG", y, name=step)
            else:
                y = b.add(step, y, **{"beta": 1.0} if step == "SOFTMAX" else {})
        b.output(y)
    return b.build()


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(model, *flags, command="run"):
        flags = flags or ["--random", "--top", "1"]
        status = main([command, saved(model, "m.tflite"), *flags, "--backend", "numpy"])
        return status, *capsys.readouterr()

    return run


REFUSED = {
    "896 anchors": giving([[1, 896, 16]], [[1, 896, 1]]),
    "1,917 anchors": giving([[1, 1917, 1, 4]], [[1, 1917, 21], "SOFTMAX"]),
    "50 anchors": giving([[1, 50, 4]], [[1, 50, 92], "logits"], [[1], "LOGISTIC"]),
    "600 anchors": giving([[1, 600, 4]], [[1, 600], "LOGISTIC"], [[1, 600]]),
    "300 anchors": giving([[300, 4]], [[300], "LOGISTIC"]),
    "each of 896 places": giving([[1, 896, 1], "LOGISTIC"]),
    "84 rows of 189": giving([[1, 84, 189]]),
    "20 rows of 7": giving([[20, 7]]),
    "a segmentation": giving([[1, 96, 96, 2], "SOFTMAX"]),
    "as a segmentation": giving([[1, 48 * 48, 2], "SOFTMAX"]),
    "segmentation,": giving([[48, 48], "LOGISTIC"]),
    "a mask": giving([[1, 96 * 96], "LOGISTIC"]),
    "a reconstruction": giving([[1, 640]], takes=[-1, 640]),
    "already chosen": giving([[1, 50, 20], "ARG_MAX"]),
    "already sorted": giving([[1, 20], "TOPK_V2", "LOGISTIC"]),
    "an embedding": giving([[1, 40], "L2_NORMALIZATION"]),
    "in pixels": giving([[1, 63], 90], [[1, 1], "LOGISTIC"], [[1, 63]]),
    "a single value": giving([[1, 1]]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_top_refuses_what_is_no_class_scores(run, cause):
    status, out, err = run(REFUSED[cause])
    assert (status, out) == (1, "") and cause in err and "--output" in err


@pytest.mark.parametrize(
    ("model", "rows", "is_doubted"),
    [
        (giving([[1, 10], "SOFTMAX"], [[1, 96, 96, 1]]), 1, False),
        (giving([[1, 10], "SOFTMAX"], [[1, 4], 90]), 1, False),
        (giving([[1, 1], "LOGISTIC"]), 1, False),
        (giving([[1, 10]]), 1, True),
        (giving([[1, 10, 1, 1]]), 1, True),
        (giving([[8, 10], "SOFTMAX"], [[8, 4], "SOFTMAX"], takes=[8, 32, 32, 3]), 16, False),
        (giving([[6, 521], "LOGISTIC"], takes=[48000]), 6, False),
        (giving([[6, 521], "LOGISTIC"], takes=[1, 96, 64, 1]), 6, False),
        (giving([[1, 50, 20], "SOFTMAX"], takes=[1, 200, 50, 1]), 50, False),
        (giving([[1, 1, 256], "logits"], [[1, 256, 4]], takes=[1, 1, 256]), 1, False),
        (giving([[1, 7, 256], "logits"], takes=[1, 7]), 7, False),
    ],
)
def test_top_lists_classes_for_each_sample_frame_or_token(run, model, rows, is_doubted):
    status, out, err = run(model)
    assert (status, out.count("class 0"), "only if it holds logits" in err) == (0, rows, is_doubted)


def test_labels_outweigh_a_hint_but_not_anchors(run, tmp_path):
    (tmp_path / "names.txt").write_text("".join(f"name{number}\n" for number in range(21)))
    flags = "--random", "--top", "1", "--labels", "names.txt"
    assert run(giving([[1, 21, 1]]), *flags) == (0, "name0  1.0000  class 0\n", "")
    assert "21 labels" in run(giving([[1, 30, 1]]), *flags)[2]
    assert run(REFUSED["1,917 anchors"], *flags)[0] == 1


def test_eval_refuses_anchors(run):
    np.save("x.npy", np.zeros(PICTURE, "f"))
    model = giving([[1, 896, 1]], [[1, 896, 16]])
    status, _, err = run(model, "x.npy", "--against", "m.tflite", command="eval")
    assert status == 1 and "896 anchors" in err
