"""Pairs of models of any size that give an alignment nothing to hold on to: no names, and like layers."""

import numpy as np

from tflparse import ir

_UNARY = "RELU", "TANH", "NEG", "ABS", "EXP", "LOG", "SIN", "COS"


def wired(operators, outputs=None):
    """A model of (name, inputs). Tensor 0 is the input, and operator n writes tensor n + 1."""
    graph = ir.Subgraph([ir.Tensor(shape=(4,)) for _ in range(len(operators) + 1)], inputs=(0,))
    graph.operators = [
        ir.Operator(name, tuple(inputs), (at,)) for at, (name, inputs) in enumerate(operators, 1)
    ]
    graph.outputs = tuple(outputs or [len(operators)])
    return ir.Model(subgraphs=[graph], buffers=[b""])


def chain(names):
    return wired([(name, [at]) for at, name in enumerate(names)])


def _one_inserted(count):
    return chain(["RELU"] * count), chain(
        ["RELU"] * (count // 2) + ["TANH"] + ["RELU"] * (count - count // 2)
    )


def _many_inserted(count):
    return chain(["RELU"] * count), chain((["RELU"] * 10 + ["TANH"]) * (count // 10))


def _many_readers(count):
    def fan(names):
        return wired([*((name, [0]) for name in names), ("ADD_N", range(1, count // 2))])

    return fan(["RELU"] * count), fan(["TANH", *["RELU"] * (count - 2), "TANH"])


def _unrelated(count):
    def tangle(seed):
        rng = np.random.default_rng(seed)
        sources = (rng.random((count, 2)) * np.arange(1, count + 1)[:, None]).astype(int).tolist()
        names = rng.choice([*_UNARY, "ADD", "MUL"], count).tolist()
        return wired([(x, at[: 1 if x in _UNARY else 2]) for x, at in zip(names, sources, strict=True)])

    return tangle(0), tangle(1)


def _many_subgraphs(count):
    def calling(callees, bodies):
        model = chain(["CALL"] * len(callees))
        for operator, callee in zip(model.subgraphs[0].operators, callees, strict=True):
            operator.options_type, operator.options = "CallOptions", {"subgraph": callee}
        model.subgraphs += [chain(body).subgraphs[0] for body in bodies]
        return model

    half = count // 2
    return calling([1] * half, [["RELU"] * half]), calling(range(1, half + 1), [["RELU"]] * half)


HARD_DIFFS = {
    "a chain of like operators, one inserted": _one_inserted,
    "the same, one inserted after every ten": _many_inserted,
    "one tensor that all read, two replaced": _many_readers,
    "one large subgraph against many small ones": _many_subgraphs,
    "two unrelated random graphs": _unrelated,
}
