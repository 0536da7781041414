"""The errors that both packages raise on purpose."""


class TflError(Exception):
    """Base of every deliberate error."""


class ParseError(TflError):
    """The file is not a readable model."""


class ValidationError(TflError):
    """The model is invalid."""


class UnsupportedError(TflError):
    """The model or request is valid, but cannot be run or written here."""


class InputError(TflError):
    """What the caller passed does not fit the model."""


class ExecutionError(TflError):
    """An operator met values that it cannot work on."""


class LimitError(TflError):
    """A resource limit would be exceeded; see `Limits`."""
