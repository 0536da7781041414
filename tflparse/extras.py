"""Optional dependencies, imported on first use."""

import importlib
from typing import Any

from tflparse.errors import UnsupportedError


class MissingExtra(UnsupportedError):
    """The fault is the installation's, whatever file was being read."""


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"this needs the package {module.partition('.')[0]}, which comes with the `{extra}` extra: "
            f"run pip install '.[{extra}]' in tflrun's source folder"
        ) from error
    except ImportError as error:  # as where Windows lacks one of its DLLs
        raise MissingExtra(f"this needs {module}, which is installed but does not load: {error}") from error
