"""Programs that import LiteRT get tflrun. Each runs in a process of its own, since that cannot be undone."""

import subprocess
import sys

import numpy as np
import pytest

import tflparse
import tflrun
from tflrun.interpreter import __main__ as launcher

HALVED = {"xnnpack": [0, 2, 2], "reference": [1, 2, 3]}
HELPER = """
import numpy as np, tflite_runtime.interpreter as tflite

def halved(make=tflite.Interpreter, **options):
    interpreter = make(model_path="halve.tflite", backend="numpy", **options)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.int8([[1], [3], [5]]))
    interpreter.invoke()
    return interpreter.get_tensor(2).ravel().tolist()
"""
PROGRAM = """
import multiprocessing, sys, tflrun
from ai_edge_litert.interpreter import InterpreterWithCustomOps, OpResolverType
from helper import halved

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(halved(), pool.apply(halved), halved(InterpreterWithCustomOps, custom_op_registerers=["X"]))
    print(halved(experimental_op_resolver_type=OpResolverType.BUILTIN_REF), halved(tflrun.Interpreter))
    print(sys.argv[1:], [name for name in sys.modules if "pywrap" in name])
    sys.exit(7)
"""
SURROUNDINGS = """
import atexit, os, sys
print(__name__, __package__, __spec__ and __spec__.name, __builtins__, sys.argv)
print(os.path.abspath(__file__), os.path.abspath(sys.path[0]))
atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
"""


def halving():
    b = tflparse.Builder()
    x, weights = b.input([3, 1], "INT8", scale=1.0), b.constant(np.int8([[1]]), scale=1.0)
    b.output(b.add("FULLY_CONNECTED", x, weights, None, scale=2.0, shape=[3, 1]))
    return tflparse.serialize(b.build())


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def called(interpreter, x):
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).ravel().tolist()


def test_a_script_its_imports_and_its_workers_get_litert_s_arithmetic(tmp_path):
    (tmp_path / "halve.tflite").write_bytes(halving())
    (tmp_path / "app").mkdir()
    (tmp_path / "app/helper.py").write_text(HELPER)
    (tmp_path / "app/main.py").write_text(PROGRAM)
    done = python(tmp_path, "-m", "tflrun.interpreter", "app/main.py", "--", "-m", "--help")
    assert (done.returncode, done.stderr) == (7, "")
    assert done.stdout.splitlines() == [
        " ".join([str(HALVED["xnnpack"])] * 3),
        " ".join([str(HALVED["reference"])] * 2),
        "['--', '-m', '--help'] []",
    ]


@pytest.mark.parametrize("program", ["app/__main__.py", "-m app", "app"])
def test_a_program_is_run_as_python_runs_it(program, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(SURROUNDINGS)
    ours, plain = (python(tmp_path, *x, *program.split(), "-x") for x in (["-m", "tflrun.interpreter"], []))
    assert (ours.stdout, ours.stderr) == (plain.stdout, "")
    assert ours.stdout.endswith("True\n")


@pytest.mark.parametrize(
    "program", ["a.py", "json", "-m a.b", "-m .a", "-m email", "-m email.a", "-m csv.py"]
)
def test_a_missing_program_is_named(program, capsys, monkeypatch, tmp_path):
    (tmp_path / "json").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(launcher, "install", lambda: None)
    with pytest.raises(SystemExit, match="2"):
        launcher.main(program.split())
    assert (
        f"there is no {'module' if '-m' in program else 'file'} {program.split()[-1]} "
        in capsys.readouterr().err
    )


def test_an_installed_package_keeps_its_other_modules_and_a_late_call_warns(tmp_path):
    for package in "tflite_runtime", "ai_edge_litert":
        (tmp_path / package).mkdir()
        for module in "__init__", "interpreter", "schema":
            (tmp_path / package / f"{module}.py").write_text("Interpreter = 'theirs'")
    script = (
        "import tflite_runtime.interpreter, tflrun; ours = tflrun.interpreter;"
        "ours.install(); ours.install();"
        "from ai_edge_litert import interpreter, schema; from tflite_runtime.interpreter import Interpreter;"
        "assert Interpreter is interpreter.Interpreter and issubclass(Interpreter, ours.Interpreter);"
        "import ai_edge_litert as real, importlib.resources as r;"
        "print(schema.Interpreter, real.__file__[-11:], r.files(real).joinpath('schema.py').is_file())"
    )
    done = python(tmp_path, "-c", script)
    assert done.stdout == "theirs __init__.py True\n"
    assert done.stderr.count("Warning") == done.stderr.count("tflite_runtime.interpreter was imported") == 1


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF", "BUILTIN"])
@pytest.mark.parametrize("target", HALVED)
def test_a_target_takes_the_place_of_the_resolver(target, resolver):
    options = {"experimental_op_resolver_type": tflrun.OpResolverType[resolver], "backend": "numpy"}
    interpreter = tflrun.Interpreter(model_content=halving(), target=target, **options)
    assert called(interpreter, np.int8([[1], [3], [5]])) == HALVED[target]


@pytest.mark.parametrize("option", ["target", "backend"])
def test_an_unknown_choice_is_refused_at_once(option):
    with pytest.raises(ValueError, match=rf"{option} must be one of .*'mikro'"):
        tflrun.Interpreter(model_content=halving(), **{option: "mikro"})


def test_the_advice_for_a_custom_operator_works():
    b = tflparse.Builder()
    b.output(b.add("NEG", b.add("CUSTOM:Scale", b.input([2]), shape=[2], by=3)))
    content, x = tflparse.serialize(b.build()), np.float32([1, 2])
    with pytest.raises(RuntimeError, match="custom_ops="):
        called(tflrun.Interpreter(model_content=content), x)
    interpreter = tflrun.Interpreter(model_content=content, custom_ops={"Scale": lambda x, by: x * by})
    assert called(interpreter, x) == [-3, -6]
    assert interpreter.get_tensor(1).tolist() == [3, 6]
