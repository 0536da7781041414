"""Models that C or C++ source holds as arrays of bytes. Nothing is preprocessed or evaluated."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tflparse.errors import ParseError
from tflparse.formats import foreign
from tflparse.formats.containers.members import Member
from tflparse.formats.schema import binary_format
from tflparse.limits import FREE_EXPANSION, TABLE_BYTES, Limits, enforce

_HEAD_BYTES = 4096
_LONGEST_DECLARATION = 1024
_PIECE_BYTES = 1 << 18

# These also end where they are left open: a match that could fail would make the search quadratic.
_COMMENT = rb"//[^\r\n]*|/\*.*?(?:\*/|\Z)"
_STRING = rb'"[^\n]*?(?<!\\)(?:\\\\)*(?:"|\\?$)'
_CHARACTER = rb"'(?:\\[^\n]\w{0,2}|[^\\\n])'"
_CONTINUATION = rb"\\[ \t]*\n"  # as in a macro that holds the whole list
_TEXT = re.compile(b"|".join((_COMMENT, _STRING, _CHARACTER, _CONTINUATION)), re.DOTALL | re.MULTILINE)
_GAP = re.compile(rb"\s+|" + _COMMENT, re.DOTALL)
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]+)|([0-7]{1,3})|(.))")
_CONTROLS = dict(zip(b"abtnvfr", range(7, 14), strict=True))

# Eight values reach past a model's identifier. `xxd -i` leaves the braces out when it reads a pipe.
_START = re.compile(rb'(?:\{|\A)(?=((?:[^,{};="]*,){8}))|[={]\s*(?=")')
_END_OF_VALUES = re.compile(rb"[{};=]|\Z")
_END_OF_STRINGS = re.compile(rb'[^"\s0-9a-f]|\Z')
_INTEGER = rb"(?:0x([0-9a-f]{1,16})|0b([01]{1,64})|(0[0-7]{0,22})|([1-9][0-9]{0,19}))[ul]{0,3}"
_VALUE = re.compile(rb"(?:\([\w\s:]+\)\s*)?(-?)" + _INTEGER, re.IGNORECASE)
_DECLARATOR = re.compile(rb"\b(\w+)\s*\[([^][]*)\]")
_LENGTH = re.compile(rb"(?im)\b((\w+)_(?:len|length|size))[\s=(]+(\d\w*)\)?[ \t]*(?:;|$)")
_LOOKS_LIKE_C = re.compile(
    rb"(?m)^[ \t]*#[ \t]*(?:include|ifndef|define|pragma)\b|\b(?:char|u?int\d+_t) \w+\["
)

_Lengths = dict[bytes, list[tuple[bytes, bytes]]]  # by array: what states a length, and its number


def members_of(data: memoryview, limits: Limits) -> list[Member]:
    """The arrays that start as a model does. There are none unless the file is C."""
    source = foreign.as_utf8(data)
    if b"\0" in bytes(source[:_HEAD_BYTES]) or foreign.known_kind(source) or _is_json(source):
        return []
    text = _TEXT.sub(_simplified, bytes(source).replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
    members: list[Member] = []
    lengths: _Lengths = defaultdict(list)
    previous = 0
    for start, end, is_string in _model_arrays(text):
        _note_lengths(text, previous, start, lengths)
        name, declared = _declaration(text[max(previous, start - _LONGEST_DECLARATION) : start])
        size = _size(text[start:end], is_string)
        view = partial(_content, text, start, end, is_string, name, declared, lengths)
        members.append(Member(name.decode(), "model", size, size, {}, view))
        held = TABLE_BYTES * len(members) - FREE_EXPANSION * len(data)
        enforce("expanded_bytes", held, limits.expanded_bytes, "bytes to hold so many arrays")
        previous = end
    if members:
        _note_lengths(text, previous, len(text), lengths)
    elif _LOOKS_LIKE_C.search(text):
        raise ParseError(
            "this is C source, but none of its arrays of bytes holds a TFLite or Circle model. "
            "If it only declares one, use the file that defines it"
        )
    return members


def _is_json(source: memoryview) -> bool:
    """Both may start with comments, and with a brace."""
    position = 0
    while gap := _GAP.match(source, position):
        position = gap.end()
    return bool(re.match(rb"\{(?!\s*\d)", source[position:]))


def _simplified(match: re.Match[bytes]) -> bytes:
    """A comment becomes space, a character its number, and a string hexadecimal. Lines keep their numbers."""
    text = match[0]
    if text.startswith((b"/", b"\\")):
        return b" " + b"\n" * text.count(b"\n")
    content = _ESCAPE.sub(_unescaped, text[1:-1])
    return b'"%s"' % content.hex().encode() if text.startswith(b'"') else b"%d" % content[0]


def _unescaped(match: re.Match[bytes]) -> bytes:
    hexadecimal, octal, other = match.groups()
    value = (
        int(hexadecimal, 16) if hexadecimal else int(octal, 8) if octal else _CONTROLS.get(other[0], other[0])
    )
    return bytes([value & 0xFF])


def _model_arrays(text: bytes) -> Iterator[tuple[int, int, bool]]:
    """Where the values of each start and end, and whether they are written as strings."""
    position = 0
    while found := _START.search(text, position):
        start, is_string = found.end(), found[1] is None
        end = next((_END_OF_STRINGS if is_string else _END_OF_VALUES).finditer(text, start)).start()
        head = _strings(text[start:end]) if is_string else bytes(_byte(x) or 0 for x in found[1].split(b","))
        if binary_format(head):
            yield start, end, is_string
        position = end


def _declaration(before: bytes) -> tuple[bytes, bytes]:
    """An array's name, and what stands in its brackets."""
    statement = re.split(rb"[;}]", before)[-1]
    found = _DECLARATOR.findall(statement) or [(name, b"") for name in re.findall(rb"\w+", statement)]
    return found[-1] if found else (b"array", b"")


def _note_lengths(text: bytes, start: int, end: int, lengths: _Lengths) -> None:
    for constant, array, number in _LENGTH.findall(text, start, end):
        lengths[array.lower()].append((constant, number))


def _size(body: bytes, is_string: bool) -> int:
    if is_string:
        return len(_strings(body))
    return body.count(b",") + bool(body[body.rfind(b",") + 1 :].strip())


def _content(
    text: bytes, start: int, end: int, is_string: bool, name: bytes, declared: bytes, lengths: _Lengths
) -> memoryview:
    if start and text[end : end + 1] not in ((b";", b"}") if is_string else (b"}",)):
        if end == len(text):
            raise ParseError("truncated: the file ends before the array does")
        raise _at(text, end, f"the array should end before this {text[end : end + 1].decode('latin-1')!r}")
    content = _strings(text[start:end]) if is_string else _values(text, start, end)
    # Where `#if` chooses among arrays of one name, each has its own length.
    for stated in ([(b"its declaration", declared.strip())], lengths.get(name.lower(), [])):
        numbers = [(what, number) for what, spelled in stated if (number := _integer(spelled)) is not None]
        if numbers and not any(_agrees(number, content, is_string) for _, number in numbers):
            what, number = numbers[0]
            raise ParseError(
                f"the array has {len(content):,} bytes, but {what.decode()} says {number:,}: "
                "either values were lost or added, or that length is out of date and must be corrected"
            )
    return memoryview(content)


def _agrees(length: int, content: bytes, is_string: bool) -> bool:
    """A string ends in a further zero, and any array may be padded with them."""
    return length <= len(content) + is_string and not content[length:].strip(b"\0")


def _strings(body: bytes) -> bytes:
    return bytes.fromhex(b"".join(body.split(b'"')[1::2]).decode())


def _values(text: bytes, start: int, end: int) -> bytes:
    """Few spellings occur, so each is read once for a piece of the text."""
    pieces = []
    while start < end:
        stop = text.find(b",", start + _PIECE_BYTES, end)
        values = text[start : end if stop < 0 else stop].split(b",")
        if stop < 0 and not values[-1].strip():
            values.pop()
        known = {value: byte for value in set(values) if (byte := _byte(value)) is not None}
        try:
            pieces.append(bytes(map(known.__getitem__, values)))
        except KeyError as error:
            wrong: bytes = error.args[0]
            start += sum(len(value) + 1 for value in values[: values.index(wrong)])
            shown = wrong.strip()[:40].decode(errors="replace")
            raise _at(text, start + len(wrong) - len(wrong.lstrip()), f"{shown!r} is not a byte") from None
        start = end if stop < 0 else stop + 1
    return b"".join(pieces)


def _byte(spelled: bytes) -> int | None:
    value = _integer(spelled.strip())
    return value & 0xFF if value is not None and -128 <= value < 256 else None


def _integer(spelled: bytes) -> int | None:
    if not (found := _VALUE.fullmatch(spelled)):
        return None
    sign, *digits = found.groups()
    return next(int(sign + text, base) for text, base in zip(digits, (16, 2, 8, 10), strict=True) if text)


def _at(text: bytes, position: int, problem: str) -> ParseError:
    line = text.count(b"\n", 0, position) + 1
    return ParseError(f"line {line:,}: {problem}")
