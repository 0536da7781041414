import numpy as np
import pytest

from tests.support.attention import REMOVING, random_attention
from tests.support.graphs import assert_fuses, assert_unchanged, prepared
from tests.support.native import assert_native_matches_numpy, fenced, on_cpu, plan_used
from tests.support.oracle import assert_same, rounds, run_litert
from tflparse import Builder
from tflparse.dtypes import numpy_dtype
from tflrun import load_model
from tflrun.forms.attention import Attention
from tflrun.native.compiler import can_compile
from tflrun.native.cpu import available_cpus
from tflrun.passes import OPTIMIZING, apply
from tflrun.passes.fusion.attention import fuse_attention


def plain(b, keys=40, masked=True):
    q, k, v = b.input([1, 2, 3, 8]), b.input([1, keys, 2, 8]), b.input([1, keys, 2, 8])
    k, v = (b.add("TRANSPOSE", x, [0, 2, 1, 3]) for x in (k, v))
    scores = b.add("BATCH_MATMUL", q, k, adj_y=True)
    weights = b.add("SOFTMAX", b.add("ADD", scores, b.input([3, keys])) if masked else scores, beta=1.0)
    return b.add("BATCH_MATMUL", weights, v), weights, k


def optimized(model):
    return apply(OPTIMIZING, model.runtime.declared[0].changed(can_compile=can_compile))


def test_operators_become_one_node_that_reads_the_caches_where_they_lie():
    b = Builder()
    fused = assert_fuses(
        fuse_attention, prepared(b, plain(b)[0]), "TRANSPOSE+TRANSPOSE+BATCH_MATMUL+ADD+SOFTMAX+BATCH_MATMUL"
    )
    assert fused.nodes[0].form.keys.layout.steps == (16, 1)


def test_a_value_that_is_needed_elsewhere_is_kept():
    b = Builder()
    assert_unchanged(fuse_attention, prepared(b, *plain(b)[:2]))
    b = Builder()
    graph = prepared(b, *plain(b, masked=False)[::2])
    assert_fuses(fuse_attention, graph, "TRANSPOSE", "TRANSPOSE+BATCH_MATMUL+SOFTMAX+BATCH_MATMUL")


@pytest.mark.parametrize("part", range(8))
def test_random_graphs_are_fused_and_agree_with_numpy_traces_and_litert(part):
    cpus = available_cpus()
    for rng in rounds(f"attention {part}"):
        ir, inputs = random_attention(rng)
        assert_native_matches_numpy(ir, *inputs, cpus=[cpus[-1 - part % len(cpus)]], atol=2e-5)
        model = load_model(ir, backend="native", threads=2)
        assert isinstance(optimized(model).nodes[-1].form, Attention)
        assert_same(model.invoke(*inputs), run_litert(ir, *inputs, resolver="xnnpack"), 1e-5, 2e-5)


@pytest.fixture(scope="module")
def model():
    b = Builder()
    b.output(plain(b)[0])
    return load_model(b.build(), backend="native")


def inputs_with(removing, first=10, stop=25):
    rng = np.random.default_rng(0)
    mask = np.full((3, 40), removing, np.float32)
    mask[:, first:stop] = 0
    return *(rng.normal(size=x).astype(np.float32) for x in ([1, 2, 3, 8], *[[1, 40, 2, 8]] * 2)), mask


@pytest.mark.parametrize("removing", REMOVING)
def test_removed_rows_are_skipped(model, removing):
    q, k, v, mask = inputs_with(removing)
    (want,) = model.invoke(q, k, v, mask)
    k[:, :10] = k[:, 25:] = v[:, :10] = v[:, 25:] = np.nan
    assert model.invoke(q, k, v, mask)[0].tobytes() == want.tobytes()
    assert plan_used(model, q, k, v, mask).whole


@pytest.mark.parametrize("removing", [-1e30, -1e9, -1e4, -1001])
def test_a_score_that_outweighs_its_mask_counts(model, removing):
    q, k, v, mask = inputs_with(removing)
    k[0, 30] = q[0, :, 0] * -removing
    (got,) = model.invoke(q, k, v, mask)
    assert np.array_equal(got[0, :, 0], v[0, 30])
    assert got.tobytes() == model.trace(q, k, v, mask)[model.outputs[0].index].tobytes()


@pytest.mark.parametrize("part", range(4))
def test_half_types_are_fused_with_their_roundings(part):
    dtype, cpus = numpy_dtype("BFLOAT16" if part == 3 else "FLOAT16"), available_cpus()
    for rng in rounds(f"half attention {part}"):
        ir, inputs = random_attention(rng, dtype=dtype)
        with on_cpu(cpus[-1 - part % len(cpus)]), fenced():
            model = load_model(ir, backend="native")
            assert (
                model.invoke(*inputs)[0].tobytes() == model.trace(*inputs)[model.outputs[0].index].tobytes()
            )
        (form,) = (x.form for x in optimized(model).nodes if isinstance(x.form, Attention))
        assert form.values.source.dtype == dtype
