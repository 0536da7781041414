"""Runs the manual's examples, page by page, and follows its links."""

import re
import shlex
import shutil

import pytest

import tflparse
import tflrun
from tests.support.corpus import FIXTURES, REPOSITORY
from tflrun.cli import COMMANDS, main

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\n+)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        (language, code)
        for skipped, language, code in blocks
        if not skipped and (language == "python" or (language == "sh" and "tflrun " in code))
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            for command in line.split("&&"):
                words = shlex.split(command, comments=True)
                if words[:1] == ["tflrun"]:
                    assert main(words[1:]) == ("exits 1" in line), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_in_the_reference():
    reference = (REPOSITORY / "docs" / "api.md").read_text(encoding="utf-8")
    names = [*tflparse.__all__, *tflrun.__all__]
    assert [name for name in names if not re.search(rf"`[\w.]*\b{name}\b", reference)] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_in_the_reference(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    usage, _, rest = capsys.readouterr().out.partition("\n\n")
    assert "examples:\n  tflrun" in rest
    reference = (REPOSITORY / "docs" / "commands.md").read_text(encoding="utf-8")
    assert [flag for flag in re.findall(r"--[\w-]+", usage) if not re.search(rf"{flag}\b", reference)] == []
