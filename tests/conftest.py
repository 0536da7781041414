import os
import platform
import sys

import pytest

# The reasons for a skip that no installation cures: these oracles exist for x86-64 alone.
NEEDS_X86 = () if platform.machine() == "x86_64" else ("tflite_micro", "its own architecture")
# What Windows lacks, and the oracles and programs that CI has only for Linux.
NOT_ON_WINDOWS = (
    "Windows has no",
    "tflite_micro",
    "onert",
    "flatc",
    "chromium",
    "compiler",
    "qemu",
    "bochs",
    "git ",
)
EXCUSES = NOT_ON_WINDOWS if sys.platform == "win32" else NEEDS_X86
collect_ignore = [] if os.environ.get("TFLRUN_ARM64") else ["test_arm64.py"]  # see .ci/arm64


@pytest.fixture(autouse=True, scope="session")
def _private_code_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    os.environ["TFLRUN_CACHE"] = str(tmp_path_factory.mktemp("code"))


def _without_skip(report):
    """CI has all that the tests need, so there a skipped test or module fails."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if not any(excuse in reason for excuse in EXCUSES):
            report.outcome, report.longrepr = "failed", f"CI allows no skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _without_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skip((yield))
