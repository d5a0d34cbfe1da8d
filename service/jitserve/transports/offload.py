"""Decodes and encodes large requests and results away from the event loop."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

from jitserve.transports.fair_executor import Done, FairExecutor, Job
from jitserve_engines.runtime.memory import release_heap

_IDLE_SECONDS = 10.0


class Offload:
    """Each method calls `done` on the event loop, unless the returned job is cancelled."""

    def __init__(self, cores: int, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds or _IDLE_SECONDS
        self._decoders = FairExecutor(cores, "jitserve-decode")
        self._encoders = FairExecutor(cores, "jitserve-encode")
        self._used_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def decode(self, model: str, decode: Callable[[], Any], done: Done) -> Job:
        return self._submit(self._decoders, model, decode, done)

    def encode(self, model: str, encode: Callable[[], Any], done: Done) -> Job:
        return self._submit(self._encoders, model, encode, done)

    def close(self) -> None:
        self._decoders.close()
        self._encoders.close()
        self._give_back_memory()

    def _submit(
        self, executor: FairExecutor, model: str, work: Callable[[], Any], done: Done
    ) -> Job:
        loop = asyncio.get_running_loop()

        def noted() -> Any:
            try:
                return work()
            finally:
                self._used_at = monotonic()
                if self._timer is None and not loop.is_closed():
                    loop.call_soon_threadsafe(self._start_timer)

        return executor.submit(model, noted, done)

    def _start_timer(self) -> None:
        if self._timer is None:
            self._check_idle()

    def _check_idle(self) -> None:
        loop = asyncio.get_running_loop()
        remaining = self._used_at + self._idle_seconds - monotonic()
        if remaining > 0:
            self._timer = loop.call_later(remaining + 0.01, self._check_idle)
        else:
            self._timer = None
            loop.run_in_executor(None, self._give_back_memory)

    def _give_back_memory(self) -> None:
        release_heap()
