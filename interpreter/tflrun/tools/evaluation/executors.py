"""Spreads samples over workers. Local processes and a Dask cluster are both an `Executor`."""

import multiprocessing
import os
import pickle
import pkgutil
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import wait
from typing import Any

from tflparse import ExecutionError, InputError
from tflparse.extras import require
from tflparse.termination import ending_with
from tflrun.tools.evaluation.datasets import Sample
from tflrun.tools.evaluation.scoring import Job, Prediction, Scorer, score_batch

_BATCH_SAMPLES = 64
_BATCH_BYTES = 1 << 20
_BATCHES_PER_WORKER = 3  # in flight, which bounds the memory
_MOST_PROCESSES = 61 if sys.platform == "win32" else sys.maxsize  # Windows cannot wait for more
_CONNECT_SECONDS = 10
_RELEASE_SECONDS = 2


@contextmanager
def _deaf_to_the_terminal() -> Iterator[None]:
    """Ctrl-C and a hang-up reach every process. Those started here block both, so the parent decides."""
    if sys.platform == "win32":  # it has no masks, so a worker ignores Ctrl-C once it has started
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _live_until_closed(lifeline: Any) -> None:
    """A worker would otherwise wait for work for ever, once its parent is killed."""

    def watch() -> None:
        wait([lifeline])
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class _Processes(ProcessPoolExecutor):
    def __init__(self, count: int) -> None:
        # Not forked: the parent may have threads, whose locks a fork would copy.
        context = multiprocessing.get_context("spawn")
        watched, self._lifeline = context.Pipe(duplex=False)
        with _deaf_to_the_terminal():  # this starts Python's resource tracker
            super().__init__(count, context, _live_until_closed, (watched,))

    def submit(self, *call: Any, **keywords: Any) -> Future[Any]:
        with _deaf_to_the_terminal():
            return super().submit(*call, **keywords)

    def abandon(self) -> None:
        """End the workers at once. The wait is bounded, since a signal may find the pool's locks held."""
        self._lifeline.close()
        release = threading.Thread(target=self.shutdown, daemon=True)
        release.start()
        release.join(_RELEASE_SECONDS)


@contextmanager
def _processes(count: int) -> Iterator[tuple[Executor, int]]:
    count = min(count, 2 * (os.cpu_count() or 1), _MOST_PROCESSES)
    pool = _Processes(count)
    with ending_with(pool.abandon):
        try:
            yield pool, count
        except BrokenExecutor:
            raise ExecutionError(
                "a worker process died: it ran out of memory, "
                "or the calling script lacks `if __name__ == '__main__':`"
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _cluster(address: str) -> Iterator[tuple[Executor, int]]:
    distributed = require("distributed", extra="dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _CONNECT_SECONDS)
            # Asked first, since a task kills a worker that cannot unpickle it.
            client.run(pkgutil.resolve_name, "tflrun:__name__")
            yield client.get_executor(pure=False), sum(client.nthreads().values())
        except (distributed.KilledWorker, distributed.TimeoutError, CancelledError, ImportError) as error:
            raise ExecutionError(
                f"the cluster at {address} failed: {error!r}; "
                "its workers and its scheduler all need tflrun installed"
            ) from None
        except RuntimeError as error:
            if "deserialization of the task graph" not in str(error):  # Dask has no class for it
                raise
            raise ExecutionError(
                f"the scheduler at {address} cannot unpack the work: "
                "like the workers, it needs the same tflrun installed, and any custom operators"
            ) from error


def predictions(
    job: Job, samples: Iterable[Sample], jobs: int, scheduler: str | None
) -> Generator[Prediction, None, None]:
    """In the samples' own order, wherever they are computed."""
    if scheduler is None and jobs == 1:
        yield from map(Scorer(job).predict, samples)
        return
    if scheduler is None:
        try:
            pickle.dumps([options for _, options in job.models])
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(
                f"custom operators must be importable to reach other processes: {error}"
            ) from None
    with _processes(jobs) if scheduler is None else _cluster(scheduler) as (executor, workers):
        yield from spread(job, samples, executor, workers)


def spread(job: Job, samples: Iterable[Sample], executor: Executor, workers: int) -> Iterator[Prediction]:
    token = os.urandom(16).hex()
    pending: deque[tuple[list[Sample], Future[Any]]] = deque()

    def submit(batch: list[Sample], with_job: bool) -> Future[Any]:
        return executor.submit(partial(score_batch, token, job if with_job else None, batch))

    def oldest() -> list[Prediction]:
        batch, future = pending.popleft()
        return future.result() or submit(batch, with_job=True).result()

    window = workers * _BATCHES_PER_WORKER
    for number, batch in enumerate(_batches(samples)):
        pending.append((batch, submit(batch, with_job=number < window)))
        if len(pending) >= window:
            yield from oldest()
    while pending:
        yield from oldest()


def _batches(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    batch: list[Sample] = []
    size = 0
    for sample in samples:
        batch.append(sample)
        size += len(sample.content or b"") + sum(row.nbytes for row in sample.rows)
        if len(batch) == _BATCH_SAMPLES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
