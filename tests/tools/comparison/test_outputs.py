"""Outputs decide: how they pair, and what can and cannot be held against them."""

import numpy as np
import pytest

import tflparse
from tests.support.debugging import DIGIT, FLOAT, INT8, load
from tests.support.narrow import narrow_weights
from tests.support.rewrites import move_a_factor
from tests.support.surgery import Patient
from tflparse import edit
from tflrun import compare

X = np.random.default_rng(0).uniform(-1, 1, (1, 16)).astype("f")
WEIGHTS = np.random.default_rng(1).normal(size=(16, 16)).astype("f")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def both(one, other, *inputs, **options):
    """The result, once the other order has given the same verdict."""
    result = compare(one, other, *inputs, **options)
    assert compare(other, one, *inputs, **options).outcome == result.outcome
    return result


def heads(*operators, names=None, keys=None):
    b = tflparse.Builder()
    x = b.input([1, 16], name="x")
    b.output(*(b.add(op, x, name=name) for op, name in zip(operators, names or operators, strict=True)))
    model = b.build()
    if keys:
        outputs = dict(zip(keys, model.subgraphs[0].outputs, strict=True))
        model.signatures = [tflparse.ir.Signature("serve", 0, {"x": x}, outputs)]
    return load(model)


@pytest.mark.parametrize("outputs_only", [False, True])
def test_an_output_without_a_twin_fails(outputs_only):
    result = both(heads("NEG", "ABS"), heads("ABS"), X, outputs_only=outputs_only)
    assert result.reasons == ["output 'NEG' has no twin in the other model"]
    assert [(x.name, x.differs) for x in result.outputs] == [("ABS", False), ("NEG", True)]


def test_values_pair_outputs_unless_a_signature_does():
    result = both(heads("NEG", "ABS"), heads("ABS", "NEG", names="ab"), X)
    assert result.passed and result.warnings == ["the models give their outputs in different orders"]
    assert not both(
        heads("NEG", "ABS", keys="pq"), heads("ABS", "NEG", keys="pq"), X, signature="serve"
    ).passed
    assert not both(heads("NEG", "ABS", names="ab"), heads("ABS", "NEG", names="ab"), X).passed


def test_a_lost_last_operator_is_named():
    model = tflparse.parse(FLOAT)
    cut = edit.extract(model, outputs=model.subgraphs[0].operators[-1].inputs[0])
    result = both(load(model), load(cut), np.load(DIGIT))
    assert result.reasons[0].endswith("one model ends before the other's last operator, SOFTMAX")


def classifier(weights, ending="SOFTMAX", **quantization):
    b = tflparse.Builder()
    x = b.input([1, 16], "INT8" if quantization else "FLOAT32", **quantization)
    weights = b.constant(np.round(weights * 32), "INT8", scale=1 / 32) if quantization else weights
    shares = {"scale": 1 / 256, "zero_point": -128} if quantization else {}
    scores = b.add("FULLY_CONNECTED", x, weights, None, **({"scale": 1 / 8} if quantization else {}))
    b.output(
        b.add("ARG_MAX", scores, [1], type="INT64")
        if ending == "ARG_MAX"
        else b.add(ending, scores, beta=1.0, **shares)
    )
    return load(b.build())


@pytest.mark.parametrize("outputs_only", [False, True])
def test_a_saturated_softmax_hides_nothing(outputs_only):
    weights = np.zeros((2, 16), "f")
    weights[0] = X[0] / np.vdot(X, X)
    result = both(classifier(30 * weights), classifier(60 * weights), X, outputs_only=outputs_only)
    assert not result.outputs[0].difference.max_error > 1e-12
    assert "the scores behind" in result.reasons[0]


def test_a_close_choice_is_not_held_against_a_twin():
    weights = np.zeros((3, 16), "f")
    weights[:, 0] = 3, 3.001, -3
    x = abs(X)
    result = both(classifier(weights, "ARG_MAX"), classifier(weights, "ARG_MAX", scale=1 / 127), x)
    assert result.passed and result.outputs[0].difference.differing
    assert "a close choice by ARG_MAX" in result.warnings[0]
    assert not both(classifier(weights, "ARG_MAX"), classifier(-weights, "ARG_MAX", scale=1 / 127), x).passed


def chain(type, depth=12, **quantization):
    """No layer is bad alone."""
    b = tflparse.Builder()
    x = b.input([1, 64], type, **quantization)
    for layer in range(depth):
        weights = np.round(np.random.default_rng(layer).normal(size=(64, 64)) * 30).clip(-127, 127)
        weights = b.constant(weights, type, scale=1 / 60) if quantization else (weights / 60).astype("f")
        x = b.add("FULLY_CONNECTED", x, weights, None, fused_activation_function="RELU_N1_TO_1")
    b.output(x)
    return load(b.build())


def test_blame_goes_to_where_the_signal_is_lost():
    x = np.random.default_rng(0).uniform(-1, 1, (1, 64)).astype("f")
    result = both(chain("FLOAT32"), chain("INT8", scale=1 / 16), x)
    assert not result.passed and min(layer.own_snr_db for layer in result.layers) > 20
    assert result.worst is result.first and result.blame.startswith("the signal is lost here")
    assert both(chain("FLOAT32", 2), chain("INT8", 2, scale=1 / 16), x).passed


def test_outputs_only_keeps_no_layers_and_bounds_only_outputs():
    x, patient = np.load(DIGIT), Patient(tflparse.parse(INT8), 0)
    whole = compare(load(FLOAT), load(INT8), x)
    bound = whole.outputs[0].difference.snr_db - 1
    result = both(load(FLOAT), load(INT8), x, outputs_only=True, min_snr=bound)
    assert result.passed and not result.layers and result.outputs == whole.outputs
    assert not both(load(FLOAT), load(INT8), x, outputs_only=True, min_snr=bound + 2).passed
    move_a_factor(patient)
    assert len(both(load(INT8), load(patient.model), x).unpaired) == 1


def attention(mask, **quantization):
    b, type = tflparse.Builder(), "INT16" if quantization else "FLOAT32"
    x = b.input([1, 16], type, **quantization)
    values = np.float32([0] * 12 + [mask] * 4)
    mask = b.constant(values / quantization["scale"], type, **quantization) if quantization else values
    shares = {"scale": 2.0**-15} if quantization else {}
    b.output(b.add("SOFTMAX", b.add("ADD", x, mask, name="masked"), beta=1.0, **shares))
    return load(b.build())


@pytest.mark.parametrize("mask", [-np.inf, -3.4e38, -1e9, -1e4])
def test_any_low_mask_is_as_good_as_another_and_a_weak_one_is_not(mask):
    assert both(attention(-np.inf), attention(mask), X, tolerance=0).passed
    assert both(attention(mask), attention(-16, scale=2.0**-10), X, min_snr=30).passed
    result = both(attention(mask), attention(0, scale=2.0**-10), X)
    assert not result.passed and result.worst.name == "masked"


def test_blockwise_scales_are_understood():
    def dense(factor):
        b = tflparse.Builder()
        weights = narrow_weights(b, np.random.default_rng(0), (16, 64), "INT4", 32, False)
        b.output(b.add("FULLY_CONNECTED", b.input([1, 64]), weights, None))
        patient = Patient(b.build(), 0)
        scales = patient.tensors[weights].quantization.details["scales"]
        real = patient.values(weights).reshape(16, 2, 32) * patient.values(scales)[..., None].astype("f")
        b = tflparse.Builder()
        b.output(b.add("FULLY_CONNECTED", b.input([1, 64]), real.reshape(16, 64) * np.float32(factor), None))
        return load(b.build()), load(patient.model)

    x = np.tile(X, 4)
    assert both(*dense(1), x).passed
    assert both(*dense(0.5), x).worst.fault == "its weights are 2 times the reference's"


def test_no_verdict_rests_on_a_target_that_is_not_reproduced():
    b = tflparse.Builder()
    b.output(b.add("SIN", b.add("RELU", b.input([1, 16], "INT8", scale=0.01))))
    for model in b.build(), tflparse.parse(FLOAT):
        x = X if model.subgraphs[0].tensors[0].type == "INT8" else np.load(DIGIT)
        result = both(load(model), load(model, target="xnnpack"), x)
        assert (result.passed, result.outcome) == (False, "undecided")
        assert "#2" not in [layer.label for layer in result.layers]


def test_damage_to_what_only_reads_the_state_is_found():
    def accumulator(decay):
        b = tflparse.Builder()
        x, state = b.input([1, 16]), b.variable([1, 16])
        recurrent = np.eye(16, dtype="f") * decay
        b.output(
            b.add("RNN", x, WEIGHTS, recurrent, np.zeros(16, "f"), state, fused_activation_function="TANH")
        )
        return load(b.build())

    assert both(accumulator(1), accumulator(1), X).passed
    assert both(accumulator(1), accumulator(-1), X).reasons[0].startswith("after 3 earlier calls: ")


def test_two_swapped_classes_among_many_are_no_close_choice():
    weights = np.random.default_rng(2).normal(size=(1000, 16)).astype("f") / 2
    weights[0] = 14 * X[0] / np.vdot(X, X)
    swapped = weights[[1, 0, *range(2, 1000)]]
    for ending in "SOFTMAX", "ARG_MAX":
        assert both(classifier(weights, ending), classifier(weights, ending, scale=1 / 127), X).passed
        twin = classifier(swapped, ending, scale=1 / 127)
        assert not both(classifier(weights, ending), twin, X, outputs_only=True).passed


def halved(weights, beta=1.0, shift=0.0):
    b = tflparse.Builder()
    stored = b.add("DEQUANTIZE", weights.astype(np.float16), type="FLOAT32")
    scores = b.add("FULLY_CONNECTED", b.input([1, 16]), stored, np.full(16, shift, "f"))
    b.output(b.add("SOFTMAX", scores, beta=beta))
    return load(b.build())


def test_a_float16_twin_must_keep_more_and_may_shift_its_scores():
    assert both(classifier(WEIGHTS), halved(WEIGHTS), X).passed
    assert both(classifier(WEIGHTS), halved(WEIGHTS, shift=30), X).passed
    result = both(classifier(WEIGHTS), halved(WEIGHTS, beta=0.8), X)
    assert not result.passed and result.outputs[0].difference.snr_db > 8


def test_masks_in_an_output_hide_no_error():
    def logits(operator):
        b = tflparse.Builder()
        b.output(b.add("ADD", b.add(operator, b.input([1, 16])), np.float32([0] * 12 + [-1e4] * 4)))
        return load(b.build())

    assert both(logits("NEG"), logits("ABS"), X).outputs[0].difference.snr_db < 8


def test_what_is_carried_is_state_too():
    def adder(operator):
        b = tflparse.Builder()
        x, total = b.input([1, 16], name="x"), b.input([1, 16], name="total")
        b.output(b.add(operator, x, total, name="y"), b.add("ADD", x, total, name="sum"))
        return load(b.build(), carry={"total": "sum"})

    assert both(adder("ADD"), adder("ADD"), X).passed
    assert not both(adder("ADD"), adder("SUB"), X).passed


def test_signatures_pair_by_key_and_the_rest_are_named():
    def entry_points(*operators):
        main = tflparse.Builder()
        for b, operator in zip((main, main.subgraph()), operators, strict=True):
            b.output(b.add(operator, b.input([1, 16], name="x"), name="y"))
        model = main.build()
        model.signatures = [
            tflparse.ir.Signature(key, at, {"x": 0}, {"y": 1}) for at, key in enumerate(operators)
        ]
        return load(model)

    result = both(entry_points("NEG", "ABS"), entry_points("ABS", "NEG"), X)
    assert result.passed and result.warnings == ["only one signature is compared, and not 'ABS'"]


def test_inputs_pair_past_a_converters_prefix():
    def difference(*names):
        b = tflparse.Builder()
        inputs = {name.removeprefix("serving_default_")[0]: b.input([1, 16], name=name) for name in names}
        b.output(b.add("SUB", inputs["a"], inputs["b"]))
        return load(b.build())

    assert both(difference("a", "b"), difference("serving_default_b:0", "serving_default_a:0"), X, -X).passed


def test_chance_is_not_blamed_on_a_model():
    b = tflparse.Builder()
    b.output(b.add("ADD", b.input([1, 16]), b.add("RANDOM_UNIFORM", [1, 16], type="FLOAT32")))
    assert both(load(b.build()), load(b.build()), X).outcome == "undecided"


@pytest.mark.parametrize("size", [1e4, -1e4])
@pytest.mark.parametrize("outputs_only", [False, True])
def test_large_scores_are_no_mask(size, outputs_only):
    weights = np.float32([[size], [2 * size]]) * X / np.vdot(X, X)
    assert not both(classifier(weights), classifier(weights[::-1]), X, outputs_only=outputs_only).passed


def shifted(offsets, *rest):
    b = tflparse.Builder()
    y = b.add("ADD", b.input([1, 16]), np.float32(offsets), name="shifted")
    b.output(b.add(rest[0], y, *rest[1:], type="BOOL" if rest[0] == "LESS" else "FLOAT32") if rest else y)
    return load(b.build())


def test_large_values_before_a_maximum_are_no_mask():
    offsets = np.linspace(1e4, 2e4, 16)
    result = both(*(shifted(offsets * gain, "MAXIMUM", np.float32(0)) for gain in (1, 1.05)), X)
    assert not result.passed and result.worst.name == "shifted"


def test_a_low_result_hides_no_error_of_its_own():
    result = both(shifted([-20000] + [0] * 15), shifted([-20150] + [0] * 15), X)
    assert not result.passed and result.outputs[0].difference.max_error == pytest.approx(150, abs=0.01)


def test_low_values_on_either_side_of_a_threshold_are_no_close_choice():
    b = tflparse.Builder()
    offsets = b.add("DEQUANTIZE", np.full(16, -40000, np.float16), type="FLOAT32")
    b.output(b.add("LESS", b.add("ADD", b.input([1, 16]), offsets), np.float32(-15000), type="BOOL"))
    reference = shifted([-10000] * 16, "LESS", np.float32(-15000))
    assert not both(reference, load(b.build()), X, outputs_only=True).passed


def test_a_class_is_not_near_the_one_with_the_next_number():
    weights = np.random.default_rng(2).normal(size=(1000, 16)).astype("f") / 2
    weights[500] = 14 * X[0] / np.vdot(X, X)
    twin = classifier(np.roll(weights, 1, axis=0), "ARG_MAX", scale=1 / 127)
    result = both(classifier(weights, "ARG_MAX"), twin, X, outputs_only=True)
    assert not result.passed and result.reasons[0].endswith("differs in 100% of its choices")


@pytest.mark.parametrize(
    ("types", "scale"),
    [(("INT32", "INT64"), {}), (("INT32", "INT32"), {"scale": 1e-3})],
    ids=["mixed", "scaled"],
)
def test_wide_integers_must_be_equal(types, scale):
    def plus(type, number):
        b = tflparse.Builder()
        b.output(b.add("ADD", b.input([1], type, **scale), b.constant([number], type, **scale)))
        return load(b.build())

    assert both(plus(types[0], 2**26), plus(types[1], 2**26), [0]).passed
    assert not both(plus(types[0], 2**26), plus(types[1], 2**26 + 1), [0]).passed


def test_a_constant_that_changes_a_size_fails():
    def up_to(end):
        b = tflparse.Builder()
        x, start, y = b.input([1, 16]), b.input([2], "INT32"), b.tensor([1, 1])
        b.operator("STRIDED_SLICE", [x, start, [1, end], [1, 1]], [y])
        b.output(y)
        return load(b.build())

    assert both(up_to(4), up_to(5), X, [0, 1]).reasons[0].endswith("has shape [1, 4], and its twin [1, 3]")


def test_a_ring_buffer_is_state_too():
    def smoother(oldest):
        b = tflparse.Builder()
        x = b.input([1, 1, 1, 16], "INT8", scale=1 / 127)
        past = b.add("CUSTOM:CIRCULAR_BUFFER", x, shape=(1, 2, 1, 16), cycles_max=1)
        b.output(b.add("MUL", past, b.constant(np.reshape([oldest, 100], (1, 2, 1, 1)), "INT8", scale=0.01)))
        return load(b.build())

    x = X.reshape(1, 1, 1, 16)
    assert both(smoother(100), smoother(100), x).passed
    assert both(smoother(100), smoother(-100), x).reasons[0].startswith("after 3 earlier calls: ")


@pytest.mark.parametrize("bound", ["tolerance", "min_snr"])
def test_a_bound_that_nothing_exceeds_is_refused(bound):
    with pytest.raises(tflparse.InputError, match=f"{bound} must be a number"):
        compare(heads("NEG"), heads("ABS"), X, **{bound: np.nan})
