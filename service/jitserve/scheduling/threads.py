"""Threads that start when they are needed, and sleep without work."""

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue

_RETRY_SECONDS = 0.1


class Threads:
    """Use it only on the event loop. It has no limit of its own."""

    def __init__(self, name: str, prepare: Callable[[], None] = lambda: None) -> None:
        """Each new thread first calls `prepare`."""
        self._name = name
        self._prepare = prepare
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._count = self._running = 0

    def start(self, job: Callable[[], None]) -> None:
        """Run `job`, which must not raise, at once. Call `release` when it has ended."""
        self._running += 1
        self._jobs.put(job)
        self._grow()

    def release(self) -> None:
        self._running -= 1

    def close(self) -> None:
        """Let each thread end once it has no job."""
        for _ in range(self._count):
            self._jobs.put(None)
        self._count = 0

    def _grow(self) -> None:
        while self._count < self._running:
            name = f"jitserve-{self._name}-{self._count}"
            try:
                threading.Thread(target=self._work, name=name, daemon=True).start()
            except RuntimeError:  # A limit on processes. The job waits for an older thread too.
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._grow)
                return
            self._count += 1

    def _work(self) -> None:
        self._prepare()
        while (job := self._jobs.get()) is not None:
            job()
            del job  # It holds a batch's tensors.
