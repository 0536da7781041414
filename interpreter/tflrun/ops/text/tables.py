"""Hash tables: those that live in the model's state, and the sorted kind that is given as operands."""

from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tflparse import ExecutionError
from tflrun.prepare import Array, Kernel, Op, Operand, operator
from tflrun.prepare.checks import require, same_type
from tflrun.prepare.types import ANY, INDICES

_KEYS = ("STRING", *INDICES)
_FIND_WORK = 30
_ENTRY_BYTES = 150  # tables outlive the call, so these count as work too, which adds up


class _Table(NamedTuple):
    types: tuple[str, str]  # of keys and of values
    entries: dict[Any, Any] | None = None  # None until the first import


@operator("HASHTABLE", stateful=True)
def hashtable(op: Op) -> Kernel:
    op.output.require_type("RESOURCE")
    types = op.options.key_dtype, op.options.value_dtype
    require(types[0] in _KEYS, f"keys must be {' or '.join(_KEYS)}, not {types[0]}")
    key = f"table {op.options.table_id}"

    def run() -> Array:
        op.runtime.state.objects.setdefault(key, _Table(types))
        return np.array([key], object)

    return op.result(run, (1,))


@operator("HASHTABLE_IMPORT", types=_KEYS, typed=1, outputs=0, stateful=True)
def hashtable_import(op: Op, handle: Operand, keys: Operand, values: Operand) -> Kernel:
    _check_handle(handle)
    values.require_type(*ANY)
    values.require_shape(*keys.shape)
    types = keys.type, values.type

    def run(handle: Array, keys: Array, values: Array) -> list[Array]:
        if _table(op, handle, types).entries is None:  # later imports change nothing
            # Reversed, so that the first of repeated keys wins.
            entries = dict(zip(keys.ravel()[::-1].tolist(), values.ravel()[::-1].tolist(), strict=True))
            op.runtime.state.objects[handle.item()] = _Table(types, entries)
        return []

    return op.results(run, [], work=keys.size * _ENTRY_BYTES, scratch_bytes=keys.size * _ENTRY_BYTES)


@operator("HASHTABLE_FIND", types=_KEYS, typed=1, stateful=True)
def hashtable_find(op: Op, handle: Operand, keys: Operand, default: Operand) -> Kernel:
    _check_handle(handle)
    same_type(default, op.output)
    require(default.size > 0, "the default value is empty")
    types = keys.type, default.type

    def run(handle: Array, keys: Array, default: Array) -> Array:
        entries = _table(op, handle, types).entries
        if entries is None:
            raise ExecutionError(f"{handle.item()} is read before any HASHTABLE_IMPORT has filled it")
        found = map(entries.get, keys.ravel().tolist(), repeat(default.flat[0]))
        return np.fromiter(found, default.dtype, keys.size).reshape(keys.shape)

    return op.result(run, keys.shape, work=keys.size * _FIND_WORK, scratch_bytes=keys.size * 40)


@operator("HASHTABLE_SIZE", types=("RESOURCE",), stateful=True)
def hashtable_size(op: Op, handle: Operand) -> Kernel:
    _check_handle(handle)
    op.output.require_type("INT64")
    return op.result(lambda handle: np.array([len(_table(op, handle).entries or ())], np.int64), (1,))


def _check_handle(handle: Operand) -> None:
    handle.require_type("RESOURCE")
    require(handle.size == 1, f"tensor {handle} must name one table, not {handle.size}")


def _table(op: Op, handle: Array, types: tuple[str, str] | None = None) -> _Table:
    table = op.runtime.state.objects.get(handle.item())
    if not isinstance(table, _Table):
        raise ExecutionError("the resource is not a hash table")
    if types not in (None, table.types):
        raise ExecutionError(
            f"{handle.item()} maps {' to '.join(table.types)}, not {' to '.join(types or ())}"
        )
    return table


@operator("HASHTABLE_LOOKUP", types=ANY, typed=2, outputs=2)
def hashtable_lookup(op: Op, wanted: Operand, keys: Operand, values: Operand) -> Kernel:
    """Rows of `values` by their ascending `keys`, and which were found. A miss gives zeros or no text."""
    for operand in (wanted, keys):
        operand.require_type("INT32")
        operand.require_rank(1)
    require(keys.size > 0, "the table has no keys")
    require(values.shape[:1] == keys.shape, f"values of shape {list(values.shape)} need a row for each key")
    same_type(values, op.output)
    op.outputs[1].require_type("UINT8")
    blank = b"" if values.type == "STRING" else 0

    def run(wanted: Array, keys: Array, values: Array) -> list[Array]:
        rows = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        hits = keys[rows] == wanted
        found = values[rows]
        found[~hits] = blank
        return [found, hits.astype(np.uint8)]

    return op.results(run, [(wanted.size, *values.shape[1:]), wanted.shape], work=wanted.size * 30)
