"""Adapts a user's plain functions to operator definitions."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tflparse import ExecutionError, InputError
from tflparse.dtypes import integer_range
from tflrun.engine.budget import Budget
from tflrun.engine.feeds import to_strings
from tflrun.prepare import Array, Kernel, Op, Operand
from tflrun.prepare.op import decode_custom_options
from tflrun.prepare.registry import Definition


def custom_definitions(functions: Mapping[str, Callable[..., Any]], budget: Budget) -> dict[str, Definition]:
    """A name stands for the custom operator of that name, and for the builtin, if there is one."""
    definitions = {}
    for name, function in functions.items():
        if not callable(function):
            raise InputError(f"custom_ops[{name!r}] must be a function, not {type(function).__name__}")
        definition = Definition(_adapt(function, budget), (), 0, None, False, True, 0, 0, True, True)
        definitions[name] = definitions[f"CUSTOM:{name}"] = definition
    return definitions


def _adapt(function: Callable[..., Any], budget: Budget) -> Callable[..., Kernel]:
    def prepare(op: Op, *_: Operand | None) -> Kernel:
        decoded = decode_custom_options(op.operator) if op.operator.name == "CUSTOM" else vars(op.options)
        keywords = _keywords(function, len(op.operator.inputs), decoded)

        def run(*arrays: Array | None) -> list[Array]:
            try:
                with budget.off_the_clock():
                    # Copies, so that the function may work in place.
                    results = function(*(None if x is None else x.copy() for x in arrays), **keywords)
            except Exception as error:
                raise ExecutionError(f"your function raised {type(error).__name__}: {error}") from error
            if not op.outputs:
                return []
            is_list_of_arrays = isinstance(results, list) and all(isinstance(x, np.ndarray) for x in results)
            if not (isinstance(results, tuple) or (results is not None and is_list_of_arrays and results)):
                results = [results]
            if len(results) != len(op.outputs):
                raise ExecutionError(f"your function returned {len(results)} arrays, not {len(op.outputs)}")
            return [_converted(result, output) for result, output in zip(results, op.outputs, strict=True)]

        return op.results(run, [None] * len(op.outputs))

    return prepare


def _keywords(function: Callable[..., Any], operands: int, decoded: Any) -> dict[str, Any]:
    """The options that the function asks for: by name, as `**keywords`, or all of them as `options`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a function written in C
        return {}
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    filled = set(positional[:operands])
    named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)} - filled
    takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters) and not isinstance(function, np.ufunc)
    entries = decoded.items() if isinstance(decoded, dict) else ()
    keywords = {name: value for name, value in entries if name in named or (takes_all and name not in filled)}
    return keywords | ({"options": decoded} if "options" in named else {})


def _converted(result: Any, output: Operand) -> Array:
    try:
        array = np.asarray(result)
    except ValueError as error:
        raise ExecutionError(f"your function's result is not an array: {error}") from None
    if output.type == "STRING" and (strings := to_strings(result)) is not None:
        return strings
    is_integer = array.dtype.kind in "iu" and output.dtype.kind in "iu"
    if output.type == "STRING" or not (is_integer or np.can_cast(array.dtype, output.dtype, "same_kind")):
        raise ExecutionError(
            f"your function returned {array.dtype} for tensor {output}, which is {output.type}"
        )
    if is_integer:
        low, high = integer_range(output.type)
        if (outside := (array < low) | (array > high)).any():
            raise ExecutionError(
                f"your function returned {array[outside][0]} for tensor {output}, which is {output.type}"
            )
    return array.astype(output.dtype)
