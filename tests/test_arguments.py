"""An argument of the wrong type gets an error that names it, in every public function."""

import array
import ctypes
import inspect
from functools import partial

import numpy as np
import pytest

import tflparse
import tflrun
from tests.support.corpus import FIXTURES
from tests.support.oracle import RESOLVERS
from tflparse import Builder, InputError, edit, metadata, values

PATH = FIXTURES / "digits_float.tflite"
IR, IMAGE = tflparse.parse(PATH), np.load(FIXTURES / "digit.npy")
MODEL = tflrun.load_model(IR, backend="numpy")
WEIGHTS = IR.subgraphs[0].tensors[1]


def interpreter():
    made = tflrun.Interpreter(PATH, backend="numpy")
    made.allocate_tensors()
    return made


# Each function, with good values for the arguments that it requires.
CALLS = {
    tflparse.parse: [PATH],
    tflparse.save: [IR, "m.tflite"],
    tflparse.serialize: [IR],
    edit.extract: [IR],
    edit.rename_tensor: [IR, 0, "x"],
    edit.declare_shapes: [IR, {}],
    edit.replace_weight: [IR, 1, np.zeros(WEIGHTS.shape)],
    edit.set_batch_size: [IR, 2],
    edit.strip_float_io: [IR],
    edit.drop_packed_files: [IR],
    tflrun.extract_case: [MODEL, IMAGE],
    values.read_constant: [IR, WEIGHTS],
    metadata.read_metadata: [IR],
    metadata.min_runtime_version: [IR],
    metadata.packed_files: [IR],
    metadata.read_packed_file: [IR, "labels.txt"],
    Builder: [],
    Builder().tensor: [[1]],
    Builder().input: [[1]],
    Builder().variable: [[1]],
    Builder().constant: [[1]],
    Builder().operator: ["NEG", [0], [1]],
    Builder().add: ["NEG"],
    Builder().subgraph: [],
    Builder().signature: ["main", {}, {}],
    Builder().metadata: ["key", b""],
    tflrun.load_model: [IR],
    MODEL.trace: [IMAGE],
    tflrun.inspect_model: [IR],
    tflrun.check_model: [IR],
    tflrun.compare: [MODEL, MODEL, IMAGE],
    tflrun.compare_text: [*[FIXTURES / "tiny_lm.litertlm"] * 2, "Hello!"],
    tflrun.diff_models: [IR, IR],
    tflrun.evaluate: [MODEL, IMAGE, [6]],
    tflrun.stream: [MODEL, IMAGE],
    tflrun.run_folder: [MODEL, FIXTURES],
    tflrun.benchmark: [IR],
    tflrun.generate: [FIXTURES / "tiny_lm.litertlm", "Hello!"],
    tflrun.save_trace: [MODEL.trace(IMAGE), "t.npz"],
    tflrun.load_trace: ["t.npz"],
    tflrun.read_input: [MODEL, FIXTURES / "digit.png"],
    tflrun.random_inputs: [MODEL],
    interpreter().set_tensor: [0, IMAGE],
    interpreter().get_tensor: [0],
    interpreter().tensor: [0],
    interpreter().resize_tensor_input: [0, IMAGE.shape],
    interpreter().get_tensor_details: [],
}


def test_every_public_function_is_listed():
    public = [getattr(module, name) for module in (tflparse, edit, tflrun) for name in module.__all__]
    assert {x for x in public if inspect.isfunction(x)} - CALLS.keys() == {tflrun.load_delegate}


@pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__qualname__)
def test_each_argument_is_named(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    signature = inspect.signature(function)
    for name, parameter in signature.parameters.items():
        if parameter.annotation in (bool, "bool", "Any") or str(parameter).startswith("*"):
            continue
        bound = signature.bind(*CALLS[function])
        bound.apply_defaults()
        bound.arguments[name] = object()
        with pytest.raises(InputError, match=name):
            function(*bound.args, **bound.kwargs)
    assert not list(tmp_path.iterdir())


MISTAKES = {
    "model must be the IR .*, not a loaded model": partial(edit.set_batch_size, MODEL, 2),
    "model must be the IR .*, not None": partial(tflparse.serialize, None),
    "size must be a whole number, not '2'": partial(edit.set_batch_size, IR, "2"),
    "size must be a whole number, not 2.5": partial(edit.set_batch_size, IR, 2.5),
    "name must be a string, not 5": partial(edit.rename_tensor, IR, 0, 5),
    "shapes must be a mapping .*, not {0: 4}": partial(edit.declare_shapes, IR, {0: 4}),
    "entry_point must be a loaded model": partial(tflrun.random_inputs, PATH),
    "top must be a whole number, not None": partial(tflrun.evaluate, MODEL, IMAGE, top=None),
    "mean must be .*, not 'grey'": partial(tflrun.evaluate, MODEL, IMAGE, mean="grey"),
    "data must be bytes, not .*int64": partial(tflparse.Builder().tensor, [2], data=np.int64(2)),
    "no argument 'rezise'; did you mean 'resize'": partial(tflrun.read_input, MODEL, PATH, rezise="crop"),
    "no argument 'scales'; did you mean 'scale'": partial(Builder().input, [1], scales=1),
    "no argument 'thread'; did you mean 'threads'": partial(tflrun.benchmark, IR, thread=1),
    "tensors must be a whole number, not 'x'": partial(Builder().output, 0, "x"),
    "scale must be an array": partial(Builder().input, [1], scale="one"),
    "options of CUSTOM:X cannot be stored": partial(Builder().add, "CUSTOM:X", factor=object()),
    "num_threads": partial(tflrun.Interpreter, PATH, num_threads="2"),
    "values must be a mapping": partial(setattr, MODEL, "state", [1]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_the_error_says_what_was_wanted_and_found(message):
    with pytest.raises(InputError, match=message):
        MISTAKES[message]()


def test_what_passes_for_the_right_type_still_works():
    b = Builder()
    x = b.input(np.float64([1, 2]), np.float32, name=np.str_("x"))
    b.output(np.int64(b.add("NEG", x, shape=iter([1, 2]))), 0.0)
    b.signature("main", [("x", x)], {})
    model = tflrun.load_model(bytearray(tflparse.serialize(b.build())), threads=np.int8(1), custom_ops=None)
    assert model.trace([1, 2], constants=0, match={"x"})["x"].tolist() == [[1, 2]]
    assert tflrun.evaluate(MODEL, IMAGE, range(6, 7), top=np.int64(1), mean=(0,), progress=None).samples == 1


@pytest.mark.filterwarnings("error")
def test_names_and_constants_may_come_from_numpy():
    name = np.array(["image"])[0]
    assert list(MODEL.trace(IMAGE, match=name, overrides={name: IMAGE})) == [(0, 0)]
    assert edit.rename_tensor(IR, name, np.str_("x")).subgraphs[0].tensors[0].name == "x"
    assert tflrun.read_input(MODEL, FIXTURES / "digit.png", (0, 0)).shape == IMAGE.shape
    b = Builder()
    b.add("CUSTOM:X", np.array(["a"]), np.array([b"a"], object), np.complex64(1j), np.float32(-np.inf))
    b.constant((ctypes.c_float * 2)(1, 2))
    b.tensor(["1", "2"], data=array.array("f", [1, 2]))
    b.tensor([], data=np.array(1.5, "f"))
    assert [len(data) for data in b.build().buffers[-3:]] == [8, 8, 4]


def test_the_drop_in_takes_literts_own_resolver_type():
    made = tflrun.Interpreter(
        PATH, experimental_op_resolver_type=RESOLVERS["xnnpack"], experimental_delegates={}
    )
    assert made.num_subgraphs() == 1


@pytest.mark.parametrize(("package", "name"), [(tflrun, "interpreter"), (tflparse, "metadata")])
def test_a_public_module_needs_no_import_of_its_own(package, name, monkeypatch):
    module = getattr(package, name)
    monkeypatch.delattr(package, name)
    assert getattr(package, name) is module
