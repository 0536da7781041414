"""`tflrun diff`: its lines, its exit status, and how it keeps long lists short."""

import json

import pytest

import tflparse
from tests.support.corpus import FIXTURES
from tests.support.hard_diffs import chain
from tflrun.cli import main


@pytest.fixture
def diff(tmp_path, capsys):
    def run(first, second, *flags):
        paths = [tmp_path / "a.tflite", tmp_path / "b.circle"]
        for model, path in zip((first, second), paths, strict=True):
            tflparse.save(model, path)
        return main(["diff", *map(str, paths), *flags]), capsys.readouterr().out.splitlines()

    return run


def test_the_status_says_whether_they_differ(diff):
    short, long = chain(["ABS", "NEG"]), chain(["ABS", "EXP", "NEG"])
    assert diff(short, short) == (0, ["no differences"])
    assert diff(short, long) == (1, ["+ operator 1 EXP: #1 -> #2 float32 [4], read by operator 2"])
    assert diff(long, short) == (1, ["- operator 1 EXP: #1 -> #2 float32 [4], read by operator 2"])


def test_json(diff):
    first, second = chain(["ABS"]), chain(["ABS"])
    second.subgraphs[0].operators[0].version = 2
    status, (line,) = diff(first, second, "--json")
    place = {"subgraph": 0, "operator": 0, "tensor": None}
    change = {"kind": "version", "action": "changed", "a": place, "b": place, "details": {"version": [1, 2]}}
    change |= {"name": "ABS", "text": "operator 0 ABS: version 1 -> 2"}
    assert (status, json.loads(line)) == (1, {"same": False, "changes": [change], "notes": []})


def test_json_has_whole_names_and_what_an_operator_does_to_the_interface(diff):
    first, second = chain(["ABS"]), chain(["ABS", "CAST"])
    second.subgraphs[0].tensors[2].type = "INT8"
    for model, shape in (first, (4,)), (second, (5,)):
        vars(model.subgraphs[0].tensors[0]).update(name="long/" * 40, shape=shape)
    reshaped, added = json.loads(diff(first, second, "--json")[1][0])["changes"]
    assert reshaped["name"] == "long/" * 40
    assert [each["details"] for each in added["details"]["interface"]] == [{"type": ["FLOAT32", "INT8"]}]


def test_many_new_names_are_one_line_of_plain_text(diff):
    first, second = chain(["ABS"] * 4), chain(["ABS"] * 4)
    for tensor in second.subgraphs[0].tensors:
        tensor.name = "\x1b[2J\n"
    expected = r"~ 5 names, which --all lists; the first is tensor #0: renamed '\x1b[2J\n'"
    assert diff(first, second) == (1, [expected])
    assert len(diff(first, second, "--all")[1]) == 5


def test_a_long_list_is_summed_up(diff):
    first, second = chain(["ABS"]), chain(["ABS", *["NEG"] * 101])
    _, lines = diff(first, second)
    assert lines[2].split() == ["operator", "added", "101"]
    assert lines[-2:] == ["... and 91 more", "This is a summary: --all lists everything."]
    assert len(diff(first, second, "--all")[1]) == 101


def test_a_file_that_is_no_model_is_named(capsys):
    assert main(["diff", str(FIXTURES / "digits_int8.tflite"), str(FIXTURES / "digit.png")]) == 1
    assert "digit.png" in capsys.readouterr().err
