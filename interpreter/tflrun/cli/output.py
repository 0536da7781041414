"""All that the commands print goes through here, so that no text from a file can break a line."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import numpy as np

from tflparse.names import printable

_STEERING = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"  # controls, and changes of direction


def print_lines(*lines: object, file: TextIO | None = None) -> None:
    """Each is one line, whatever it holds."""
    for line in lines:
        print(printable(line), file=file)


def print_now(line: str) -> None:
    """For a reader who waits at the other end of a pipe."""
    print(printable(line), flush=True)


def print_message(message: object, indent: str = "", file: TextIO | None = None) -> None:
    """An error or problem. Its indented details get a margin, so that none can pass for a report's line."""
    headline, *details = str(message).split("\n  ")
    print_lines(indent + headline, *(f"{indent}  | {detail}" for detail in details), file=file)


def print_prose(pieces: Iterable[str]) -> None:
    """Text as it comes. It keeps its lines, tabs and joined letters, but cannot steer a terminal."""
    last = "\n"
    for piece in pieces:
        print(re.sub(_STEERING, lambda match: printable(match[0]), piece), end="", flush=True)
        last = piece[-1:] or last
    if last != "\n":
        print(flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
    """Columns named in `right` are aligned to the right."""
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, header, strict=True)
        padded = [cell.rjust(width) if name in right else cell.ljust(width) for cell, width, name in cells]
        print("  ".join(padded).rstrip())


def print_json(data: Any) -> None:
    print(json_text(data))


def json_text(data: Any) -> str:
    import json

    return json.dumps(plain(data), allow_nan=False)


def plain(data: Any) -> Any:
    """Data as strict JSON holds it. NaN and infinities become the strings "nan", "inf" and "-inf"."""
    if isinstance(data, np.ndarray | np.generic):
        is_plain = data.dtype.kind in "iub" or (data.dtype.kind == "f" and np.isfinite(data).all())
        return data.tolist() if is_plain else plain(data.tolist())
    if hasattr(data, "_asdict"):
        return plain(data._asdict())
    if hasattr(data, "__dataclass_fields__"):
        return {name: plain(getattr(data, name)) for name in data.__dataclass_fields__}
    if isinstance(data, dict):
        return {str(key): plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [plain(item) for item in data]
    if isinstance(data, complex):
        return plain([data.real, data.imag])
    if isinstance(data, bytes):
        return data.decode("utf-8", "backslashreplace")
    if isinstance(data, np.dtype) or (isinstance(data, float) and not math.isfinite(data)):
        return str(data)
    return data
