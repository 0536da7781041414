"""Runs the manual's examples, page by page, and follows its links."""

import importlib
import inspect
import os
import re
import shlex
import shutil
import subprocess
from functools import reduce

import pytest

import tflparse
import tflrun
from tests.support.corpus import FIXTURES, REPOSITORY
from tflrun.cli import COMMANDS, main

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\n+)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


RELEASES = ["5db0477"]  # what their manuals show must keep working


def examples(text):
    blocks = BLOCK.findall(text)
    return [
        (language, code)
        for skipped, language, code in blocks
        if not skipped and (language == "python" or (language == "sh" and "tflrun " in code))
    ]


def run_examples(text, folder, monkeypatch):
    shutil.copytree(FIXTURES, folder / "fixtures")
    monkeypatch.chdir(folder)
    names = {}
    for language, code in examples(text):
        if language == "python":
            exec(compile(code, "example", "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            for command in line.split("&&"):
                words = shlex.split(command, comments=True)
                if words[:1] == ["tflrun"]:
                    assert main(words[1:]) == ("exits 1" in line), line


@pytest.mark.parametrize("page", [x for x in PAGES if examples(x.read_text("utf-8"))], ids=lambda x: x.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    run_examples(page.read_text("utf-8"), tmp_path, monkeypatch)


def released_pages(release):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", REPOSITORY, *arguments], encoding="utf-8")

    try:
        paths = git("ls-tree", "--name-only", release, "README.md", "docs/").split()
    except (OSError, subprocess.CalledProcessError):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"git does not have the commit {release}")
    return {path: git("show", f"{release}:{path}") for path in paths if path.endswith(".md")}


@pytest.mark.parametrize("release", RELEASES)
def test_the_examples_of_a_release_still_run(release, tmp_path, monkeypatch):
    pages = released_pages(release)
    assert examples(pages["docs/guide.md"])
    for path, text in pages.items():
        run_examples(text, tmp_path / path, monkeypatch)


@pytest.mark.parametrize("release", RELEASES)
def test_the_names_and_keywords_of_a_release_stay(release):
    reference, _, _ = released_pages(release)["docs/api.md"].partition("## Environment")
    cells = " ".join(re.findall(r"^\| (`.*?) \|", reference, re.MULTILINE))
    listed = re.findall(r"`([\w.]+)(?:\((.*?)\))?`", cells)
    assert len(listed) > 35
    model = tflrun.load_model(FIXTURES / "digits_int8.tflite")
    for name, arguments in listed:
        first, *others = name.split(".")
        if first == "tflparse":
            importlib.import_module(name)
            continue
        found = model if others else getattr(tflrun, first, None) or getattr(tflparse, first)
        found = reduce(getattr, others, found)
        if wanted := re.findall(r"(\w+)=", arguments):
            assert [x for x in inspect.signature(found).parameters if x in wanted] == wanted, name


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
