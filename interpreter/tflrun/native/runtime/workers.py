"""Threads that help with compiled runs. They hold the GIL only to pick up a job."""

import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue


class _Workers:
    def __init__(self) -> None:
        self.forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._count = 0

    def offer(self, jobs: Sequence[Callable[[], object]]) -> None:
        """Start the jobs soon. The caller must be able to finish without them."""
        try:
            while self._count < len(jobs):
                self._count += 1  # first, since other callers run while the thread starts
                threading.Thread(target=self._serve, name="tflrun worker", daemon=True).start()
        except RuntimeError:  # the system allows no more threads, or Python is exiting
            self._count -= 1
        for job in jobs[: self._count]:
            self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get()()


offer = _Workers().offer
