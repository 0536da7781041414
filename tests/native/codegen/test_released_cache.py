"""A release could cache wrong code under a valid checksum, so none of its entries may be loaded."""

import os
import subprocess
import sys

import numpy as np

from tests.support.corpus import FIXTURES
from tests.support.oracle import assert_same
from tests.test_releases import release  # noqa: F401
from tflrun import load_model
from tflrun.native.codegen.cache import CodeCache

# Its own entries, and under each of today's keys one that is not code at all.
FILL = """
import os, sys, numpy, tflrun
from tflrun.native.machine.cache import CodeCache
assert tflrun.__file__.startswith(os.getcwd())
model = tflrun.load_model("fixtures/digits_int8.tflite", backend="native")
model.invoke(numpy.load("fixtures/digit_int8.npy"))
for key in sys.argv[1:]:
    CodeCache().put(key, b"wrong")
    assert CodeCache().get(key) == b"wrong"
"""


def test_what_a_release_cached_is_not_loaded(release, folder, monkeypatch):  # noqa: F811
    found = {}

    def scores(backend):
        model = load_model(FIXTURES / "digits_int8.tflite", backend=backend)
        return model.invoke(np.load(FIXTURES / "digit_int8.npy"))[0]

    with monkeypatch.context() as patch:
        patch.setattr(CodeCache, "get", lambda _, key: found.setdefault(key))
        patch.setattr(CodeCache, "put", lambda *_: None)
        scores("native")
    packages = {"PYTHONPATH": str(release / "interpreter")}
    subprocess.run([sys.executable, "-c", FILL, *found], cwd=release, env=os.environ | packages, check=True)
    assert {CodeCache().get(key) for key in found} == {None}
    assert_same(scores("native"), scores("numpy"))
