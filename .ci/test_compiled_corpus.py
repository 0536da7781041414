"""The corpus's core and MLPerf networks, compiled, on two threads. Its own runner needs Unix signals."""

import pytest

import tflrun
from tests.native.runtime.test_threads import shared_calls  # noqa: F401
from tests.support.corpus import cases
from tests.support.native import backends_used, compiled_runs
from tests.support.oracle import assert_same
from tflparse import TflError, UnsupportedError

MLPERF = {case.name: case for case in cases("models") if case.name.startswith("mlperf")}
CORE = {case.name: case for case in cases("core")}


@pytest.fixture(autouse=True, scope="module")
def _two_cores_and_an_empty_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFLRUN_CACHE", str(tmp_path_factory.mktemp("code")))
        patch.setattr("os.cpu_count", lambda: 2)
        yield


def backends_for(case):
    """Of a model that gives the case's outputs."""
    model = tflrun.load_model(case.model, backend="native", threads=2)
    assert case.runs
    for inputs, outputs in case.runs:
        for got, want in zip(model.invoke(*inputs), outputs, strict=True):
            if want.dtype.kind in "iu" and case.info.get("int_tol"):
                assert got.dtype == want.dtype
                assert_same(got.astype(float), want.astype(float), 0, case.info["int_tol"])
            else:
                assert_same(got, want, case.info.get("rtol", 0), case.info.get("atol", 0))
    return set(backends_used(model, *inputs))


@pytest.mark.parametrize("name", [name for name, case in CORE.items() if case.expect == "outputs"])
def test_core(name):
    has_no_lowering = name.startswith("l2_normalization_zeros_quant8")
    assert backends_for(CORE[name]) == {"native"} or has_no_lowering


@pytest.mark.parametrize("name", [name for name, case in CORE.items() if case.expect != "outputs"])
def test_core_refusals(name):
    with pytest.raises(TflError) as caught:
        tflrun.load_model(CORE[name].model, backend="native", threads=2)
    assert not isinstance(caught.value, UnsupportedError)


@pytest.mark.parametrize("name", MLPERF)
def test_mlperf(name):
    assert backends_for(MLPERF[name]) == {"native"}


@pytest.mark.parametrize("name", ["mlperf_ic_large_float", "mlperf_ic_large_int8"])
def test_both_threads_take_part(name, shared_calls):  # noqa: F811
    with compiled_runs() as runs:
        backends_for(MLPERF[name])
    assert [run.threads for run in runs] == [2]
    assert shared_calls and all(len(call.threads) == 2 for call in shared_calls)
