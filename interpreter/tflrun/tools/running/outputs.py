"""Summarises and saves a model's outputs."""

import os
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tflparse import InputError
from tflparse.files import atomic_write, replaced_file
from tflparse.listing import listed
from tflrun.prepare import Array
from tflrun.tools.io.inputs.matching import Match
from tflrun.tools.io.npy import npy_bytes, widened
from tflrun.tools.io.ports import Port

_SHOWN_WHOLE = 64
_SHOWN_AT_EACH_END = 4
# What would lead out of a folder on unpacking, or what zip archives do not keep.
_UNSAFE_KEY = r"^$|^/|^.:|^#|(^|/)\.\.(/|$)|\\|.{1000}"


def summarize(array: Array) -> list[str]:
    """Lines that show a small array whole, and the ends and statistics of a large one."""
    flat = widened(array).reshape(-1)
    if flat.size > _SHOWN_WHOLE:
        ends = _row(flat[:_SHOWN_AT_EACH_END]), _row(flat[-_SHOWN_AT_EACH_END:])
        lines = ["[{} ... {}]".format(*ends)]
    else:
        has_rows = array.ndim and flat.size and array.shape[-1] > 1
        rows = flat.reshape(-1, array.shape[-1]) if has_rows else [flat]
        lines = [f"[{_row(row)}]" for row in rows]
    return [*lines, _statistics(flat)] if flat.size > 1 and flat.dtype.kind in "biuf" else lines


def in_one_line(array: Array) -> str:
    if array.size <= _SHOWN_WHOLE:
        return f"[{_row(widened(array).reshape(-1))}]"
    return " ".join(summarize(array))


def _row(values: Array) -> str:
    return " ".join(map(_text, values.tolist()))


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return repr(value.decode("utf-8", "backslashreplace"))
    return f"{value:.6g}" if isinstance(value, float | complex) else str(value)


def _statistics(flat: Array) -> str:
    if flat.dtype == bool:
        return f"{np.count_nonzero(flat):,} of {flat.size:,} true"
    is_finite = np.isfinite(flat)
    parts = []
    if (finite := flat if is_finite.all() else flat[is_finite]).size:
        highest = finite.max()
        with np.errstate(over="ignore"):
            mean = finite.mean(dtype=np.float64)
        parts.append(f"min {_text(finite.min().item())}, max {_text(highest.item())}")
        parts[0] += f" at {np.argmax(flat == highest)}, mean {mean:.6g}"
    if finite.size < flat.size:
        counts = {"NaN": np.isnan(flat).sum(), "infinite": np.isinf(flat).sum()}
        parts += [f"{count:,} {kind}" for kind, count in counts.items() if count]
    return ", ".join(parts)


def check_destination(path: str, ports: Sequence[Port]) -> None:
    if os.path.splitext(path)[1].lower() not in (".npy", ".npz", ""):
        raise InputError(f"{path}: outputs are saved as .npz, or as .npy if there is one")
    if path.lower().endswith(".npy") and len(ports) != 1:
        raise InputError(
            f"{path}: a .npy file holds one array, and the model has {len(ports)} outputs; use .npz"
        )


def spare_unread_arrays(path: str, ports: Sequence[Port], inputs: Sequence[Match]) -> None:
    """The outputs replace an input's archive only if all of it is read, or it holds their earlier values."""
    target = replaced_file(path)
    if not (target and os.path.exists(target)):
        return
    if read := {x.key for x in inputs if x.key is not None and os.path.samefile(x.path, target)}:
        from tflrun.tools.io.npz import Npz

        held = set(Npz(target).keys)
        if held not in (read, set(array_keys(ports))):
            unread = listed(map(repr, sorted(held - read)), 20)
            raise InputError(
                f"{path}: the outputs (--output) would replace the arrays {unread}, "
                "which are not read as an input (--input); choose another name"
            )


def save_outputs(path: str, ports: Sequence[Port], arrays: Sequence[Array]) -> None:
    with atomic_write(path) as file:
        if path.lower().endswith(".npy"):
            file.write(npy_bytes(arrays[0]))
            return
        from tflrun.tools.io.npz import write_npz

        write_npz(file, dict(zip(array_keys(ports), arrays, strict=True)))


def array_keys(ports: Sequence[Port]) -> list[str]:
    """In a .npz archive an output goes by its name, or by "#index" if that is missing, shared or unsafe."""
    uses = Counter({port.index: port.name for port in ports}.values())
    return [
        port.name
        if uses[port.name] == 1 and port.name.isprintable() and not re.search(_UNSAFE_KEY, port.name)
        else f"#{port.index}"
        for port in ports
    ]
