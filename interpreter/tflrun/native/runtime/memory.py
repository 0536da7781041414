"""Executable memory."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate

from tflparse import UnsupportedError
from tflrun.native.host import CodePages


class Executable:
    """Functions' code, mapped while this object lives, and never writable and executable at once.

    Raises UnsupportedError where the host refuses the memory.
    """

    def __init__(self, codes: Sequence[bytes], alignment: int) -> None:
        padded = [code + bytes(-len(code) % alignment) for code in codes]
        try:
            self._pages = CodePages(b"".join(padded))
        except OSError as error:
            raise UnsupportedError(
                f"the system refuses executable memory ({error.strerror}); use the numpy backend here"
            ) from error
        self.addresses = list(accumulate(map(len, padded[:-1]), initial=self._pages.address))


@cache
def allows_executable_memory() -> bool:
    try:
        Executable([b"\0"], 1)
    except UnsupportedError:
        return False
    return True
