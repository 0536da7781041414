"""What all readers of data files share."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from tflparse import InputError, ParseError, TflError
from tflparse.names import printable

_NOT_DATA = (
    "a Git LFS pointer",
    "a git-annex pointer",
    "an HTML page",
    "an XML document",
    "an RF64 recording",
)


@contextmanager
def naming(source: str | os.PathLike[str]) -> Iterator[None]:
    """Say in an error which file it is about."""
    try:
        yield
    except TflError as error:
        kind = InputError if isinstance(error, InputError | ParseError) else type(error)
        raise kind(f"{printable(os.fspath(source))}: {error}") from None


def refuse_other_kind(data: bytes | memoryview, wanted: str) -> None:
    """Call a file what it is, if that is something well known that the caller has ruled out."""
    from tflparse.formats.foreign import known_kind

    if not len(data):
        raise InputError("the file is empty")
    head = bytes(data[:4096]).removeprefix(b"\xef\xbb\xbf")
    if head[4:8] in (b"TFL3", b"CIR0"):
        raise InputError(f"this is a model, not {wanted}")
    if known := known_kind(head):
        kind, advice = known
        if kind in _NOT_DATA:
            raise InputError(f"this is {kind}, not {wanted}: {advice}")
        if not _is_plain_text(head):
            raise InputError(f"this is {kind}, not {wanted}")


def _is_plain_text(head: bytes) -> bool:
    """Some signatures are letters, with which a list of labels may well start."""
    return not re.search(rb"[\0-\x08\x0e-\x1f]", head)


def decode(data: bytes | memoryview, wanted: str) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32, with every kind of line break as a newline."""
    import json

    stored = bytes(data)
    encoding = json.detect_encoding(stored)
    if not stored or encoding.startswith("utf-8"):
        refuse_other_kind(stored, wanted)
    try:
        text = stored.decode(encoding)
    except UnicodeDecodeError as error:
        refuse_other_kind(stored, wanted)
        line = stored.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {line} is not {error.encoding.upper()} text; save the file as UTF-8"
        ) from None
    if "\0" in text:
        raise InputError(f"this is a binary file, not {wanted}")
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff").removesuffix("\x1a"))
