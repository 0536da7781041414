"""Models and arrays as C source for firmware. The text compiles as C11 and as C++11."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from tflparse.arguments import checked
from tflparse.errors import InputError, UnsupportedError

_ALIGNMENT = 16
_PER_LINE = 16
_C_TYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "uint8_t",
    "float32": "float",
    "float64": "double",
}
# Keywords of both languages, and names from the headers that the text includes.
_RESERVED = re.compile(
    r"""alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|co_\w+|compl|concept
    |const|consteval|constexpr|constinit|\w+_cast|continue|decltype|default|delete|do|double|else|enum|explicit
    |export|extern|false|float|for|friend|goto|if|inline|int|linux|long|main|mutable|namespace|new|noexcept|not
    |not_eq|nullptr|operator|or|or_eq|private|protected|public|register|requires|restrict|return|short|signed
    |sizeof|static|static_assert|std|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid
    |typename|typeof\w*|union|unix|unsigned|using|virtual|void|volatile|while|xor|xor_eq|\w+_t|[A-Z0-9_]+
    |(a?(sin|cos|tan)h?|atan2|abs|fabs|ceil|floor|round|trunc|rint|exp|exp2|expm1|log|log2|log10|log1p|pow|sqrt
      |cbrt|erfc?|[lt]?gamma|fm(a|ax|in|od)|hypot|nan|remainder|scalbn?|signbit|is(nan|inf|finite)|[jy][01n]
      |copysign|fdim|(fr|ld)exp|i?logb|ll?r(int|ound)|modf|nearbyint|next(after|toward)|remquo|scalbln
      |drem|exp10|finite|signgam|significand|sincos)[fl]?""",
    re.VERBOSE,
)
_PREAMBLE = """\
#include <math.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#else
#include <stdalign.h>
#endif
"""
_CLOSING = """
#ifdef __cplusplus
}
#endif
"""


def identifier(name: str) -> str:
    """A C name that resembles `name`. Nothing else of a model's text is ever written into the source."""
    safe = _words(name)[:48].rstrip("_") or "array"
    return f"g_{safe}" if safe[0].isdigit() or _RESERVED.fullmatch(safe) else safe


def _words(name: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", name))


def name_prefix(name: str | None) -> str:
    """What starts every name of a file. It is never shortened, since it tells files apart."""
    if name is None:
        return ""
    if not (words := _words(name)):
        raise InputError(f"the name {name!r} has no letter or digit that C takes")
    return f"g_{words}_" if words[0].isdigit() else f"{words}_"


@checked
def c_source(
    arrays: Iterable[tuple[str, np.ndarray | bytes | memoryview]], *, prefix: str | None = None
) -> Iterator[str]:
    """The pieces of a file that defines, for each array, `NAME[]`, aligned to 16 bytes, and `NAME_len`.

    Arrays are flattened, and `NAME_len` counts elements. Bytes become `uint8_t`. A `prefix` starts each name.
    """
    start = name_prefix(prefix)
    yield _PREAMBLE
    taken: set[str] = set()
    for position, (name, array) in enumerate(arrays):
        symbol = start + identifier(name)
        while {symbol, f"{symbol}_len"} & taken:
            symbol += f"_{position}"
        taken |= {symbol, f"{symbol}_len"}
        values = array if isinstance(array, np.ndarray) else np.frombuffer(array, np.uint8)
        yield from _definition(symbol, values)
    yield _CLOSING


def _definition(symbol: str, array: np.ndarray) -> Iterator[str]:
    values = _as_c_values(array)
    c_type = _C_TYPES[values.dtype.name]
    yield f"\n/* {array.dtype.name} {list(array.shape)} */\n"
    # Without `extern`, C++ would keep a constant private to its file.
    yield f"alignas({_ALIGNMENT}) extern const {c_type} {symbol}[];\n"
    yield f"extern const unsigned int {symbol}_len;\n"
    yield f"alignas({_ALIGNMENT}) const {c_type} {symbol}[] = {{\n"
    for start in range(0, values.size, _PER_LINE):
        yield f"  {', '.join(_literals(values[start : start + _PER_LINE]))},\n"
    if not values.size:
        yield "  0, /* C has no empty arrays */\n"
    yield f"}};\nconst unsigned int {symbol}_len = {values.size};\n"


def _as_c_values(array: np.ndarray) -> np.ndarray:
    """Flat values of a type that C has: narrow floats are widened, and complex numbers become pairs."""
    values = array.reshape(-1)
    if values.dtype.kind == "c":
        return np.stack([values.real, values.imag], axis=1).reshape(-1)
    if values.dtype.name in _C_TYPES:
        return values
    if "float" in values.dtype.name and values.itemsize < 4:
        return values.astype(np.float32)
    raise UnsupportedError(f"values of dtype {array.dtype} cannot be written as a C array")


def _literals(values: np.ndarray) -> Iterable[str]:
    if values.dtype.kind == "f":
        special, suffix = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}, "f" * (values.itemsize == 4)
        return (special.get(text, text + suffix) for text in map(str, values))
    if values.dtype.name == "uint64":
        return map("{}u".format, values.tolist())
    # C reads the lowest int64 as the negation of a number that is too large.
    return ("INT64_MIN" if value == -(2**63) else f"{value:d}" for value in values.tolist())
