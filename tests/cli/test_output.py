"""Text from a model or a data file cannot forge a line, or steer the terminal."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tflparse
import tflrun.cli
from tests.support.feeding import describe, packing, saved
from tests.support.platforms import WINDOWS
from tflrun.cli import COMMANDS, main

TEXT = "a\nFORGED\n  FORGED\rFORGED\x1b[2J\u2028FORGED\x85\u202e"
IN_A_NAME = re.sub(r"[\0-\x1f]", "", TEXT) if WINDOWS else TEXT  # which allows no controls in a file's name
PLUGIN = "def fail(x, options): raise ValueError(*options)\ncustom_ops = {%r: fail}"


def planted(custom=False):
    """A classifier with TEXT in every place that holds text."""
    b = tflparse.Builder()
    x = b.input([1, 2], name=f"{TEXT}x")
    b.add("VAR_HANDLE", type="RESOURCE", shared_name=TEXT, container=TEXT, name=f"{TEXT}h")
    y = b.add("LOG", b.add("SUB", x, x, name=TEXT), name=f"{TEXT}y")
    y = b.add(f"CUSTOM:{TEXT}", y, shape=[1, 2], **{TEXT[:24]: TEXT}) if custom else y
    b.output(y, b.constant(np.array([TEXT.encode()], object), name=f"{TEXT}s"))
    b.signature(TEXT, {f"{TEXT}in": x}, {f"{TEXT}out": y})
    b.metadata(TEXT, TEXT.encode())
    b.metadata("min_runtime_version", TEXT.encode())
    labels = {"name": f"{TEXT}.txt", "description": TEXT, "type": "TENSOR_AXIS_LABELS"}
    described = {"name": TEXT, "description": TEXT}
    describe(b, [described], [described | {"associated_files": [labels]}, described])
    b.subgraph(TEXT)
    model = b.build()
    model.description = model.subgraphs[0].name = TEXT
    return packing(model, {labels["name"]: "a\x1b[2J\u2028FORGED\nb\x85FORGED"})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("planted"))
        saved(planted(), "m.tflite")
        saved(planted(custom=True), "custom.tflite")
        saved(invalid := planted(), f"{IN_A_NAME}.tflite")
        invalid.subgraphs[0].tensors[0].shape = (3, 3)
        invalid.subgraphs[0].operators[1].inputs = (0, 4)
        saved(invalid, "invalid.tflite")
        Path("field.json").write_text(json.dumps({"subgraphs": [{"tensors": [{"type": TEXT}]}], TEXT: 1}))
        Path("ops.py").write_text(PLUGIN % TEXT, "utf-8")
        Path("x.csv").write_text("1,2\n3,\x1b[2J\u2028FORGED", "utf-8")
        Path("labels.txt").write_text("a\x1b[2J\u2028FORGED\nb\x85FORGED", "utf-8")
        np.savez("set.npz", **{TEXT: np.ones((2, 2), np.float32)})
        np.save("truth.npy", [TEXT, "0"])
        np.save("short.npy", [0])
        os.makedirs("set/0")
        np.save("set/0/a.npy", np.ones(2, np.float32))
        Path(f"set/0/{IN_A_NAME}").write_text(TEXT, "utf-8")
        assert main(["trace", "m.tflite", "--random", "-o", "dump"]) == 0
        manifest = json.loads(Path("dump/manifest.json").read_text())
        manifest["tensors"][0]["type"] = TEXT
        Path("dump/manifest.json").write_text(json.dumps(manifest))
    return folder


ON_ANY_MODEL = [
    "run --random",
    "run --random --top 2",
    "run --random --plugin ops.py --target micro",
    "run --random --signature absent",
    "run --random --expect set.npz",
    "inspect --tensors",
    "inspect --json",
    "check",
    *(f"check --for {runtime}" for runtime in ("micro", "nnapi", "litert", "gpu")),
    "convert out.circle",
    "extract out.tflite --to absent",
    "extract out.tflite --operators 1 --random --test-data out.npz",
    "trace --random",
    "trace --random --check-finite",
    "compare m.tflite --random",
    "diff m.tflite",
    "diff custom.tflite --all",
    "eval set",
    "bench --runs 1",
    "generate --prompt x",
]
ON_DATA = [
    "run -i x.csv",
    "run -i absent=set.npz",
    "run -i set/0",
    "run -i set.npz --stream",
    "run -i set.npz --stream --carry",
    "run --random --labels labels.txt",
    "compare dump",
    "eval set.npz --truth truth.npy",
    "eval set.npz --truth short.npy",
    "extract out.tflite --from #2 --to #0",
    "check --absent",
]


def printed(command, model, capsys):
    name, *rest = command.split()
    try:
        main([name, model, *rest, *[TEXT] * ("--absent" in rest)])
    except SystemExit as exit:
        assert exit.code == 2 and "--absent" in rest
    text = "".join(capsys.readouterr())
    for line in text.split("\n"):
        assert line.isprintable() and not line.lstrip().startswith("FORGED"), text
    return text


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("command", ON_ANY_MODEL + ON_DATA)
def test_planted_text_stays_on_its_line(command, folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)
    others = [f"{IN_A_NAME}.tflite", "custom.tflite", "invalid.tflite", "field.json"] * (
        command in ON_ANY_MODEL
    )
    assert "FORGED" in "".join(printed(command, model, capsys) for model in ["m.tflite", *others])


@pytest.mark.parametrize(
    ("setting", "shown"), [("", "東京é".encode()), ("cp1252", rb"\u6771\u4eac" + b"\xe9")]
)
def test_any_letter_goes_through_a_pipe(tmp_path, setting, shown):
    b = tflparse.Builder()
    b.output(b.input([1], name="東京é"))
    model = saved(b.build(), tmp_path / "模型.tflite")
    settings = os.environ | {"PYTHONIOENCODING": setting, "LC_ALL": "C.UTF-8"}
    assert shown in subprocess.check_output([sys.executable, "-m", "tflrun", "inspect", model], env=settings)


def test_every_command_is_tried():
    assert {command.split()[0] for command in ON_ANY_MODEL} == set(COMMANDS)


def test_only_one_module_prints():
    printing = {
        path.name
        for path in Path(tflrun.__file__).parent.rglob("*.py")
        if "print(" in (source := path.read_text("utf-8"))
        and any(isinstance(node, ast.Name) and node.id == "print" for node in ast.walk(ast.parse(source)))
    }
    assert printing == {"output.py"}
