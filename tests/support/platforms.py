"""Marks for the tests of what Windows lacks. conftest.py knows them by their reasons' first words."""

import ctypes
import os
import sys
import tempfile
from contextlib import suppress

import pytest

WINDOWS = sys.platform == "win32"
UNDER_WINE = WINDOWS and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")


def windows_has_no(what):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {what}")


def require_optimized_kernels():
    """LiteRT's wheel for Windows is built without the vector loops that the `optimized` target follows."""
    if WINDOWS:
        pytest.skip("Windows has no LiteRT with Linux's optimised kernels")


def _can_link():
    """Windows asks for a privilege, and Wine only claims to have made the link."""
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        os.symlink("target", link := os.path.join(folder, "link"))
        return os.path.islink(link)
    return False


HAS_LINKS = not WINDOWS or _can_link()
needs_links = pytest.mark.skipif(not HAS_LINKS, reason="Windows has no symbolic links for this user")
