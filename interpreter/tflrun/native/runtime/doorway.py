"""A built-in function, generated, that checks a call's arrays, copies them into the arena and starts the run.

In Python those steps take longer than a small model does. It relies on Python's stable C interface, and on
the start of NumPy's array structure, which every compiled extension counts on too.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from tflrun.native.codegen.emit import Function, Pointer, Value
from tflrun.native.lower.status import STOP
from tflrun.prepare import Array

Doorway = Callable[[tuple[object, ...]], int]  # gives why the run has stopped, or DECLINED
DECLINED = 0

# The words of an array, counted from the end of Python's own head.
_TYPE, _DATA, _RANK, _SIZES, _DTYPE, _FLAGS = -1, 0, 1, 2, 5, 6
_C_CONTIGUOUS = 1
HEAD = object.__basicsize__ // 8

# The words that the function is bound to. They end with each input's view of the arena, and its bytes.
_LENGTH, _ITEM, _RELEASE_GIL, _TAKE_GIL, _INTEGER, _COPY, _LEAD, _JOB, _STATUS, _COUNT, _INPUTS = range(11)
_C_FUNCTIONS = "PyTuple_Size PyTuple_GetItem PyEval_SaveThread PyEval_RestoreThread PyLong_FromSsize_t"
_METH_O = 8  # a built-in function with one argument


def closed(_: object) -> int:
    return DECLINED


def open_doorway(code: int, lead: int, job: int, status: int, views: Sequence[Array]) -> Doorway:
    """The first four are addresses. What they point to, and the views, must outlast the calls."""
    if sys.implementation.name != "cpython" or not np.__version__.startswith("2."):
        return closed
    inputs = [word for view in views for word in (id(view), view.nbytes)]
    # A PyMethodDef and its name come last, so that they live as long as the function.
    method = [0, code, _METH_O, 0, int.from_bytes(b"doorway", "little")]
    words = np.array([*_c_functions(), lead, job, status, len(views), *inputs, *method], np.uint64)
    words[-5] = words[-1:].ctypes.data
    return _new_function()(words[-5:].ctypes.data, words, None)


@cache
def _c_functions() -> list[int | None]:
    functions = [*(ctypes.pythonapi[name] for name in _C_FUNCTIONS.split()), ctypes.memmove]
    return [ctypes.cast(function, ctypes.c_void_p).value for function in functions]


@cache
def _new_function() -> Callable[..., Doorway]:
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))


def doorway(f: Function, head: int) -> None:
    """Python passes the words, as an array, and the tuple. It declines what is not just like the views."""
    words, arrays = f.address((f.arguments + head + _DATA).load()), f.begin
    count = (words + _COUNT).load()

    def c(function: int, *operands: Value) -> Value:
        return f.call_address(f.address((words + function).load()), *operands)

    def pair(position: Value) -> tuple[Pointer, Pointer]:
        view = (words + _INPUTS + 2 * position).load()
        return f.address(c(_ITEM, arrays, position)) + head, f.address(view) + head

    is_like, stop = [c(_LENGTH, arrays).compare("eq", count)], [f.index(DECLINED)]
    has_inputs = count.compare("sgt", 0)
    with f.when(is_like[0] & has_inputs, is_like), f.loop(0, count, carry=is_like) as position:
        is_like[0] &= _is_like(*pair(position))
    with f.when(is_like[0], stop):
        with f.when(has_inputs), f.loop(0, count) as position:
            source, target = ((x + _DATA).load() for x in pair(position))
            c(_COPY, target, source, (words + _INPUTS + 2 * position + 1).load())
        thread, nothing = c(_RELEASE_GIL), f.index(0)
        c(_LEAD, (words + _JOB).load(), nothing, nothing, nothing)
        c(_TAKE_GIL, thread)
        stop[0] = (f.address((words + _STATUS).load()) + STOP).load()
    f.result = c(_INTEGER, stop[0])


def _is_like(given: Pointer, view: Pointer) -> Value:
    """Each field is read only once those before it have shown that it is there."""
    f = given.f

    def equal(word: int, element: str = "i64") -> Value:
        return (given + word).view(element).load().compare("eq", (view + word).view(element).load())

    is_like, rank = [equal(_TYPE)], (view + _RANK).view("i32").load().to("i64")
    with f.when(is_like[0], is_like):
        is_contiguous = ((given + _FLAGS).view("i32").load() & _C_CONTIGUOUS).compare("ne", 0)
        is_like[0] = equal(_DTYPE) & equal(_RANK, "i32") & is_contiguous
    with f.when(is_like[0] & rank.compare("sgt", 0), is_like), f.loop(0, rank, carry=is_like) as axis:
        one, other = ((f.address((x + _SIZES).load()) + axis).load() for x in (given, view))
        is_like[0] &= one.compare("eq", other)
    return is_like[0]
