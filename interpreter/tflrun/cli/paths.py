"""Argument types that say what a path is. Before a command starts, they are checked for lost files.

An argument that takes other text says `type=str`.
"""

from collections.abc import Callable, Iterator

from tflrun.tools.io.overwriting import OTHER, TENSORS, Kind, Use


class PathArgument(str):
    """The text as it was given."""

    use: Use

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # a worker needs only the text, and a kind's functions may not pickle


def read(role: str, kind: Kind = OTHER) -> Callable[[str], str]:
    return lambda text: _argument(text, Use(role, text, kind))


def written(role: str, kind: Kind = OTHER) -> Callable[[str], str]:
    return lambda text: _argument(text, Use(role, text, kind, is_written=True))


INPUT = read("an input (--input)", TENSORS)


def _argument(text: str, use: Use) -> PathArgument:
    argument = PathArgument(text)
    argument.use = use
    return argument


def uses_in(value: object) -> Iterator[Use]:
    """Of all the paths among parsed arguments."""
    if isinstance(value, PathArgument):
        yield value.use
    elif isinstance(value, list | tuple):
        for item in value:
            yield from uses_in(item)
