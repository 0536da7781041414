"""Which files of a folder are samples."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

PREDICTION_COLUMNS = ("sample", "truth", "prediction", "label", "score", "top", "other", "problem")
# How the files start that `eval` and a folder's run write, which may lie among the samples.
FOLDER_RESULTS = ",".join(PREDICTION_COLUMNS).encode() + rb'|file,(time,)?problem\b|\{"rows": \[\s*\{"file"'
STREAM_RESULTS = rb'time,|\{"rows": \[\{"time"'  # as a sensor's log may start too
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def is_folder_of_files(path: str) -> bool:
    """A saved trace is one input."""
    if not os.path.isdir(path):
        return False
    from tflrun.tools.io.traces.loading import is_trace_folder

    return not is_trace_folder(path)


def class_folders(root: str) -> list[str]:
    return [name for name in _listed(root) if os.path.isdir(os.path.join(root, name))]


def sample_files(root: str, folder: str) -> Iterator[str]:
    """Paths from `root`, in order. Links to folders are not followed, since they may loop."""
    for name in _listed(os.path.join(root, folder)):
        path = f"{folder}/{name}".lstrip("/")
        whole = os.path.join(root, path)
        if not (os.path.isdir(whole) and os.access(whole, os.R_OK)):  # a locked folder is one bad sample
            if not _holds_results(whole):
                yield path
        elif not _is_link(whole):
            yield from sample_files(root, path)


def _is_link(folder: str) -> bool:
    """Unlike `os.path.islink`, it also knows Windows' junctions."""
    with suppress(OSError, ValueError):
        return bool(os.readlink(folder))
    return False


def _listed(folder: str) -> list[str]:
    return sorted(name for name in os.listdir(folder) if name[0] != "." and name.lower() not in _SYSTEM_FILES)


def _holds_results(path: str) -> bool:
    if path.lower().endswith((".csv", ".json")) and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return bool(re.search(FOLDER_RESULTS, file.read(100)))
    return False
