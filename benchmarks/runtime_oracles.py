"""Runs models in LiteRT and TFLite Micro, in forked processes, since they may abort."""

import os
import pickle
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime

Arrays = Sequence[np.ndarray]
_SECONDS = 120  # only against a hang: two models of the corpus take 20 on a busy machine
_ARENA_BYTES = 1 << 30
_BATCH = 50  # a fork costs more than most models, but a kernel that overruns memory spoils its process
_WRAPPER_ERRORS = (ValueError, TypeError, RuntimeError)  # Python's wrappers lack some of the runtimes' types


def failures(action: Callable, jobs: Sequence) -> Iterator[str]:
    """For each job, why `action(job)` raised or died; empty if it did neither."""
    done = 0
    while done < len(jobs):
        results, death = _in_child(action, jobs[done : done + _BATCH])
        results = results or [death]  # only the first job of a process is blamed for its death
        done += len(results)
        yield from results


def _in_child(action: Callable, jobs: Sequence) -> tuple[list[str], str]:
    with tempfile.TemporaryFile(buffering=0) as log, tempfile.TemporaryFile(buffering=0) as replies:

        def logged() -> str:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            return " ".join(line for line in lines if "INFO:" not in line)

        if (child := os.fork()) == 0:
            try:
                os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
                for job in jobs:
                    log.seek(0), log.truncate(), signal.alarm(_SECONDS)
                    try:
                        action(job)
                        pickle.dump("", replies)
                    except Exception as error:
                        pickle.dump(" ".join(f"{logged()} {error}".split()) or repr(error), replies)
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        size, results = replies.tell(), []
        replies.seek(0)
        while replies.tell() < size:
            results.append(pickle.load(replies))
        return results, f"{signal.Signals(-status).name if status < 0 else 'exit'} {logged()}".strip()


def run_litert(content: bytes, inputs: Arrays, delegate: bool) -> list[np.ndarray | None]:
    resolver = OpResolverType.BUILTIN if delegate else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    peer = Interpreter(model_content=content, experimental_op_resolver_type=resolver, num_threads=1)
    graph = _main_graph(content)
    for position, array in zip(range(graph.InputsLength()), inputs, strict=False):
        if _shape(graph, graph.Inputs(position)) != array.shape:
            peer.resize_tensor_input(graph.Inputs(position), np.array(array.shape, np.int32))
    peer.allocate_tensors()
    for position in range(graph.InputsLength()):
        index = graph.Inputs(position)
        with suppress(*_WRAPPER_ERRORS):
            peer.set_tensor(index, fitted_input(peer._get_tensor_details(index, 0), inputs, position))
    peer.invoke()
    return [_try(peer.get_tensor, graph.Outputs(position)) for position in range(graph.OutputsLength())]


def allocate_micro(content: bytes, arena_size: int = _ARENA_BYTES) -> runtime.Interpreter:
    return runtime.Interpreter.from_bytes(content, arena_size=arena_size)


def run_micro(content: bytes, inputs: Arrays) -> list[np.ndarray | None]:
    peer, graph = allocate_micro(content), _main_graph(content)
    for position in range(graph.InputsLength()):
        with suppress(*_WRAPPER_ERRORS):
            peer.set_input(fitted_input(peer.get_input_details(position), inputs, position), position)
    peer.invoke()
    if any(_shape(graph, graph.Inputs(position)) != x.shape for position, x in enumerate(inputs)):
        return []  # it cannot resize, so its outputs are not those for these inputs
    return [_try(peer.get_output, position) for position in range(graph.OutputsLength())]


def _main_graph(content: bytes):
    return runtime.schema_fb.Model.GetRootAs(content, 0).Subgraphs(0)


def _shape(graph, index: int) -> tuple[int, ...]:
    tensor = graph.Tensors(index)
    return tuple(map(tensor.Shape, range(tensor.ShapeLength())))


def fitted_input(details: dict, inputs: Arrays, position: int) -> np.ndarray:
    """The given input if it fits, or else ones."""
    shape, dtype = tuple(details["shape"]), details["dtype"]
    is_given = position < len(inputs) and inputs[position].size == np.prod(shape)
    return (inputs[position].reshape(shape) if is_given else np.ones(shape)).astype(dtype)


def _try(function: Callable, *arguments):
    try:
        return function(*arguments)
    except _WRAPPER_ERRORS:
        return None
