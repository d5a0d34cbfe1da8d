"""A device's budget of cores, which all models share."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from time import monotonic

from jitserve_engines.runtime.devices import Device


class Workers:
    """Threads start when they are needed, and sleep without work."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.running = 0
        self.changed_at = 0.0
        """When a job last started or ended."""
        self.failure: str | None = None
        """Why the device left the rotation."""
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads = 0

    def start(self, job: Callable[[], None]) -> None:
        """Run `job`, which must not raise, at once. Call `release` when it has ended."""
        if self.running >= self._threads:
            name = f"jitserve-{self.device.name}-{self._threads}"
            threading.Thread(target=self._work, name=name, daemon=True).start()
            self._threads += 1
        self.running += 1
        self.changed_at = monotonic()
        self._jobs.put(job)

    def release(self) -> None:
        self.running -= 1
        self.changed_at = monotonic()

    def close(self) -> None:
        """Let each thread end once it has no job."""
        for _ in range(self._threads):
            self._jobs.put(None)
        self._threads = 0

    def _work(self) -> None:
        self.device.pin_thread()
        while (job := self._jobs.get()) is not None:
            job()
            del job  # It holds a batch's tensors.
