"""Prepared graphs that no pass has touched, to try passes and the compiler on."""

import numpy as np

from tests.support.oracle import random_values
from tflparse import Limits
from tflrun import load_model
from tflrun.native.compiler import Compiler, can_compile
from tflrun.native.cpu import host_cpu
from tflrun.prepare.graph import Graph
from tflrun.prepare.state import State
from tflrun.prepare.weights import WeightStore


def prepared(builder, *outputs):
    """The graph for the declared shapes, as the compiled backend gets it."""
    builder.output(*outputs)
    model = load_model(builder.build(), backend="numpy")
    declared = model.runtime.declared[0]
    graph = Graph(declared.inputs, declared.nodes, declared.outputs, can_compile)
    graph.model = model  # which the nodes need
    return graph


def compiler(threads=1):
    return Compiler(host_cpu(), threads, State(lambda *_: None), Limits(), WeightStore(), {}, lambda _: None)


def operators(graph):
    """For each node, the operators that it stands for."""
    return ["+".join(member.op.name for member in node.members or [node]) for node in graph.nodes]


def assert_fuses(fusion, graph, *after):
    """The pass gives these nodes, changes no bit, and leaves alone a graph that will not be compiled."""
    fused = fusion(graph)
    assert operators(fused) == list(after)
    assert operators(fusion(Graph(graph.inputs, graph.nodes, graph.outputs))) == operators(graph)
    rng = np.random.default_rng(0)
    arrays = [random_values(rng, x.shape, x.type) for x in graph.inputs]
    want, got = ([y.tobytes() for y in compiler().compile(g).call(tuple(arrays))] for g in (graph, fused))
    assert got == want
    return fused


def assert_unchanged(fusion, graph):
    assert fusion(graph).nodes == graph.nodes


def convolve(b, x, shape, name="CONV_2D", **options):
    """A float layer with random weights of this shape."""
    weights = np.random.default_rng(shape).normal(0, 0.3, shape).astype(np.float32)
    return b.add(name, x, weights, **{"stride_h": 1, "stride_w": 1, "padding": "SAME", **options})
