"""Each row and each note of NNAPI's table, from both sides."""

import numpy as np
import pytest

import tflparse
from tests.support import corpus
from tflparse import Builder, ir
from tflrun import check_model
from tflrun.tools.checking.runtimes.nnapi_table import RULES

F32, F16, U8, I8, I32, I64, I16, BOOL = (
    "FLOAT32",
    "FLOAT16",
    "UINT8",
    "INT8",
    "INT32",
    "INT64",
    "INT16",
    "BOOL",
)
COLUMNS = (F32, F16, U8, I8, I32)
IMAGE = (1, 4, 4, 2)


def t(type=F32, shape=IMAGE, **details):
    """A tensor's description. Bytes are quantised unless told otherwise."""
    return {"shape": shape, "type": type} | ({"scale": 0.5} if type in (U8, I8) else {}) | details


def build(name, inputs, outputs, **options):
    b = Builder()
    operands = [b.input(**each) if isinstance(each, dict) else each for each in inputs]
    results = [b.tensor(**each) for each in (outputs if isinstance(outputs, list) else [outputs])]
    b.operator(name, operands, results, **options)
    b.output(*results)
    return b.build()


def level(*arguments, **options):
    """The level, or None for a refusal, which must come with its reason."""
    report = check_model(build(*arguments, **options), "nnapi")
    assert (report.level is None) == any(p.kind == "nnapi" and p.severity == "error" for p in report.problems)
    assert report.operators[0].reason
    return report.level


def operands(name, type, rank=4):
    """Inputs and outputs that meet every note at its lowest level."""
    x, sizes, shape = t(type, (2,) * rank), t(I32, (1,)), (2,) * rank
    bias = t(I32 if type in (U8, I8) else type, (2,))
    weights = t(type, (2, 2) if name == "FULLY_CONNECTED" else (2, 1, 1, 2))
    inputs = {
        "ADD MUL SUB DIV MAXIMUM MINIMUM POW PRELU BATCH_MATMUL CONCATENATION PACK RNN SVDF": [x, x],
        "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR": [x, x],
        "SELECT": [t(BOOL, shape), x, x],
        "SPLIT FILL EMBEDDING_LOOKUP": [sizes, x],
        "HASHTABLE_LOOKUP": [sizes, sizes, x],
        "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED": [x, weights, bias],
        "TRANSPOSE_CONV": [sizes, weights, x, bias],
        "BATCH_TO_SPACE_ND": [x, sizes, [[0, 0], [0, 0]]],
        "MIRROR_PAD": [x, t(I32, (rank, 2))],
        "REVERSE_V2": [x, sizes],
    }
    outputs = {
        "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL": t(BOOL, shape),
        "ARG_MAX ARG_MIN RANK LSH_PROJECTION": sizes,
        "TOPK_V2": [x, t(I32, shape)],
        "HASHTABLE_LOOKUP": [x, t(U8, (1,))],
        "PACK": t(type, (2, *shape)),
        "QUANTIZE": t(U8, shape),
        "DEQUANTIZE": t(F32, shape),
    }
    if name == "DEQUANTIZE" and type == I8:
        x["zero_point"] = 1
    return [
        next((v for names, v in table.items() if name in names.split()), default)
        for table, default in ((inputs, [x]), (outputs, x))
    ]


# The levels for float32, float16, uint8, int8 and int32, then the highest rank.
TABLE = """
1 3 1 4 4 4 ADD MUL
2 3 3 4 4 4 SUB
2 3 - 4 4 4 DIV
3 3 3 4 3 - MAXIMUM MINIMUM EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL SELECT ARG_MAX ARG_MIN
3 3 3 4 3 - TOPK_V2 EXPAND_DIMS GATHER SLICE SPLIT TILE CAST
3 3 - - - - POW EXP LOG SIN SQRT LOG_SOFTMAX QUANTIZE CUSTOM:TFLite_Detection_PostProcess
3 3 - - - - UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN
3 3 - - - - UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM
3 3 - - 4 - ABS
3 3 - - 3 - NEG
3 3 7 7 - - RSQRT
1 3 - - - 4 FLOOR LOCAL_RESPONSE_NORMALIZATION
1 3 1 4 - 4 RELU RELU_N1_TO_1 RELU6 LOGISTIC SOFTMAX CONCATENATION CONV_2D FULLY_CONNECTED
1 3 3 4 - 4 TANH L2_NORMALIZATION
4 4 4 4 - - HARD_SWISH
4 4 - - - - ELU
3 3 3 4 - - PRELU TRANSPOSE_CONV RESIZE_NEAREST_NEIGHBOR
- - - - - - LOGICAL_AND LOGICAL_OR LOGICAL_NOT
1 3 1 4 - - DEPTHWISE_CONV_2D AVERAGE_POOL_2D MAX_POOL_2D DEPTH_TO_SPACE SPACE_TO_DEPTH
6 6 - 6 6 - BATCH_MATMUL
1 3 - - - - L2_POOL_2D LSH_PROJECTION RNN SVDF
1 3 - 4 - - LSTM
1 3 3 4 - - RESIZE_BILINEAR
2 3 2 4 - 4 MEAN SQUEEZE STRIDED_SLICE TRANSPOSE PAD
3 3 3 4 - 4 REDUCE_MAX REDUCE_MIN PADV2
3 3 - - - 4 SUM REDUCE_PROD
- - - - - 4 REDUCE_ALL REDUCE_ANY
1 3 1 4 6 4 RESHAPE
6 6 6 6 6 - PACK
7 7 7 7 7 - REVERSE_V2 MIRROR_PAD
2 3 2 4 - - BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
4 4 - - 4 - FILL
4 4 4 4 4 - RANK WHILE
- - 1 4 - 4 DEQUANTIZE
1 4 3 4 3 - EMBEDDING_LOOKUP
1 - 1 - 1 - HASHTABLE_LOOKUP
"""
CELLS = {
    name: [None if cell == "-" else int(cell) for cell in line.split()[:6]]
    for line in TABLE.strip().splitlines()
    for name in line.split()[6:]
}
BOOL_LEVELS = {"RANK": 4, "WHILE": 4, "CAST": 4} | {
    name: 3
    for name in CELLS
    if name.startswith(("LOGICAL", "REDUCE_A", "GREATER", "LESS")) or "EQUAL" in name
}


def test_every_row_is_tested():
    assert {*CELLS, "IF"} == set(RULES)


@pytest.mark.parametrize("name", CELLS)
def test_row(name):
    *levels, highest_rank = CELLS[name]
    wanted = dict(zip(COLUMNS, levels, strict=True)) | {BOOL: BOOL_LEVELS.get(name), I64: None}
    assert {type: level(name, *operands(name, type)) for type in wanted} == wanted

    type = next(type for type in wanted if wanted[type])
    assert level(name, *operands(name, type, rank=5)) == (None if highest_rank else wanted[type])
    if name != "WHILE":
        inputs, outputs = operands(name, type)
        assert level(name, inputs, t(I16) if isinstance(outputs, dict) else [t(I16), outputs[1]]) is None


def conv(x=F32, weights=None, bias=None, y=None, name="CONV_2D"):
    bias = bias or t(I32 if x in (U8, I8) else x, (2,))
    return name, [t(x), weights or t(x, (2, 1, 1, 2)), bias], y or t(x)


def dense(x=None, weights=None, bias=None, y=None):
    return (
        "FULLY_CONNECTED",
        [x or t(F32, (1, 3)), weights or t(F32, (2, 3)), bias or t(F32, (2,))],
        y or t(F32, (1, 2)),
    )


def unary(name, type, shape=IMAGE, **details):
    return name, [t(type, shape, **details)], t(type, shape, **details)


def per_channel(axis, type=I8, shape=(2, 1, 1, 2), **details):
    return t(type, shape, scale=[0.5, 0.25], axis=axis, **details)


def lstm(type, given):
    return "LSTM", [t(type), *(given.get(position) for position in range(1, 24))], t(type)


BASIC = [t(U8), t(U8), t(U8), t(I32), t(I16)]
BYTES = (t(U8, (1, 3)), t(U8, (2, 3)), t(I32, (2,)))
NOTES = {
    "zero scale": (None, unary("RELU", U8, scale=0)),
    "no scale": (None, unary("RELU", I8, scale=None)),
    "highest zero point": (1, unary("RELU", U8, zero_point=255)),
    "zero point out of range": (None, unary("RELU", U8, zero_point=256)),
    "int8 zero point out of range": (None, unary("RELU", I8, zero_point=128)),
    "float with a scale": (None, unary("RELU", F32, scale=1)),
    "unknown rank": (3, ("RESHAPE", [t(), t(I32, (5,))], t(F32, None))),
    "known rank": (1, ("RESHAPE", [t(), [32]], t(F32, None))),
    "empty constant": (None, ("ADD", [t(F32, (0,)), np.zeros(0, "f")], t(F32, (0,)))),
    "empty input": (1, ("ADD", [t(F32, (0,)), t(F32, (0,))], t(F32, (0,)))),
    "mixed inputs": (None, ("ADD", [t(), t(F16)], t())),
    "second input of rank 5": (None, ("ADD", [t(), t(F32, (1, *IMAGE))], t())),
    "fused relu": (1, ("ADD", [t(), t()], t()), {"fused_activation_function": "RELU"}),
    "fused tanh": (None, ("ADD", [t(), t()], t()), {"fused_activation_function": "TANH"}),
    "product scaled down": (1, ("MUL", [t(U8), t(U8)], t(U8, scale=0.26))),
    "product not scaled down": (None, ("MUL", [t(U8), t(U8)], t(U8, scale=0.25))),
    "int8 product not scaled down": (None, ("MUL", [t(I8), t(I8)], t(I8, scale=0.25))),
    "softmax 1": (3, unary("SOFTMAX", F32, (2,))),
    "softmax 2": (1, unary("SOFTMAX", F32, (2, 2))),
    "softmax 3": (3, unary("SOFTMAX", F32, (2, 2, 2))),
    "l2 rank 2": (3, unary("L2_NORMALIZATION", F32, (2, 2))),
    "l2 int8 rank 2": (4, unary("L2_NORMALIZATION", I8, (2, 2))),
    "lrn rank 3": (3, unary("LOCAL_RESPONSE_NORMALIZATION", F32, (2, 2, 2))),
    "float condition": (None, ("SELECT", [t(), t(), t()], t())),
    "conv rank 3": (None, ("CONV_2D", [t(F32, (4, 4, 2)), t(F32, (2, 1, 1, 2)), t(F32, (2,))], t())),
    "filter rank 3": (None, conv(weights=t(F32, (2, 1, 2)))),
    "hybrid conv": (None, conv(weights=t(I8, (2, 1, 1, 2)))),
    "float bias": (None, conv(U8, bias=t(F32, (2,)))),
    "per-tensor int8 filter on uint8": (None, conv(U8, t(I8, (2, 1, 1, 2)))),
    "per-channel on uint8": (3, conv(U8, per_channel(0))),
    "per-channel on int8": (4, conv(I8, per_channel(0))),
    "per-channel on the wrong axis": (None, conv(I8, per_channel(3))),
    "per-channel with zero points": (None, conv(I8, per_channel(0, zero_point=1))),
    "per-channel uint8": (None, conv(U8, per_channel(0, U8))),
    "depthwise per-channel": (3, conv(U8, per_channel(3), name="DEPTHWISE_CONV_2D")),
    "depthwise on the wrong axis": (None, conv(U8, per_channel(0), name="DEPTHWISE_CONV_2D")),
    "transposed per-channel": (3, ("TRANSPOSE_CONV", [[1, 4, 4, 2], per_channel(0), t(U8)], t(U8))),
    "transposed hybrid": (None, ("TRANSPOSE_CONV", [[1, 4, 4, 2], per_channel(0), t()], t())),
    "dilation": (3, conv(), {"dilation_w_factor": 2}),
    "depthwise dilation": (3, conv(name="DEPTHWISE_CONV_2D"), {"dilation_h_factor": 2}),
    "conv scaled up": (3, conv(U8, y=t(U8, scale=0.25))),
    "grouped": (3, conv(weights=t(F32, (2, 1, 1, 1)))),
    "dense": (1, dense()),
    "dense rank 1": (None, dense(x=t(F32, (3,)))),
    "dense weights rank 3": (None, dense(weights=t(F32, (1, 2, 3)))),
    "dense bias rank 2": (None, dense(bias=t(F32, (1, 2)))),
    "dense bias too long": (None, dense(bias=t(F32, (3,)))),
    "dense width": (None, dense(x=t(F32, (1, 4)))),
    "dense per-channel": (None, dense(t(I8, (1, 3)), per_channel(0, shape=(2, 3)), BYTES[2], t(I8, (1, 2)))),
    "dense scaled down": (1, dense(*BYTES, t(U8, (1, 2)))),
    "dense scaled up": (3, dense(*BYTES, t(U8, (1, 2), scale=0.25))),
    "align corners": (4, unary("RESIZE_BILINEAR", F32), {"align_corners": True}),
    "half pixels": (4, unary("RESIZE_NEAREST_NEIGHBOR", F32), {"half_pixel_centers": True}),
    "int64 arg max": (None, ("ARG_MAX", [t(), [0]], t(I64))),
    "int16 top-k indices": (None, ("TOPK_V2", [t(), [1]], [t(), t(I16)])),
    "int32 indices": (3, ("GATHER", [t(), t(I32, (1,))], t())),
    "int64 indices": (None, ("GATHER", [t(), t(I64, (1,))], t())),
    "batched gather": (None, ("GATHER", [t(), t(I32, (1,))], t()), {"batch_dims": 1}),
    "rescaling concatenation": (3, ("CONCATENATION", [t(U8), t(U8, zero_point=1)], t(U8))),
    "rescaling pack": (None, ("PACK", [t(U8, (2,)), t(U8, (2,), scale=1)], t(U8, (2, 2)))),
    "pack keeping its rank": (None, ("PACK", [t(F32, (2,)), t(F32, (2, 2))], t(F32, (2, 2)))),
    "two axes reversed": (None, ("REVERSE_V2", [t(), [1, 2]], t())),
    "rescaling reverse": (None, ("REVERSE_V2", [t(U8), [1]], t(U8, scale=1))),
    "pad with a zero point": (3, unary("PAD", U8, zero_point=1)),
    "space to batch with a zero point": (3, unary("SPACE_TO_BATCH_ND", U8, zero_point=1)),
    "scalar pad value": (3, ("PADV2", [t(), t(I32, (4, 2)), t(F32, ())], t())),
    "two pad values": (None, ("PADV2", [t(), t(I32, (4, 2)), t(F32, (2,))], t())),
    "pad value of another type": (None, ("PADV2", [t(), t(I32, (4, 2)), t(F16, ())], t())),
    "flat mirror paddings": (None, ("MIRROR_PAD", [t(), t(I32, (8,))], t())),
    "rescaling mirror pad": (None, ("MIRROR_PAD", [t(U8), t(I32, (4, 2))], t(U8, scale=1))),
    "crops": (None, ("BATCH_TO_SPACE_ND", [t(), [1, 1], [[0, 1], [0, 0]]], t())),
    "rank of int16": (4, ("RANK", [t(I16)], t(I32, ()))),
    "cast": (3, ("CAST", [t(F16)], t(U8))),
    "cast of int16 to itself": (4, unary("CAST", I16)),
    "cast of int8 to another": (None, ("CAST", [t(I8)], t())),
    "cast to bool": (None, ("CAST", [t()], t(BOOL))),
    "cast to another shape": (None, ("CAST", [t()], t(I32, (32,)))),
    "quantize to int8": (4, ("QUANTIZE", [t()], t(I8))),
    "dequantize to float16": (3, ("DEQUANTIZE", [t(U8)], t(F16))),
    "dequantize symmetric": (3, ("DEQUANTIZE", [t(I8)], t())),
    "dequantize per-channel": (3, ("DEQUANTIZE", [per_channel(0)], t())),
    "float lookups": (None, ("EMBEDDING_LOOKUP", [t(), t()], t())),
    "float hits": (None, ("HASHTABLE_LOOKUP", [t(I32), t(I32), t()], [t(), t()])),
    "hash of bytes": (1, ("LSH_PROJECTION", [t(), t(U8)], t(I32))),
    "hash of int8": (None, ("LSH_PROJECTION", [t(), t(I8)], t(I32))),
    "hybrid lstm": (None, lstm(F32, {2: t(I8)})),
    "layer norm": (3, lstm(F32, {21: t()})),
    "integer lstm": (4, lstm(I8, {2: t(I8), 13: t(I32), 19: t(I16), 21: t(I16)})),
    "asymmetric lstm weights": (None, lstm(I8, {2: t(I8, zero_point=1)})),
    "8-bit cell": (None, lstm(I8, {19: t(I8)})),
    "basic lstm": (3, ("LSTM", BASIC, t(U8)), {"kernel_type": "BASIC"}),
    "basic lstm with an 8-bit cell": (None, ("LSTM", [*BASIC[:4], t(U8)], t(U8)), {"kernel_type": "BASIC"}),
    "if": (4, ("IF", [t(BOOL, ()), t()], t())),
    "if on a number": (None, ("IF", [t(I32, ()), t()], t())),
    "densify": (None, unary("DENSIFY", F32)),
    "no counterpart": (None, unary("COS", F32)),
}


@pytest.mark.parametrize("note", NOTES)
def test_note(note):
    wanted, arguments, *options = NOTES[note]
    assert level(*arguments, **dict(*options)) == wanted


def test_final_state_as_an_output():
    model = build("UNIDIRECTIONAL_SEQUENCE_RNN", [t(), t()], t())
    graph = model.subgraphs[0]
    graph.tensors[1].is_variable = True
    assert check_model(model, "nnapi").level == 3
    graph.outputs += (1,)
    assert check_model(model, "nnapi").level == 4


def test_model_needs_the_highest_level_of_any_subgraph():
    model = build(*unary("RELU", F32))
    model.subgraphs += [*build("REVERSE_V2", [t(), t(I32, (1,))], t()).subgraphs, ir.Subgraph()]
    report = check_model(model, "nnapi")
    assert (report.ok, report.level) == (True, 7)
    assert [(each.subgraph, each.level) for each in report.operators] == [(0, 1), (1, 7)]


@pytest.mark.parametrize(
    ("version", "highest"),
    [("V1_0", 1), ("V1_1", 2), ("V1_2", 3), ("V1_3", 4), ("AIDL_V2", 6), ("AIDL_V3", 7)],
)
def test_nnapi_specs_are_within_their_version(version, highest):
    for case in corpus.cases("nnapi"):
        if case.info["nnapi_version"].startswith(version) and case.expect == "outputs":
            report = check_model(tflparse.parse(case.model), "nnapi")
            for verdict in report.operators:
                # An inner axis of a rank-5 LOG_SOFTMAX was lowered to a TRANSPOSE that NNAPI lacks.
                if not (verdict.name == "TRANSPOSE" and "LOG_SOFTMAX" in case.ops):
                    assert verdict.supported and verdict.level <= highest, (case.name, verdict)
