"""Finds the numbers in a line of a firmware's log, past all that terminals and loggers add."""

import re
from typing import NamedTuple

from tflrun.tools.io.traces.printed_values import NUMBER

# Colours, control characters, comments, and the characters beside a hexdump.
_NOISE = re.compile(
    r"""\x1b\[[0-?]*[ -/]*[@-~] | [\0-\x1f\ufeff] | /\*[^*]{,200}\*/ | (?<!\S)//.* | ^\#\ (?!(?i:tensor)).*
    | \ \|[^|]{1,17}\|$ | \ \|\S.{,16}$""",
    re.VERBOSE,
)
_PREFIX = re.compile(
    r"""^(?:\ *(?:
        (?:\d{4}[-/])?\d\d[-/]\d\d[T\ ](?=\d\d:)
        | \d\d?:\d\d:\d\d(?:[.,:]\d+)?Z?(?:\ +\d+\ +\d+\ [VDIWE](?=\ ))?:?  # with Android's process and level
        | \d\d:\d\d\.\d+
        | [VDIWE]\ \([\d:.]+\) | <\w+> | -+> | \d*> | (?:INFO|DEBUG|TRACE|LOG)\b:?
        | \[(?!tensor)(?:\ *[\d.]+\ *|[A-Z]|INF|(?=[^][]{,80}[:_ghj-mo-z])[^][]{1,80})\](?=\ *[^ ,;\]])
    )){,8}""",
    re.VERBOSE | re.IGNORECASE,
)
_REMARK = re.compile(
    r"""\b(?:shape|dims?|size|len|length|count|n|bytes|d?type|scale|zero.?point|zp|min|max|mean|sum|crc\d*
        |checksum|name|op|time|addr)\ ?[:=]\ ?(?:\[[^][]*\]|\([^()]*\)|[^\s:]*)
    | \([^()]*\) | '[^']*' | \b(?:u?int|float)\d+(?:_t)?\b""",
    re.VERBOSE,
)
_SEPARATORS = re.compile(r'[\s,;{}\[\]"]+')
_ELLIPSIS = re.compile(r"\.\.\.|…")
_ADDRESS = re.compile(r"(0x[0-9a-f]{3,15}|0[0-9a-f]{4,14})0")
_BRACKETED = re.compile(r"\(\d[\d.]*\)")
_MANY = 5  # numbers, more than a shape has


def clean_lines(text: str) -> list[tuple[int, str]]:
    """Those that say anything, with their numbers."""
    lines = re.split(r"\r*\n|\r", text.replace("\u2212", "-").replace("\t", " "))
    stripped = (_PREFIX.sub("", _NOISE.sub("", line)).strip() for line in lines)
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


class Row(NamedTuple):
    lead: str  # up to the last colon or equals sign
    text: str
    words: list[str]
    stray: str | None  # the first word that is no number
    is_last: bool  # an ellipsis or the end of an initialiser follows

    @classmethod
    def of(cls, line: str) -> "Row":
        # A spreadsheet may write -3 as (3), which is no remark.
        cells = _SEPARATORS.split(line.rpartition(":")[2]) if "(" in line else []
        others = [cell for cell in cells if cell and not NUMBER.fullmatch(cell)]
        if others and all(map(_BRACKETED.fullmatch, others)) and (re.search("[,;]", line) or line[0] == "("):
            return cls("", line, [], others[0], False)
        plain = _REMARK.sub(" ", line.lower())
        start = max(plain.rfind(":"), plain.rfind("=")) + 1
        text, *rest = _ELLIPSIS.split(plain[start:], 1)
        words = [word for word in _SEPARATORS.split(text) if word]
        widths = {len(word) for word in words[1:]}
        if words[2:] and widths == {2} and _ADDRESS.fullmatch(words[0]):
            del words[0]
        stray = next((word for word in words if not NUMBER.fullmatch(word)), None)
        if words and not re.search(r"\d|nan|inf|true|false", text) and {*widths, len(words[0])} - {2, 8}:
            stray = words[0]  # letters that only happen to be hexadecimal
        return cls(plain[:start], text, words, stray, bool(rest) or "};" in text)

    @property
    def is_bracketed(self) -> bool:
        return bool(self.stray and _BRACKETED.fullmatch(self.stray))

    @property
    def is_garbled(self) -> bool:
        """Values with something else among them, rather than a message."""
        numbers = sum(1 for word in self.words if NUMBER.fullmatch(word)) if self.stray else 0
        return numbers >= _MANY and numbers >= 0.8 * len(self.words)


def tag_of(lead: str) -> str:
    """What stays the same of a logger's words from line to line."""
    return re.sub(r"\d+", "0", lead.lower()).strip(" :=")
