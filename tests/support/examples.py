"""The examples in a page of the manual."""

import re
import shlex
import shutil

from tests.support.corpus import FIXTURES
from tflrun.cli import main

BLOCK = re.compile(r"(<!-- not run -->\n+)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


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
