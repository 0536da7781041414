"""docs/ir.md has every field, and shows what `diff` says of its rewrite."""

import dataclasses
import re

from tests.support.corpus import REPOSITORY
from tests.support.examples import run_examples
from tflparse import ir

PAGE = (REPOSITORY / "docs" / "ir.md").read_text(encoding="utf-8")


def test_every_field_is_described_under_its_class():
    described = {}
    for cell in re.findall(r"^\| (.*?) \|", PAGE, re.MULTILINE):
        for name in re.findall(r"`(\w+)`", cell):
            if name[0].isupper():
                fields = described[name] = set()
            else:
                fields.add(name)
    classes = filter(dataclasses.is_dataclass, vars(ir).values())
    assert described == {kind.__name__: {each.name for each in dataclasses.fields(kind)} for kind in classes}


def test_the_rewrite_gives_the_lines_that_are_shown(tmp_path, monkeypatch, capsys):
    run_examples(PAGE, tmp_path, monkeypatch)
    (shown,) = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)
    assert capsys.readouterr().out.startswith(f"{shown}tensor ")
