"""Marks for the tests of what Windows lacks. conftest.py knows them by their reasons' first words."""

import os
import sys
import tempfile
from contextlib import suppress

import pytest

WINDOWS = sys.platform == "win32"


def windows_has_no(what):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {what}")


def _can_link():
    """Windows asks for a privilege, and Wine only claims to have made the link."""
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        os.symlink("target", link := os.path.join(folder, "link"))
        return os.path.islink(link)
    return False


HAS_LINKS = not WINDOWS or _can_link()
needs_links = pytest.mark.skipif(not HAS_LINKS, reason="Windows has no symbolic links for this user")
