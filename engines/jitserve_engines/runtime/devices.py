"""A place to compute, as those who schedule work on it see it."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

from jitserve_engines.runtime import cores


@dataclass(frozen=True)
class Device:
    """Its back end makes it. Get one from `backends.registry.parse_devices`."""

    name: str
    backend: str
    """The name of its back end. Other code goes by the properties below."""
    cores: int
    """How many runs can make progress at once, and how many threads a lone run may use."""
    index: int = 0
    cpus: tuple[int, ...] = ()
    """The cores that belong to it alone; empty if its threads are not pinned."""
    memory_limit: int | None = None
    """The most bytes of GPU memory that one function may hold."""
    on_host: bool = True
    """Whether it computes on the host's cores, and not on an accelerator."""
    on_calling_thread: bool = True
    """Whether a run on one core stays on the caller's thread, whose CPU time is then its cost."""

    def pin_thread(self) -> None:
        """Keep the calling thread on this device's own cores, if it has any."""
        if self.cpus:
            _set_affinity(self.cpus)

    @contextlib.contextmanager
    def pinned(self) -> Iterator[None]:
        """Pin the calling thread for a while. Threads that it starts meanwhile stay pinned."""
        before = os.sched_getaffinity(0) if self.cpus else set()
        if before == set(self.cpus):
            yield
            return
        self.pin_thread()
        try:
            yield
        finally:
            _set_affinity(tuple(before))

    def __str__(self) -> str:
        return self.name


def host_cpu() -> Device:
    """The device `cpu`: all cores that the process may use."""
    return Device("cpu", "cpu", cores.usable_cores())


def _set_affinity(cpus: tuple[int, ...]) -> None:
    with contextlib.suppress(OSError):  # The container's cores were changed meanwhile.
        os.sched_setaffinity(0, cpus)
