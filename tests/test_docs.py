"""Runs the manual's examples, page by page, and follows its links."""

import re

import pytest

import tflparse
import tflrun
from tests.support.corpus import REPOSITORY
from tests.support.examples import BLOCK, examples, run_examples
from tflrun.cli import COMMANDS, main

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [x for x in PAGES if examples(x.read_text("utf-8"))], ids=lambda x: x.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    run_examples(page.read_text("utf-8"), tmp_path, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    places = [(page.parent / (name or page.name), anchor) for name, anchor in links]
    assert [
        (x, anchor) for x, anchor in places if not x.exists() or (anchor and anchor not in anchors(x))
    ] == []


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
    assert set(re.findall(r"--[\w-]+", usage)) <= set(re.findall(r"--[\w-]+", reference))
