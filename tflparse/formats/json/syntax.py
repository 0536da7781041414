"""The syntax of flatc's JSON: comments, trailing commas, bare keys and words, and single quotes."""

import re
from typing import Any

from tflparse.errors import ParseError
from tflparse.limits import FREE_EXPANSION, TABLE_BYTES, Limits, enforce

# A value and its position in the text. The value is a dict or list of nodes, a str (quoted), a Word, or,
# inside a list, `bytes` that stand for a whole run of small integers.
Node = tuple[Any, int]

_TOKEN = re.compile(
    rb"""\s*(?:(?P<mark>[\[\]{}:,])|(?P<word>[-+.\w]+)|(?P<quote>["'])"""
    rb"|(?P<comment>//[^\r\n]*|/\*.*?\*/)|(?P<other>.|\Z))",
    re.DOTALL,
)
_STRING_STOP = {b'"': re.compile(rb'"|\\.|[\0-\37]'), b"'": re.compile(rb"'|\\.|[\0-\37]")}
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|(u[0-9a-fA-F]{4}(?:\\u[dD][c-fC-F][0-9a-fA-F]{2})?)|(.))")
_ESCAPED = dict(zip(b"nrtbf\"'\\/", b"\n\r\t\b\f\"'\\/", strict=True))
# Weights are taken in pieces: long enough to repay NumPy's overhead, short enough to stay in the cache.
_INTEGER_RUN = re.compile(rb"[0-9, \t\r\n]{256,131072}")
_DEEPEST = 200  # whatever the limit says, so that Python's own stack holds
_NODE_BYTES = 128  # the memory that any other value takes

# Strict JSON cannot hold bytes that are not UTF-8, so private-use characters stand for 0x80 to 0xFF.
_STAND_IN = 0x10FF00
_TO_BYTES = {_STAND_IN + byte: 0xDC00 + byte for byte in range(0x80, 0x100)}
_NEEDS_STAND_IN = re.compile("[\udc80-\udcff\U0010ff80-\U0010ffff]")


class Word(str):
    """A number or name without quotes."""

    __slots__ = ()


def with_stand_ins(text: str) -> str:
    """`text` as valid Unicode, from which the reader gets the same bytes back."""
    return _NEEDS_STAND_IN.sub(
        lambda match: "".join(chr(_STAND_IN + byte) for byte in match[0].encode("utf-8", "surrogateescape")),
        text,
    )


def place(text: memoryview, position: int) -> str:
    """A position, as an editor counts it."""
    before = bytes(text[:position]).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    line = before.count(b"\n") + 1
    column = len(before[before.rfind(b"\n") + 1 :].decode("utf-8", "replace")) + 1
    return f"line {line}, column {column}"


def read_tree(text: memoryview, limits: Limits) -> Node:
    """The one value in a UTF-8 text."""
    scanner = _Scanner(text, limits)
    root = scanner.value(1)
    if scanner.token:
        raise scanner.expected("the end of the file")
    return root


class _Scanner:
    """Recursive descent. `token` is the first one not yet used; it spans `start` to `end`."""

    def __init__(self, text: memoryview, limits: Limits) -> None:
        self.text = text
        self.max_depth = min(limits.json_depth, _DEEPEST)
        self.max_expansion = limits.expanded_bytes
        self.memory = 0
        self.end = 0
        self.advance()

    def advance(self) -> None:
        self.kind = "comment"
        while self.kind == "comment":
            match = _TOKEN.match(self.text, self.end)
            assert match and match.lastgroup  # the last alternative takes anything
            self.kind = match.lastgroup
            self.start, self.end = match.span(self.kind)
        self.token = bytes(self.text[self.start : self.end])

    def error(self, message: str) -> ParseError:
        return ParseError(f"{place(self.text, self.start)}: {message}")

    def expected(self, what: str) -> ParseError:
        if not self.token:
            return self.error(f"expected {what}, but the file ends here: is it truncated?")
        ahead = str(self.text[self.start : self.start + 40], "utf-8", "replace")
        if ahead.startswith("/*"):
            return self.error("this comment never ends")
        return self.error(f"expected {what}, found {ahead[: len(self.token)]!r}")

    def value(self, depth: int) -> Node:
        start = self.start
        self.memory += TABLE_BYTES if self.token == b"{" else _NODE_BYTES
        if (expansion := self.memory - FREE_EXPANSION * start) > self.max_expansion:
            enforce("expanded_bytes", expansion, self.max_expansion, "bytes to hold so many small values")
        if self.token not in (b"{", b"["):
            return self.text_value("a value"), start
        if depth > self.max_depth:
            enforce("json_depth", depth, self.max_depth, f"{place(self.text, start)}: levels of nesting")
        read = self.members if self.token == b"{" else self.elements
        self.advance()
        value = read(depth + 1)
        self.advance()
        return value, start

    def separator(self, closer: bytes) -> None:
        if self.token == b",":
            self.advance()
        elif self.token != closer:
            raise self.expected(f"',' or {closer.decode()!r}")

    def members(self, depth: int) -> dict[str, Node]:
        """An object's members. Each is placed at its key."""
        members: dict[str, Node] = {}
        while self.token != b"}":
            start = self.start
            key = self.text_value("a field name or '}'")
            if key in members:
                raise ParseError(f"{place(self.text, start)}: field {key[:80]!r} is given twice")
            if self.token != b":":
                raise self.expected("':'")
            self.advance()
            members[key] = self.value(depth)[0], start
            self.separator(b"}")
        return members

    def elements(self, depth: int) -> list[Node]:
        elements: list[Node] = []
        tried_until = 0
        while self.token != b"]":
            run = self.start >= tried_until and _INTEGER_RUN.match(self.text, self.start)
            if run:
                tried_until = run.end()
                piece = bytes(run[0])
                piece = piece[: piece.rfind(b",") + 1]
                if decoded := _decode_bytes(piece):
                    elements.append((decoded, self.start))
                    self.end = tried_until = self.start + len(piece)
                    self.advance()
                    continue
            elements.append(self.value(depth))
            self.separator(b"]")
        return elements

    def text_value(self, what: str) -> str:
        if self.kind not in ("word", "quote"):
            raise self.expected(what)
        value = Word(self.token, "ascii") if self.kind == "word" else self.string()
        self.advance()
        return value

    def string(self) -> str:
        stop = _STRING_STOP[self.token].search(self.text, self.end)
        while stop and len(stop[0]) == 2:
            stop = _STRING_STOP[self.token].search(self.text, stop.end())
        if not stop or stop[0] != self.token:
            raise self.error("this string is not closed on its line, or holds a control character")
        raw = bytes(self.text[self.end : stop.start()])
        self.end = stop.end()
        try:
            value = raw.decode("utf-8")
        except UnicodeDecodeError:
            raise self.error("this string is not UTF-8: save the file in that encoding") from None
        if "\\" in value:
            value = _ESCAPE.sub(self.unescape, raw).decode("utf-8", "surrogateescape")
        if value.isascii():
            return value
        stored = value.translate(_TO_BYTES).encode("utf-8", "surrogateescape")
        return stored.decode("utf-8", "surrogateescape")

    def unescape(self, escape: re.Match[bytes]) -> bytes:
        byte, units, letter = escape.groups()
        if byte:
            return bytes.fromhex(byte.decode())
        if units:
            try:
                digits = units.decode().replace("\\", "").replace("u", "")
                return bytes.fromhex(digits).decode("utf-16-be").encode()
            except UnicodeDecodeError:
                raise self.error("this string has half of a surrogate pair") from None
        if letter[0] not in _ESCAPED:
            raise self.error("this string has an unknown escape; write a backslash as \\\\")
        return bytes([_ESCAPED[letter[0]]])


def _decode_bytes(piece: bytes) -> bytes:
    """The values of a text such as `1, 20, 255,`; nothing, unless it is just that and each fits a byte."""
    import numpy as np

    characters = np.frombuffer(b"   " + piece, np.uint8)
    is_digit = characters >= ord("0")
    last = np.flatnonzero(is_digit[:-1] > is_digit[1:])
    commas = np.flatnonzero(characters == ord(","))
    if len(last) != len(commas) or (last > commas).any() or (commas[:-1] > last[1:]).any():
        return b""
    digits = (characters - np.uint8(ord("0"))) * is_digit
    has_hundreds = is_digit[last - 1] & is_digit[last - 2]
    values = digits[last - 2] * has_hundreds * np.uint16(100) + digits[last - 1] * np.uint8(10) + digits[last]
    if (values > 255).any() or (has_hundreds & is_digit[last - 3]).any():
        return b""
    return values.astype(np.uint8).tobytes()
