import pickle

import numpy as np
import pytest

from tflparse import Builder, ExecutionError, InputError
from tflrun import load_model
from tflrun.tools.io.plugins import load_plugin


def run(function, name="Scale", **options):
    b = Builder()
    b.output(b.add("NEG", b.add("CUSTOM:Scale", b.input([2]), **options)))
    return load_model(b.build(), custom_ops={name: function}).invoke([1, 2])[0].tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, factor: x * factor,
        lambda x, *, factor=1, absent=None: x * factor,
        lambda x, **keywords: x * keywords["factor"],
        lambda x, options: (x * options["factor"],),
        lambda x: [x.astype(np.float64) * 3],
    ],
)
def test_a_function_gets_the_options_that_it_asks_for(function):
    assert run(function, factor=3, unused="text") == [-3, -6]


def test_options_that_are_no_flexbuffer_come_as_bytes():
    assert run(lambda x, options: x * options[0], custom_options=b"\x05") == [-5, -10]


def test_a_ufunc_will_do_and_the_shape_is_free():
    assert run(np.square, name="CUSTOM:Scale", T=1) == [-1, -4]
    assert run(lambda x: np.tile(x, 2)) == [-1, -2, -1, -2]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 1 // 0, "raised ZeroDivisionError"),
        (lambda x: (x, x), "2 arrays, not 1"),
        (lambda x: None, "returned object"),
        (lambda x: [[1], [1, 2]], "not an array"),
    ],
)
def test_a_faulty_function_is_blamed(function, message):
    with pytest.raises(ExecutionError, match=f"CUSTOM:Scale.*{message}"):
        run(function)


@pytest.mark.parametrize(
    "source",
    [
        "import numpy as np\ndef Scale(x, factor): return np.multiply(x, factor)",
        "custom_ops = {'Scale': lambda x, factor: x * factor}",
    ],
)
def test_a_plugin_defines_functions_that_pickle(tmp_path, source):
    (tmp_path / "plugin.py").write_text(source)
    functions = pickle.loads(pickle.dumps(load_plugin(str(tmp_path / "plugin.py"))))
    assert run(functions["Scale"], factor=2, unused=0) == [-2, -4]


@pytest.mark.parametrize(("source", "message"), [("def f(:", "SyntaxError"), ("x = 1", "must define")])
def test_a_bad_plugin_is_explained(tmp_path, source, message):
    (tmp_path / "plugin.py").write_text(source)
    with pytest.raises(InputError, match=message):
        load_plugin(str(tmp_path / "plugin.py"))


@pytest.mark.parametrize(("type", "factor"), [("INT8", 100), ("INT4", -8)])
def test_integers_that_do_not_fit_the_output_are_refused(type, factor):
    b = Builder()
    b.output(b.add("CUSTOM:Scale", b.input([1], type)))
    model = load_model(b.build(), custom_ops={"Scale": lambda x: x.astype(int) * factor})
    assert model.invoke([1])[0].tolist() == [factor]
    with pytest.raises(ExecutionError, match=f"returned {2 * factor} .* {type}"):
        model.invoke([2])
