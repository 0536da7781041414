"""Prints results. Text from a model passes through `printable` on its way to a terminal."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def printable(text: object) -> str:
    """Text with its control characters, line breaks and stray bytes spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def printable_lines(text: object, indent: str = "") -> str:
    """A message of ours, which may have several lines."""
    return "\n".join(indent + printable(line) for line in str(text).split("\n"))


def shortened(name: str, width: int = 48) -> str:
    """Converters join the names of all that they fuse, and the first tells most."""
    return name if len(name) <= width else f"{name[: width - 3]}..."


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
    """Columns named in `right` are aligned to the right."""
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, header, strict=True)
        padded = [cell.rjust(width) if name in right else cell.ljust(width) for cell, width, name in cells]
        print("  ".join(padded).rstrip())


def print_json(data: Any) -> None:
    import json

    print(json.dumps(plain(data), allow_nan=False))


def plain(data: Any) -> Any:
    """Data as strict JSON holds it. NaN and infinities become the strings "nan", "inf" and "-inf"."""
    if isinstance(data, np.ndarray | np.generic):
        return data.tolist() if data.dtype.kind in "iub" else plain(data.tolist())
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
