import json

import pytest

import tflparse
from tests.support.corpus import FIXTURES
from tflrun.cli import main

INT8, FLOAT = str(FIXTURES / "digits_int8.tflite"), str(FIXTURES / "digits_float.tflite")
INVALID = str(next((FIXTURES / "operators").glob("pad_invalid_*")))


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["inspect", INT8], 0, "scale 0.00390625, zero point -128"),
        (["inspect", INT8, "--tensors"], 0, "dense/weights"),
        (["inspect", INT8, "--shape", "image=3,8,8,1"], 0, "int8 [3,10]"),
        (["inspect", INT8, "--shape", "#0=[3, 8, 8, 1]"], 0, "int8 [3,10]"),
        (["inspect", INT8, "--shape", "3x8x8x1"], 0, "int8 [3,10]"),
        (["inspect", INT8, "--shape", "image=1,6,6,1"], 1, "error: operator 3 (RESHAPE)"),
        (["inspect", INT8, "--shape", "1", "--shape", "2"], 1, "more shapes than"),
        (["inspect", INT8, "--shape", "picture=1"], 1, "choose from #0 'image'"),
        (["inspect", INVALID], 0, "error: operator 0 (PAD)"),
        (["check", INT8], 0, "no problems"),
        (["check", INVALID], 1, "error: operator 0 (PAD), tensor #1"),
        (["check", FLOAT, "--for", "nnapi"], 0, "runs on NNAPI from feature level 1"),
        (["check", INT8, "--for", "nnapi"], 1, "will not run on NNAPI: 1 error"),
        (["check", INT8, "--for", "micro"], 0, "resolver.AddDepthwiseConv2D();"),
        (["check", INT8, "--for", "litert"], 0, "runs on LiteRT"),
        (["check", INT8.replace(".tflite", ".circle"), "--for", "litert"], 1, "it is a Circle model"),
    ],
)
def test_commands(arguments, status, text, capsys):
    assert main(arguments) == status
    assert text in "".join(capsys.readouterr())


def test_json_and_html(tmp_path, capsys):
    assert main(["inspect", INT8, "--json", "--html", str(tmp_path / "page.html")]) == 0
    assert json.loads(capsys.readouterr().out)["subgraphs"][0]["operators"][0]["output_shapes"] == [
        [1, 8, 8, 12]
    ]
    assert "DEPTHWISE_CONV_2D" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert main(["check", FLOAT, "--for", "nnapi", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["level"] == 1


def test_model_text_cannot_steer_the_terminal(tmp_path, capsys):
    escape = "\x1b[2J\rboo"
    b = tflparse.Builder()
    x = b.input([1], name=escape)
    b.output(b.add(f"CUSTOM:{escape}", x, note=escape))
    b.signature(escape, {escape: x}, {})
    b.metadata(escape, b"x")
    b.subgraph(escape)
    model = b.build()
    model.description = escape
    tflparse.save(model, path := str(tmp_path / "model.tflite"))
    for arguments in (
        ["inspect"],
        *(["check", "--for", runtime] for runtime in ("nnapi", "micro", "litert", "gpu")),
    ):
        main([*arguments, path])
        output = capsys.readouterr().out
        assert "\\x1b[2J\\rboo" in output and "\x1b" not in output and "\r" not in output


@pytest.mark.parametrize("flags", [[], ["--for", "litert"]])
def test_a_pointer_size_is_not_ignored(flags, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["check", INT8, "--pointer-bytes", "8", *flags])
    assert "--pointer-bytes needs --for micro" in capsys.readouterr().err
