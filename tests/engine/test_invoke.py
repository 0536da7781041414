import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tflparse
from tests.support.corpus import FIXTURES
from tests.support.oracle import assert_same
from tflparse import Builder, InputError, UnsupportedError, ValidationError
from tflrun import load_model

BACKENDS = ["numpy", "native"]


def floats(*values):
    return np.array(values, np.float32)


def difference(shape=(-1, 2), type="FLOAT32", **quantization):
    b = Builder()
    x, y = (b.input(shape, type, name=name, **quantization) for name in "xy")
    out = b.add("SUB", x, y, name="out")
    b.output(out)
    b.signature("subtract", {"left": x, "right": y}, {"result": out})
    return b.build()


def test_inputs_and_outputs_are_described():
    model = load_model(difference())
    assert [(x.name, x.index, x.shape, x.dtype) for x in model.inputs + model.outputs] == [
        ("left", 0, (-1, 2), np.float32),
        ("right", 1, (-1, 2), np.float32),
        ("result", 2, (-1, 2), np.float32),
    ]
    scale, zero_point, _ = load_model(difference(type="INT8", scale=0.5, zero_point=3)).inputs[0].quantization
    assert (scale.tolist(), zero_point.tolist()) == ([0.5], [3])


@pytest.mark.parametrize("keys", [("left", "right"), ("x", "y"), (0, "#1")])
def test_inputs_and_outputs_go_by_any_name(keys):
    out = load_model(difference()).invoke({keys[1]: floats([1, 1]), keys[0]: floats([3, 5])})
    assert out[0].tolist() == out["result"].tolist() == out["out"].tolist() == [[2, 4]]
    with pytest.raises(KeyError, match="choose from 'out', 'result'"):
        out["other"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((floats([1, 1]),), "no value is given for input #1 'right'"),
        ((floats([1, 1]),) * 3, "takes 2 inputs, not 3"),
        (({"lft": 1},), "no tensor 'lft'.*'left'"),
        (({"left": 1, "x": 1},), "given twice"),
        ((floats([1, 1, 1]), floats([1, 1])), r"operator 0 \(SUB\).*do not broadcast"),
        ((["a"], [1.0]), "does not convert"),
        (([1e300], [1.0]), "does not fit"),
        (([[1.0], [1.0, 2.0]], [1.0]), "not an array"),
    ],
)
def test_bad_inputs_are_explained(inputs, message):
    with pytest.raises(InputError, match=message):
        load_model(difference()).invoke(*inputs)


def test_integers_convert_only_if_they_fit():
    model = load_model(difference(type="INT8", scale=1.0))
    assert_same(model.invoke([[5, 6]], np.ones((1, 2), np.int64))[0], np.array([[4, 5]], np.int8))
    with pytest.raises(InputError, match="from 0 to 200"):
        model.invoke([[0, 200]], [[0, 0]])
    with pytest.raises(InputError, match="quantize"):
        model.invoke([[0.0, 1.0]], [[0, 0]])


def test_a_string_input_takes_only_text():
    b = Builder()
    b.output(b.input([1], "STRING"))
    model = load_model(b.build())
    assert model.invoke(["\xe9\udcff"])[0].tolist() == [b"\xc3\xa9\xff"]
    for value in (1, "\ud800"):
        with pytest.raises(InputError, match="STRING"):
            model.invoke([value])


def test_quantize_takes_and_gives_floats():
    model = load_model(difference(type="INT8", scale=0.5, zero_point=3))
    assert_same(model.invoke([[1.25, 900.0]], [[0.5, 0.0]], quantize=True)[0], floats([1, 62]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_array_in_any_memory_form_gives_the_same_result(backend):
    model = load_model(FIXTURES / "digits_float.tflite", backend=backend)
    image = np.load(FIXTURES / "digit.npy")
    want = list(model.invoke(image))
    strided = np.repeat(image, 2, axis=2)[:, :, ::2]
    read_only = np.broadcast_to(image, image.shape)
    for form in (
        np.asfortranarray(image),
        image.astype(">f4"),
        image.astype(float),
        strided,
        read_only,
        image[0],
    ):
        assert_same(model.invoke(form), want)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_caller_owns_the_results(backend):
    b = Builder()
    x = b.input([2])
    doubled = b.add("ADD", x, x)
    b.output(x, b.constant(floats(7)), doubled, doubled, b.add("RESHAPE", doubled, [2, 1]))
    model, given = load_model(b.build(), backend=backend), floats(1, 2)
    for _ in range(3):
        results = model.invoke(given)
        for result, want in zip(results, [[1, 2], [7], [2, 4], [2, 4], [[2], [4]]], strict=True):
            assert result.tolist() == want
            result[...] = 0


def test_shapes_are_inferred_through_shape_arithmetic():
    b = Builder()
    x = b.input([-1, 6])
    rows = b.add("SLICE", b.add("SHAPE", x, type="INT32"), [0], [1])
    b.output(b.add("RESHAPE", x, b.add("CONCATENATION", rows, [2, 3]), name="out"))
    model = load_model(b.build())
    assert model.infer_shapes((5, 6))["out"] == model.invoke(np.zeros((5, 6)))[0].shape == (5, 2, 3)
    assert model.outputs[0].shape == (-1, 2, 3)


def test_a_constant_that_pins_the_shape_is_named():
    b = Builder()
    b.output(b.add("RESHAPE", b.input([1, 4]), b.constant([2, 2], name="target")))
    with pytest.raises(InputError, match=r"(?s)\[1, 8\].*RESHAPE.*'target'.*\[2, 2\]"):
        load_model(b.build()).infer_shapes((1, 8))


def test_operators_after_a_data_dependent_shape_are_prepared_when_they_run():
    b = Builder()
    b.output(b.add("NEG", b.add("WHERE", b.input([3], "BOOL"), type="INT64"), name="out"))
    model = load_model(b.build())
    assert model.infer_shapes()["out"] is None
    assert model.invoke([True, False, True])[0].tolist() == [[0], [-2]]
    assert model.invoke([False, True, False])[0].tolist() == [[-1]]


def test_a_stand_in_for_a_dynamic_size_does_not_fail_the_load():
    b = Builder()
    b.output(b.add("RESHAPE", b.input([-1]), [-1, 4]))
    assert load_model(b.build()).invoke(np.zeros(8))[0].shape == (2, 4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_constant_input_may_be_left_out_or_overridden(backend):
    b = Builder()
    x, step = b.input([1]), b.constant(floats(10))
    b.output(b.add("ADD", x, step))
    ir = b.build()
    ir.subgraphs[0].inputs = (step, x)
    model = load_model(ir, backend=backend)
    calls = [(floats(1),), (floats(5), floats(1))] * 2
    assert [model.invoke(*inputs)[0].item() for inputs in calls] == [11, 6, 11, 6]


def test_operators_out_of_order_run_in_order():
    b = Builder()
    b.output(b.add("NEG", b.add("SQUARE", b.input([1]))))
    ir = b.build()
    ir.subgraphs[0].operators.reverse()
    assert load_model(ir).invoke(floats(3))[0].item() == -9


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ((0, 9), (2,), "no tensor #9"),
        ((0, 2), (2,), "cycle"),
        ((0, 3), (2,), r"#3 'empty' is read, but it has no data \(its buffer is 99"),
        ((0,), (2,), "takes 2 inputs, not 1"),
        ((0, -1), (2,), "input 1 cannot be omitted"),
        ((0, 1), (2, 3), "1 outputs, not 2"),
    ],
)
def test_a_broken_graph_fails_at_load(inputs, outputs, message):
    ir = difference(shape=[2])
    (graph,) = ir.subgraphs
    graph.tensors.append(tflparse.ir.Tensor("empty", shape=(2,), buffer=99))
    graph.operators[0].inputs, graph.operators[0].outputs = inputs, outputs
    with pytest.raises(ValidationError, match=rf"operator 0 \(SUB\).*{message}"):
        load_model(ir)


@pytest.mark.parametrize("operator", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_a_call_does_not_depend_on_the_shapes_of_earlier_ones(operator):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(4, 2, 2, 1) if operator == "CONV_2D" else (1, 2, 2, 4)).astype(np.float32)
    b = Builder()
    b.output(b.add(operator, b.input([1, 2, 2, 1]), weights, None, stride_h=1, stride_w=1))
    model = load_model(b.build(), backend="numpy")
    for channels in (1, 2, 4, 2, 1):
        x = rng.normal(size=(1, 2, 2, channels))
        assert_same(model.invoke(x)[0], load_model(b.build(), backend="numpy").invoke(x)[0])


def test_names_can_be_asked_for():
    model = load_model(difference())
    out = model.invoke([[1, 2]], [[3, 4]])
    assert ("result" in out, "other" in out) == (True, False)
    assert model.signatures.get("add") is None
    with pytest.raises(InputError, match=r"no signature 'add'; the model has \['subtract'\]"):
        model.signatures["add"]


def test_bfloat16_widens():
    x = np.ones((1, 2), pytest.importorskip("ml_dtypes").bfloat16)
    assert_same(load_model(difference()).invoke(x, [[3, 4]])[0], floats([-2, -3]))


def test_editing_a_description_does_not_reach_the_model():
    model = load_model(difference(type="INT8", scale=0.5))
    model.outputs[0].quantization.scale[0] = 9
    assert model.invoke([[2.0, 3.0]], [[1.0, 1.0]], quantize=True)[0].tolist() == [[1, 2]]


def test_all_that_is_missing_is_listed_at_once():
    b = Builder()
    b.output(b.add("CUSTOM:FlexErf", b.add("CUSTOM:edgetpu-custom-op", b.add("CUSTOM:Mine", b.input([1])))))
    with pytest.raises(UnsupportedError, match=r"(?s)Mine: supply.*Edge TPU.*FlexErf: this is a TensorFlow"):
        load_model(b.build())


def test_editing_the_ir_does_not_reach_a_loaded_model():
    ir = difference()
    model = load_model(ir)
    ir.subgraphs[0].operators[0].inputs = (1, 0)
    ir.subgraphs[0].operators[0].options["fused_activation_function"] = "RELU_N1_TO_1"
    ir.signatures[0].inputs.clear()
    for each in (model, pickle.loads(pickle.dumps(model))):
        given = {"left": floats([3, 3], [3, 3]), "right": floats([1, 1])}
        assert each.invoke(given)[0].tolist() == [[2, 2], [2, 2]]


def test_an_edit_may_leave_lists_and_arrays_in_the_ir():
    ir = difference(type="INT8", scale=1.0)
    (graph,) = ir.subgraphs
    graph.operators[0].inputs, graph.outputs = [1, 0], [2]
    graph.tensors[0].shape = [1, 2]
    graph.tensors[2].quantization.scale = np.float32([0.5])
    model = load_model(ir, backend="numpy")
    graph.outputs[0] = 0
    assert model.invoke([[1, 2]] * 2, [[4, 4]])[0].tolist() == [[6, 4]] * 2


@pytest.mark.parametrize(
    "option",
    [
        {"backend": "gpu"},
        {"target": "npu"},
        {"threads": 0},
        {"custom_ops": {"a": 1}},
        {"custom_ops": [abs]},
        {"limits": None},
        {"limits": {"work": 1}},
        {"limits": tflparse.Limits(work=None)},
    ],
)
def test_bad_options_are_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        load_model(difference(), **option)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_pickled_model_serves_many_threads_and_shapes(backend):
    model = pickle.loads(pickle.dumps(load_model(difference(), backend=backend)))

    def call(number):
        x = np.full((1 + number % 12 * 500, 2), number, np.float32)
        return (model.invoke(x, np.ones_like(x))[0] == number - 1).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call, range(120)))


@pytest.mark.parametrize("kind", [list, np.array])
def test_an_option_that_an_edit_has_left_as_a_list_or_an_array(kind):
    b = Builder()
    b.output(b.add("RESHAPE", b.input([4]), new_shape=[4]))
    edited = b.build()
    edited.subgraphs[0].operators[0].options["new_shape"] = sizes = kind([2, -1])
    model = load_model(edited, backend="numpy")
    sizes[0] = 3
    assert model.invoke(np.ones(8))[0].shape == (2, 4)
