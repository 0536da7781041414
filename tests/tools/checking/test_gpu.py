"""The GPU delegate's rules from both sides, and the pieces that its refusals make."""

import json
import random

import numpy as np
import pytest

import tflparse
from tests.support import corpus
from tests.tools.checking.test_nnapi import BOOL, F16, F32, I8, I16, I32, I64, IMAGE, build, t
from tflparse import Builder
from tflrun import check_model
from tflrun.cli import main

X, MATRIX = t(), t(shape=(2, 2))
FILTER = np.ones((1, 1, 1, 2), np.float32)
STEPS = {"stride_h": 1, "stride_w": 1}
DEPTHWISE = STEPS | {"depth_multiplier": 1}


def ints(*values):
    return np.array(values, np.int32)


def ones(*shape):
    return np.ones(shape, np.float32)


ONE_HOT = [t(I32, (3,)), ints(2), ones(), ones()]
STRIDED = [X, ints(0, 0, 0, 0), ints(*IMAGE), ints(1, 1, 1, 1)]
# An operator that is taken; then a change to its inputs (by position) or options, and why that is refused.
CASES = [
    ("ABS", [X], X, {}, {0: ones(*IMAGE)}, "must be computed"),
    ("SUB", [X, ones(2)], X, {}, {0: ones(*IMAGE)}, "must be computed"),
    ("SUB", [X, X], X, {}, {"fused_activation_function": "SIGN_BIT"}, "TANH, not SIGN_BIT"),
    ("ADD", [X, t(shape=(4, 2))], X, {}, {1: t(shape=(4, 3))}, "do not broadcast"),
    ("ADD_N", [X, X], X, {}, {2: X}, "inputs must be 2, not 3"),
    ("RESHAPE", [X, ints(32)], t(shape=(32,)), {}, {1: t(I32, (1,))}, "all inputs but 1 must be constants"),
    ("MEAN", [X, ints(1)], X, {}, {1: t(I32, (1,))}, "axes must be a constant"),
    ("SUM", [X, ints(1)], X, {}, {1: np.array([1], np.int64)}, "INT32, not INT64"),
    ("CONV_2D", [X, t(shape=(1, 1, 1, 2)), ones(1)], X, STEPS, {2: t(shape=(1,))}, "all inputs but 2"),
    ("CONV_2D", [X, FILTER, ones(1)], X, STEPS, {"stride_h": 0}, "stride_h must be at least 1"),
    ("DEPTHWISE_CONV_2D", [X, FILTER], X, DEPTHWISE, {"depth_multiplier": 0}, "depth_multiplier is 0"),
    ("DEPTHWISE_CONV_2D", [X, FILTER, ones(2)], X, DEPTHWISE, {2: None}, "must have 2 values"),
    ("FULLY_CONNECTED", [MATRIX, MATRIX], MATRIX, {}, {0: ones(2, 2)}, "cannot be a constant"),
    ("SOFTMAX", [X], X, {"beta": 1.0}, {"beta": 0.5}, "beta must be 1, not 0.5"),
    ("SPACE_TO_DEPTH", [X], X, {"block_size": 2}, {"block_size": 1}, "at least 2"),
    ("CAST", [t(I32)], X, {}, {0: t(I64)}, "INT64 cannot be cast to FLOAT32"),
    ("DEQUANTIZE", [t(I8)], X, {}, {0: t(I16, scale=0.5)}, "cannot be INT16"),
    ("GATHER", [X, ints(0)], X, {}, {1: ints([0])}, "rank 1, not 2"),
    ("PAD", [X, np.zeros((4, 2), np.int32)], X, {}, {1: np.zeros((2, 2), np.int32)}, "[3,2] or [4,2]"),
    ("MIRROR_PAD", [X, np.zeros((4, 2), np.int32)], X, {}, {"mode": "SYMMETRIC"}, "must be REFLECT"),
    ("STRIDED_SLICE", STRIDED, X, {}, {"shrink_axis_mask": 1}, "shrink_axis_mask must be 0"),
    ("SLICE", STRIDED[:3], X, {}, {0: MATRIX}, "rank 3 or 4, not 2"),
    ("SELECT_V2", [t(BOOL), X, ones(1)], X, {}, {2: ones(2)}, "must have shape [1,4,4,2], not [2]"),
    ("SELECT", [t(BOOL, (2, 2)), ones(2, 2), ones(2, 2)], MATRIX, {}, {1: MATRIX}, "rank 2 must be"),
    ("ONE_HOT", ONE_HOT, t(shape=(3, 2)), {"axis": -1}, {"axis": 0}, "axis must be -1"),
    ("ONE_HOT", ONE_HOT, t(shape=(3, 2)), {"axis": -1}, {0: t(I32, (2, 3))}, "only the last dimension"),
    ("CUMSUM", [X, ints(1)], X, {}, {0: t(I32)}, "FLOAT32 or FLOAT16, not INT32"),
    ("EMBEDDING_LOOKUP", [t(I32, (2,)), ones(5, 2)], MATRIX, {}, {1: ones(5)}, "rank 2 or more"),
    ("DYNAMIC_UPDATE_SLICE", [X, X, t(I32, (4,))], X, {}, {1: MATRIX}, "the input's type and rank"),
    ("BITCAST", [t(I8, (3, 4))], t(I32, (3,)), {}, {0: t(I8, (3, 2))}, "[3,4], not [3,2]"),
    (
        "RESIZE_BILINEAR",
        [X, ints(4, 4)],
        X,
        {"align_corners": True},
        {"half_pixel_centers": True},
        "exclude each other",
    ),
]


@pytest.mark.parametrize(("name", "inputs", "output", "options", "change", "reason"), CASES)
def test_each_rule_from_both_sides(name, inputs, output, options, change, reason):
    assert check_model(build(name, inputs, output, **options), "gpu").operators[0].supported
    inputs = dict(enumerate(inputs)) | {key: value for key, value in change.items() if isinstance(key, int)}
    options = options | {key: value for key, value in change.items() if isinstance(key, str)}
    report = check_model(build(name, inputs.values(), output, **options), "gpu")
    assert not report.ok and not report.operators[0].supported
    assert reason in report.operators[0].reason


@pytest.mark.parametrize(("name", "inputs", "output", "options"), [case[:4] for case in CASES])
def test_lost_operands_get_a_verdict(name, inputs, output, options):
    for kept in range(len(inputs)):
        for rest in [], [None] * (len(inputs) - kept):
            report = check_model(build(name, inputs[:kept] + rest, output, **options), "gpu")
            assert [piece.operators for piece in report.pieces] == [[0]]


@pytest.mark.parametrize(
    ("name", "inputs", "version", "warning"),
    [
        ("ADD", [X, X], 2, None),
        ("ADD", [X, X], 3, "up to version 2, not 3"),
        ("ADD", [t(I32), t(I32)], 1, "does not compute it in INT32"),
        ("ABS", [t(shape=(1, 1, 1, 1, 2))], 1, "rank 5"),
        ("MUL", [X, t(shape=(1, 2))], 1, None),
        ("MUL", [X, t(shape=(4, 2))], 1, "does not broadcast [4,2] to [1,4,4,2]"),
        ("SLICE", [X, t(I32, (4,)), ints(*IMAGE)], 1, "does not compute it in INT32"),
        ("CEIL", [X], 1, "lacks this operator"),
    ],
)
def test_the_classic_delegate_takes_less(name, inputs, version, warning):
    model = build(name, inputs, inputs[0])
    model.subgraphs[0].operators[0].version = version
    report = check_model(model, "gpu")
    assert report.ok and [warning in each.message for each in report.problems] == [True] * bool(warning)


def test_buffer_0_holds_no_constant():
    model = build("RESHAPE", [X, ints(32)], t(shape=(32,)))
    sizes = model.subgraphs[0].tensors[model.subgraphs[0].operators[0].inputs[1]]
    model.buffers[0], sizes.buffer = model.data(sizes), 0
    assert "must be constants" in check_model(model, "gpu").operators[0].reason


def graph_of(*operators):
    """Each is a name and the numbers of its inputs: 0 is the graph's, and n the output of the n-th."""
    b = Builder()
    values = [b.input(**X)]
    for name, *sources in operators:
        values.append(b.tensor(**X))
        b.operator(name, [values[source] for source in sources], [values[-1]])
    b.output(values[-1])
    return b.build()


def cut(model):
    return [(piece.on_gpu, piece.operators) for piece in check_model(model, "gpu").pieces]


def test_a_side_runs_all_that_it_can_before_the_other():
    model = graph_of(("ABS", 0), ("ZEROS_LIKE", 1), ("NEG", 1), ("ZEROS_LIKE", 3), ("ADD", 2, 4))
    assert cut(model) == [(True, [0, 2]), (False, [1, 3]), (True, [4])]


@pytest.mark.parametrize("seed", range(20))
def test_pieces_are_those_of_taking_turns(seed):
    rng = random.Random(seed)
    operators = [
        (rng.choice(["ADD", "ADD", "BITWISE_XOR"]), rng.randint(0, count), rng.randint(0, count))
        for count in range(20)
    ]
    done, expected, on_gpu = {0}, [], operators[0][0] == "ADD"
    while len(done) <= len(operators):
        expected.append((on_gpu, []))
        for index, (name, *sources) in enumerate(operators):
            if index + 1 not in done and (name == "ADD") == on_gpu and done.issuperset(sources):
                done.add(index + 1)
                expected[-1][1].append(index)
        on_gpu = not on_gpu
    assert cut(graph_of(*operators)) == expected


@pytest.mark.parametrize(
    ("last", "expected"),
    [("ABS", [(True, [0, 1, 2, 3])]), ("ZEROS_LIKE", [(False, [0, 1]), (True, [2]), (False, [3])])],
)
def test_float16_weights_count_as_constants(last, expected):
    b = Builder()
    x, weights, bias = b.input(**X), b.tensor(**t(F32, (2, 1, 1, 2))), b.tensor(**t(F32, (2,)))
    y, z = b.tensor(**X), b.tensor(**X)
    b.operator("DEQUANTIZE", [np.ones((2, 1, 1, 2), np.float16)], [weights])
    b.operator("DEQUANTIZE", [np.ones(2, np.float16)], [bias])
    b.operator("CONV_2D", [x, weights, bias], [y], **STEPS)
    b.operator(last, [y], [z])
    b.output(z)
    model = b.build()
    assert model.subgraphs[0].tensors[model.subgraphs[0].operators[0].inputs[0]].type == F16
    assert cut(model) == expected
    assert [piece.macs for piece in check_model(model, "gpu").pieces if piece.on_gpu] == [64]


def test_a_composite_is_refused_with_a_word_on_newer_accelerators():
    (verdict,) = check_model(graph_of(("STABLEHLO_COMPOSITE", 0)), "gpu").operators
    assert not verdict.supported and "newer accelerators" in verdict.reason


def test_the_command_shows_pieces_and_reasons(tmp_path, capsys):
    assert main(["check", str(corpus.FIXTURES / "digits_int8.tflite"), "--for", "gpu"]) == 0
    assert capsys.readouterr().out == "the GPU delegate takes every operator: no problems\n"
    path = tmp_path / "cut.tflite"
    path.write_bytes(tflparse.serialize(graph_of(("ABS", 0), ("ZEROS_LIKE", 1), ("NEG", 2), ("EXP", 3))))
    assert main(["check", str(path), "--for", "gpu"]) == 1
    text = "".join(capsys.readouterr())
    assert "operator 1 (ZEROS_LIKE): the GPU delegate has no such operator" in text
    assert "largest GPU piece of subgraph 0 is delegated: 2-3\n" in text
    assert "refuses 1 of 4 operators, which makes 3 pieces, 2 for the GPU: 1 error" in text
    assert main(["check", str(path), "--for", "gpu", "--json"]) == 1
    pieces = json.loads(capsys.readouterr().out)["pieces"]
    assert pieces[1] == {"subgraph": 0, "on_gpu": False, "operators": [1], "macs": 0}


def test_a_circle_model_is_refused_and_the_report_keeps_its_length():
    report = check_model(corpus.FIXTURES / "digits_int8.circle", "gpu")
    assert not report.ok and len(report) == 7
