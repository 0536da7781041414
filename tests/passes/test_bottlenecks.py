from tests.support.graphs import assert_fuses, assert_unchanged, compiler, convolve, prepared
from tflparse import Builder
from tflrun.passes.fusion import fuse_bottlenecks, fuse_epilogues


def network(height=44, width=48, size=1):
    b = Builder()
    expanded = convolve(b, b.input([1, height, width, 8]), (32, size, size, 8))
    filtered = convolve(b, expanded, (1, 3, 3, 32), "DEPTHWISE_CONV_2D")
    return b, expanded, filtered, convolve(b, filtered, (32, 1, 1, 32))


def kernels(graph):
    return [call.generator.__name__ for call in compiler().compile(graph).calls if call.origin.nodes]


def test_three_layers_become_one_call():
    b, *_, y = network()
    fused = assert_fuses(fuse_bottlenecks, prepared(b, y), "CONV_2D+DEPTHWISE_CONV_2D+CONV_2D")
    assert kernels(fused) == ["bottleneck"]


def test_rows_too_short_for_a_tile_get_separate_calls():
    b, *_, y = network(height=1100, width=2)
    fused = assert_fuses(fuse_bottlenecks, prepared(b, y), "CONV_2D+DEPTHWISE_CONV_2D+CONV_2D")
    assert kernels(fused) == ["gemm", "depthwise", "gemm"]


def test_a_larger_filter_stays_out():
    b, *_, y = network(size=2)
    assert_fuses(fuse_bottlenecks, prepared(b, y), "CONV_2D", "DEPTHWISE_CONV_2D+CONV_2D")


def test_a_tensor_that_is_also_the_residual_is_stored():
    b, _, filtered, y = network()
    graph = fuse_epilogues(prepared(b, b.add("ADD", y, filtered)))
    assert_fuses(fuse_bottlenecks, graph, "CONV_2D+DEPTHWISE_CONV_2D", "CONV_2D+ADD")


def test_small_tensors_and_those_needed_elsewhere_stay():
    b, *_, y = network(height=8)
    assert_unchanged(fuse_bottlenecks, prepared(b, y))
    assert_unchanged(fuse_bottlenecks, prepared(*network()))
