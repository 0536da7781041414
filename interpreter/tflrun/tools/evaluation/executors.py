"""Spreads samples over workers. Local processes and a Dask cluster are both an `Executor`."""

import multiprocessing
import os
import pickle
import signal
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from tflparse import ExecutionError, InputError
from tflparse.extras import require
from tflrun.tools.evaluation.datasets import Sample
from tflrun.tools.evaluation.scoring import Job, Prediction, Scorer, score_batch

_BATCH_SAMPLES = 64
_BATCH_BYTES = 1 << 20
_BATCHES_PER_WORKER = 3  # in flight, which bounds the memory
_CONNECT_SECONDS = 10


class _Processes(ProcessPoolExecutor):
    """Ctrl-C reaches every process of a terminal. Workers start with it blocked, so the parent decides."""

    def submit(self, *call: Any, **keywords: Any) -> Future[Any]:
        if not hasattr(signal, "pthread_sigmask"):
            return super().submit(*call, **keywords)
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return super().submit(*call, **keywords)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _processes(count: int) -> Iterator[tuple[Executor, int]]:
    count = min(count, 2 * (os.cpu_count() or 1))
    # Not forked: the parent may have threads, whose locks a fork would copy.
    pool = _Processes(count, multiprocessing.get_context("spawn"))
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
            yield client.get_executor(pure=False), sum(client.nthreads().values())
        except (distributed.KilledWorker, distributed.TimeoutError, CancelledError, ImportError) as error:
            raise ExecutionError(
                f"the cluster at {address} failed: {error!r}; it needs workers that have tflrun installed"
            ) from None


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
