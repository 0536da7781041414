import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.support.corpus import FIXTURES
from tests.support.feeding import FLOAT_DIGITS, INT8_DIGITS, identity, saved
from tests.support.platforms import windows_has_no
from tflrun.cli import main

DIGITS = FIXTURES / "digits_test.npz"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        assert main(["eval", *map(str, arguments), "--backend", "numpy"]) == 0
        return capsys.readouterr()

    return run


def test_the_report(run):
    output = run(INT8_DIGITS, DIGITS, "--against", FLOAT_DIGITS, "--top", 10, "--progress")
    lines = [" ".join(line.split()) for line in output.out.splitlines()]
    assert lines[:3] == ["300 samples", "top-1 98.67% (296)", "top-10 100.00% (300)"]
    assert lines[3].startswith("agreement") and "6 six . 1 . . . . 28 . . ." in lines
    assert "0/300" in output.err


@pytest.mark.parametrize(
    "arguments", ["x.npy --truth y.npy", "--input image=x.npy --truth y.txt", "x.npy --labels y.npy"]
)
def test_true_classes_from_a_file_of_their_own(run, arguments):
    with np.load(DIGITS) as digits:
        np.save("x.npy", digits["x"])
        np.save("y.npy", digits["y"])
        np.savetxt("y.txt", digits["y"], "%d", newline="\r\n")
    report = json.loads(run(FLOAT_DIGITS, *arguments.split(), "--json").out)
    assert (report["samples"], report["top1"], np.trace(report["confusion"])) == (300, 296 / 300, 296)


def test_many_classes_give_the_commonest_mistakes_and_skips_are_told(run):
    np.savez("set.npz", x=np.eye(30)[[*range(30), 4, 4, 0]], y=[*range(30), 9, 9, -1])
    output = run(saved(identity([1, 30]), "m.tflite"), "set.npz")
    assert output.out.startswith("32 samples, 1 skipped") and output.out.split()[-3:] == ["9", "4", "2"]
    assert "skipped sample 32: the true class is -1" in output.err


@windows_has_no("killpg")
def test_ctrl_c_stops_the_workers_and_leaves_no_file(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((200_000, 64), np.uint8))
    arguments = [
        FLOAT_DIGITS,
        "x.npy",
        "--jobs",
        "2",
        "--predictions",
        "p.csv",
        "--progress",
        "--backend",
        "numpy",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "tflrun", "eval", *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        shown = b""
        while shown.count(b"/200000") < 2 and (more := process.stderr.read1()):
            shown += more
        os.killpg(process.pid, signal.SIGINT)
        rest = process.stderr.read()  # ends only when every worker has
    assert process.returncode == 130 and rest.endswith(b"tflrun: error: interrupted\n")
    assert b"Traceback" not in rest and os.listdir(tmp_path) == ["x.npy"]
