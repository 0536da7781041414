"""Which files of a data set's folder are its samples."""

import os
from collections.abc import Iterator
from contextlib import suppress

PREDICTION_COLUMNS = ("sample", "truth", "prediction", "label", "score", "top", "other", "problem")
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def class_folders(root: str) -> list[str]:
    return [name for name in _listed(root) if os.path.isdir(os.path.join(root, name))]


def sample_files(root: str, folder: str) -> Iterator[str]:
    """Paths from `root`, in order. Links to folders are not followed, since they may loop."""
    for name in _listed(os.path.join(root, folder)):
        path = f"{folder}/{name}".lstrip("/")
        whole = os.path.join(root, path)
        if not os.path.isdir(whole):
            if not _holds_predictions(whole):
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


def _holds_predictions(path: str) -> bool:
    if path.lower().endswith(".csv") and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return ",".join(PREDICTION_COLUMNS).encode() in file.readline(100)
    return False
