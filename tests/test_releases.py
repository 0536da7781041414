"""What a release's manual shows keeps working, and what was stored with it opens."""

import importlib
import inspect
import io
import os
import pickle
import re
import subprocess
import sys
import zipfile
from functools import reduce

import numpy as np
import pytest

import tflparse
import tflrun
from tests.support.corpus import FIXTURES, REPOSITORY
from tests.support.examples import examples, run_examples
from tests.support.oracle import assert_same

RELEASES = ["5db0477"]
STORE = """
import os, pickle, numpy, tflparse, tflrun
assert tflrun.__file__.startswith(os.getcwd())
model = tflrun.load_model("fixtures/digits_int8.tflite", backend="numpy")
trace = model.trace(numpy.load("fixtures/digit_int8.npy"), internals=True)
for name in "saved.tflite", "saved.circle", "saved.json":
    tflparse.save(model.ir, name)
for name in "trace.npz", "trace":
    tflrun.save_trace(trace, name)
with open("pickled", "wb") as file:
    pickle.dump([model, trace, model.infer_shapes()], file)
"""


@pytest.fixture(params=RELEASES)
def release(request, tmp_path):
    """A folder with its files."""
    command = ["git", "-C", REPOSITORY, "archive", "--format=zip", request.param]
    try:
        archive = subprocess.check_output(command)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"git does not have the commit {request.param}")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path / "release")
    return tmp_path / "release"


def test_the_examples_of_a_release_still_run(release, tmp_path, monkeypatch):
    assert examples((release / "docs/guide.md").read_text("utf-8"))
    for page in [release / "README.md", *release.glob("docs/*.md")]:
        run_examples(page.read_text("utf-8"), tmp_path / page.name, monkeypatch)


def test_the_names_and_keywords_of_a_release_stay(release):
    reference, _, _ = (release / "docs/api.md").read_text("utf-8").partition("## Environment")
    cells = " ".join(re.findall(r"^\| (`.*?) \|", reference, re.MULTILINE))
    listed = re.findall(r"`([\w.]+)(?:\((.*?)\))?`", cells)
    assert len(listed) > 35
    model = tflrun.load_model(FIXTURES / "digits_int8.tflite")
    for name, arguments in listed:
        first, *others = name.split(".")
        if first == "tflparse":
            importlib.import_module(name)
            continue
        found = model if others else getattr(tflrun, first, None) or getattr(tflparse, first)
        found = reduce(getattr, others, found)
        if wanted := re.findall(r"(\w+)=", arguments):
            assert [x for x in inspect.signature(found).parameters if x in wanted] == wanted, name


def test_what_a_release_stored_opens(release):
    packages = {"PYTHONPATH": str(release / "interpreter")}
    subprocess.run([sys.executable, "-c", STORE], cwd=release, env=os.environ | packages, check=True)
    model, trace, shapes = pickle.loads((release / "pickled").read_bytes())
    x = np.load(FIXTURES / "digit_int8.npy")
    want = tflrun.load_model(FIXTURES / "digits_int8.tflite").trace(x)
    for each in [
        model,
        *(tflrun.load_model(release / f"saved.{end}") for end in ("tflite", "circle", "json")),
    ]:
        assert_same(each.invoke(x)[0], want["scores"], 0, 0)
    for each in [trace, *(tflrun.load_trace(release / name) for name in ("trace.npz", "trace"))]:
        assert [each.name(tensor) for tensor in each] == [want.name(tensor) for tensor in want]
        assert_same(list(each.values()), list(want.values()), 0, 0)
    assert shapes["scores"] == (1, 10)
