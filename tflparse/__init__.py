"""Read and write TFLite and Circle models, binary or JSON, as one graph IR."""

from tflparse.errors import (
    ExecutionError,
    InputError,
    LimitError,
    ParseError,
    TflError,
    UnsupportedError,
    ValidationError,
)
from tflparse.limits import Limits

__all__ = [
    "ExecutionError",
    "InputError",
    "LimitError",
    "Limits",
    "ParseError",
    "TflError",
    "UnsupportedError",
    "ValidationError",
]
