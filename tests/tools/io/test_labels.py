import pytest

from tests.support.feeding import HTML_PAGE, LFS_POINTER
from tflparse import InputError
from tflrun.tools.io.labels import parse_labels

NAMES = ["GGUF cat", "crème, brûlée", "7 up"]
TEXT = "".join(f"{name}\n" for name in NAMES)
SPELLINGS = {
    "plain": TEXT.encode(),
    "no last newline": TEXT.strip().encode(),
    "blank lines": f"\n{TEXT}\n \n".replace("cat\n", "cat\n\n").encode(),
    "windows": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "twice converted": TEXT.replace("\n", "\r\r\n").encode(),
    "old mac": TEXT.replace("\n", "\r").encode(),
    "utf-16": TEXT.encode("utf-16"),
    "padded": TEXT.replace("\n", " \t\n ").encode(),
    "quoted": TEXT.replace(NAMES[1], f'"{NAMES[1]}"').encode(),
    "background first": f"background\n{TEXT}".encode(),
    **{
        f"numbered with {mark!r}": "".join(f"{at}{mark}{name}\n" for at, name in enumerate(NAMES)).encode()
        for mark in ("  ", ":", ",", "\t")
    },
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_labels(spelling):
    assert parse_labels(SPELLINGS[spelling], 3) == dict(enumerate(NAMES))


def test_gaps_keep_the_later_classes_in_place():
    assert parse_labels(b"a\n\nc\n", 3) == parse_labels(b"0 a\n2 c\n", 3) == {0: "a", 2: "c"}


def test_a_detector_does_not_count_the_background():
    assert parse_labels(b"???\nperson\n???\ncar\n") == {0: "person", 1: "???", 2: "car"}


def test_names_may_start_with_numbers():
    assert parse_labels(b"1 euro\n2 euro\n", 2) == {0: "1 euro", 1: "2 euro"}
    assert parse_labels(b"1\n0\n", 2) == {0: "1", 1: "0"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\n\n", "no labels"),
        (LFS_POINTER, "Git LFS pointer"),
        (HTML_PAGE, "HTML page"),
        (TEXT.encode("cp1252"), "line 2 is not UTF-8"),
        (f"Name\n{TEXT}".encode(), "4 labels, from 'Name' to '7 up', and the model has 3 classes"),
        (b"a\nb\n\n", "if class 0 is the background"),
    ],
)
def test_refusals(data, cause):
    with pytest.raises(InputError, match=cause):
        parse_labels(data, 3)
