import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tflparse
from tests.support import corpus
from tests.support.debugging import DIGIT, DIGIT_INT8, FLOAT, INT8, doubling_loop
from tests.support.oracle import assert_same
from tflparse import ExecutionError, InputError, LimitError, Limits
from tflrun import load_model
from tflrun.numerics.fixed_point import multiply

both_backends = pytest.mark.parametrize("backend", ["numpy", "native"])
INTEGER_NETWORKS = [
    *(("models", f"mlperf_{task}_int8") for task in ("ad", "ic", "kws", "vww")),
    *(("models", name) for name in ("mww_okay_nabu_v2", "ssd_mobilenet_v1_uint8", "yolo_fastest_face_int8")),
    ("bench", "mobilenet_v2_int8"),
]


def names(trace):
    return [trace.name(tensor) for tensor in trace]


@pytest.mark.parametrize(("suite", "name"), INTEGER_NETWORKS)
def test_every_tensor_equals_litert_with_tensors_preserved(suite, name):
    case = corpus.case(suite, name)
    inputs = case.runs[0].inputs
    oracle = Interpreter(
        str(case.model),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    oracle.allocate_tensors()
    for detail, value in zip(oracle.get_input_details(), inputs, strict=True):
        oracle.set_tensor(detail["index"], value)
    oracle.invoke()
    for backend in ("numpy", "native"):
        model = load_model(case.model, backend=backend)
        trace = model.trace(*inputs)
        written = {index for operator in model.ir.subgraphs[0].operators for index in operator.outputs}
        assert {(0, index) for index in written} <= trace.keys()
        for (subgraph, index), value in trace.items():
            if subgraph == 0 and value.dtype != object:
                want = oracle.get_tensor(index)
                assert_same(value, want, *[1e-6 * (want.dtype.kind == "f")] * 2, f"{backend} #{index}")


@both_backends
@pytest.mark.parametrize(("path", "sample"), [(FLOAT, DIGIT), (INT8, DIGIT_INT8)])
def test_a_trace_has_every_tensor_and_changes_no_result(backend, path, sample):
    model, x = load_model(path, backend=backend), np.load(sample)
    (before,) = model.invoke(x)
    trace = model.trace(x, internals=True)
    assert sorted(trace) == [(0, index) for index in range(len(model.ir.subgraphs[0].tensors))]
    for result in (trace["scores"], trace[13], trace[0, 13], trace["#13"]):
        assert_same(result, before)
    trace["pool"][...] = 0
    model.trace(x, overrides={"pool": trace["pool"]}, stop_at="dense")
    assert_same(model.invoke(x)[0], before)


@both_backends
def test_watching_a_strided_convolution_changes_nothing(backend):
    rng = np.random.default_rng(0)
    builder = tflparse.Builder()
    x = builder.input([1, 9, 9, 3], "INT8", scale=0.02, zero_point=-7)
    weights = builder.constant(rng.integers(-127, 128, (4, 3, 3, 3), np.int8), scale=0.01)
    bias = builder.constant(np.int32([5, -900, 70, 0]), scale=0.0002)
    y = builder.add("CONV_2D", x, weights, bias, stride_w=2, stride_h=2, scale=0.05, zero_point=3)
    builder.output(builder.add("RELU", y))
    model, value = (
        load_model(builder.build(), backend=backend),
        rng.integers(-128, 128, (1, 9, 9, 3), np.int8),
    )
    assert_same(model.trace(value, internals=True)[model.outputs[0].index], model.invoke(value)[0])


@pytest.mark.parametrize(
    ("match", "kept"),
    [
        ("conv", ["conv"]),
        ("*/bias", ["conv/bias", "depthwise/bias", "dense/bias"]),
        ("*CONV_2D", ["conv", "depthwise"]),
        ("latte", ["flatten/shape", "flatten"]),
        (["#7", 13, (0, 0)], ["image", "pool", "scores"]),
    ],
)
def test_patterns(match, kept):
    assert names(load_model(FLOAT).trace(np.load(DIGIT), match=match)) == kept


def test_a_pattern_that_matches_nothing_is_refused():
    with pytest.raises(InputError, match="no tensor 'poool'; did you mean 'pool'"):
        load_model(FLOAT).trace(np.load(DIGIT), match="poool")


@both_backends
def test_internals_give_the_output(backend):
    model = load_model(INT8, backend=backend)
    trace = model.trace(np.load(DIGIT_INT8), internals=True, constants=False)
    assert not trace.internals("pool")
    assert "conv/weights" not in trace
    for name, index in (("conv", 3), ("depthwise", 6)):
        inside = trace.internals(name)
        scaled = multiply(*(inside[key].astype(np.int64) for key in ("accumulator", "multiplier", "shift")))
        (zero_point,) = model.ir.subgraphs[0].tensors[index].quantization.zero_point
        np.testing.assert_array_equal(np.clip(scaled + zero_point, -128, 127), trace[name])


@both_backends
def test_every_iteration_of_a_loop(backend):
    trace = load_model(doubling_loop(), backend=backend).trace([1.0, -3.0])
    np.testing.assert_array_equal(trace.history("doubled"), [[2, -6], [4, -12], [8, -24]])
    np.testing.assert_array_equal(trace[2, 4], trace["y"])
    assert len(trace.history((2, 2))) == 1  # a constant


def test_an_endless_loop_meets_the_limit():
    model = load_model(doubling_loop(endless=True), backend="numpy", limits=Limits(total_bytes=200_000))
    with pytest.raises(LimitError, match=r"bytes of the trace.*total_bytes"):
        model.trace([0.0, 0.0])


def test_a_variable_is_kept_before_and_after():
    builder = tflparse.Builder()
    x, state = builder.input([1, 1]), builder.variable([1, 1], name="state")
    builder.output(builder.add("RNN", x, [[1.0]], [[1.0]], [0.0], state))
    model = load_model(builder.build())
    model.invoke([[2.0]])
    assert [value.item() for value in model.trace([[3.0]]).history("state")] == [2, 5]


@both_backends
def test_stop_at(backend):
    model, x = load_model(FLOAT, backend=backend), np.load(DIGIT)
    assert names(model.trace(x, stop_at="pool", constants=False)) == ["image", "conv", "depthwise", "pool"]
    assert names(model.trace(x, stop_at="image")) == ["image"]
    looped = load_model(doubling_loop(endless=True), backend=backend).trace([1.0, 1.0], stop_at="doubled")
    np.testing.assert_array_equal(looped.history("doubled"), [[2, 2]])


@both_backends
def test_overrides(backend):
    model, x = load_model(FLOAT, backend=backend), np.load(DIGIT)
    plain = model.trace(x)
    trace = model.trace(x, overrides={"pool": np.zeros((1, 4, 4, 12))})
    assert_same(trace["dense"][0], plain["dense/bias"])
    assert_same(trace.history("pool")[0], plain["pool"])
    assert not trace["pool"].any()
    silent = model.trace(x, overrides={"dense/weights": np.zeros((10, 192))})
    assert_same(silent["dense"], trace["dense"])
    assert not silent["dense/weights"].any()
    looped = load_model(doubling_loop(), backend=backend).trace([1.0, 1.0], overrides={"doubled": [7.0, 9.0]})
    assert looped["y"].tolist() == [7, 9]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"pool": np.zeros((1, 192), np.int8)},
            r"has shape \[1, 4, 4, 12\], and its override has \[1, 192\]",
        ),
        ({"pool": np.zeros((1, 4, 4, 12))}, "is INT8, and float64 does not convert"),
        ({"pool": np.full((1, 4, 4, 12), 300)}, "do not fit"),
        ({99: 0}, "no tensor 99"),
    ],
)
def test_an_override_must_suit_its_tensor(overrides, message):
    with pytest.raises(InputError, match=message):
        load_model(INT8).trace(np.load(DIGIT_INT8), overrides=overrides)


@both_backends
def test_check_finite_names_the_first_operator(backend):
    builder = tflparse.Builder()
    x = builder.input([3])
    builder.output(builder.add("NEG", builder.add("SQRT", builder.add("NEG", x), name="root")))
    model = load_model(builder.build(), backend=backend)
    assert len(model.trace([-1.0, -4.0, 0.0], check_finite=True)) == 4
    with pytest.raises(ExecutionError, match=r"operator 1 \(SQRT\) .* 1 of 3 .*'root'.* nan at \[1\]"):
        model.trace([-1.0, 4.0, 0.0], check_finite=True, match=x)
    with pytest.raises(ExecutionError, match=r"operator 1 \(ADD\) of subgraph 2 .* inf at \[0\]"):
        load_model(doubling_loop(), backend=backend).trace([1e38, 1.0], check_finite=True)


LOWEST = np.finfo(np.float32).min
SCORES = np.float32([[1, 2, 3], [4, 5, 6]])
SEEN = np.array([[True, False, False], [True, True, False]])
MASK = np.where(SEEN, 0, -np.inf).astype(np.float32)


def padded_pool(b, x, _):
    image = b.add("RESHAPE", x, [1, 2, 3, 1])
    padded = b.add("PADV2", image, [[0, 0], [1, 1], [1, 1], [0, 0]], np.float32(-np.inf))
    window = {"filter_width": 3, "filter_height": 3, "stride_w": 1, "stride_h": 1}
    return b.add("MAX_POOL_2D", padded, padding="VALID", **window)


def masked_in_a_call(b, x, _):
    body = b.subgraph()
    body.output(body.add("ADD", body.input([2, 3]), MASK))
    return b.add("CALL", x, subgraph=1, shape=[2, 3])


def trace_checked(make, x, mask, backend):
    b = tflparse.Builder()
    b.output(make(b, b.input([2, 3]), b.input([2, 3])))
    return load_model(b.build(), backend=backend).trace(np.float32(x), np.float32(mask), check_finite=True)


def softmax(b, x):
    return b.add("SOFTMAX", x, beta=1.0)


CARRIED = {
    "fed": (lambda b, x, mask: softmax(b, b.add("MUL", b.add("ADD", x, mask), [0.125])), MASK),
    "constant": (lambda b, x, _: softmax(b, b.add("ADD", x, b.add("RESHAPE", MASK.ravel(), [2, 3]))), MASK),
    "negated": (lambda b, x, mask: b.add("SUB", x, b.add("NEG", mask)), MASK),
    "selected": (lambda b, x, _: b.add("SELECT_V2", SEEN, x, np.float32(-np.inf), type="FLOAT32"), MASK),
    "filled": (lambda b, x, _: b.add("FILL", [2, 3], np.float32(np.inf), type="FLOAT32"), MASK),
    "summed": (lambda b, x, mask: b.add("SUM", b.add("ADD", x, mask), [1]), MASK),
    "two lowest": (lambda b, x, mask: b.add("ADD", b.add("ADD", x, mask), mask), ~SEEN * -3.4e38),
    "two of LiteRT-LM": (lambda b, x, mask: b.add("ADD", mask, mask), ~SEEN * 0.7 * LOWEST),
    "narrowed": (lambda b, x, mask: b.add("CAST", mask, type="FLOAT16"), ~SEEN * LOWEST),
    "padding": (padded_pool, MASK),
    "call": (masked_in_a_call, MASK),
}


@both_backends
@pytest.mark.parametrize("case", CARRIED)
def test_check_finite_passes_masks_and_padding(case, backend):
    make, mask = CARRIED[case]
    trace = trace_checked(make, SCORES, mask, backend)
    assert any(np.isinf(record.value).any() for record in trace.records if record.operator)


MADE = {
    r"\(ADD\) .* 3 of 6 .* -inf at \[0, 0\]": (
        lambda b, x, mask: b.add("ADD", x, b.add("ADD", x, mask)),
        np.full((2, 3), -2e38),
    ),
    r"\(DIV\) .* 1 of 6 .* -inf at \[1, 0\]": (
        lambda b, x, mask: b.add("DIV", b.add("SUB", mask, [1.0]), x),
        [[1, 1, 1], [0, 1, 1]],
    ),
    r"\(MUL\) .* nan at \[0, 1\]": (lambda b, x, mask: b.add("MUL", mask, x), np.zeros((2, 3))),
    r"\(SOFTMAX\) .* nan at \[0, 0\]": (
        lambda b, x, mask: softmax(b, b.add("ADD", x, mask)),
        [[-np.inf, 1, 1], [1, 1, 1]],
    ),
    r"\(SQUARE\) .* 6 of 6": (lambda b, x, _: b.add("SQUARE", x), np.full((2, 3), LOWEST)),
    r"\(LOG\) .* -inf at \[0, 1\]": (lambda b, x, mask: b.add("LOG", b.add("EXP", mask)), SCORES),
    r"\(ABS\) .* inf at \[0, 2\]": (lambda b, x, _: b.add("ABS", x), [[1, 1, np.inf], [1, 1, 1]]),
    r"\(FULLY_CONNECTED\)": (
        lambda b, x, _: b.add("FULLY_CONNECTED", x, np.float32([[1, -np.inf, 1]]), None),
        SCORES,
    ),
}


@both_backends
@pytest.mark.parametrize("message", MADE)
def test_check_finite_finds_what_is_made_among_masks(message, backend):
    make, x = MADE[message]
    with pytest.raises(ExecutionError, match=message):
        trace_checked(make, x, MASK, backend)
