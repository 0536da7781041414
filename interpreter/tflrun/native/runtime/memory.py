"""Executable memory."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate

from tflrun.native.host import CodePages


class Executable:
    """Functions' code, mapped while this object lives, and never writable and executable at once.

    Raises OSError where the host forbids it.
    """

    def __init__(self, codes: Sequence[bytes], alignment: int) -> None:
        padded = [code + bytes(-len(code) % alignment) for code in codes]
        self._pages = CodePages(b"".join(padded))
        self.addresses = list(accumulate(map(len, padded[:-1]), initial=self._pages.address))


@cache
def allows_executable_memory() -> bool:
    try:
        Executable([b"\0"], 1)
    except OSError:
        return False
    return True
