"""Threads that start when they are needed, and sleep without work."""

import threading
from collections.abc import Callable
from queue import SimpleQueue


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
        if self._running >= self._count:
            name = f"jitserve-{self._name}-{self._count}"
            threading.Thread(target=self._work, name=name, daemon=True).start()
            self._count += 1
        self._running += 1
        self._jobs.put(job)

    def release(self) -> None:
        self._running -= 1

    def close(self) -> None:
        """Let each thread end once it has no job."""
        for _ in range(self._count):
            self._jobs.put(None)
        self._count = 0

    def _work(self) -> None:
        self._prepare()
        while (job := self._jobs.get()) is not None:
            job()
            del job  # It holds a batch's tensors.
