"""Decodes and encodes large requests and results away from the event loop."""

import asyncio
import math
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from time import monotonic
from typing import Any

from jitserve.transports.compression import decompress
from jitserve.transports.decoding_process import DecodingProcesses
from jitserve.transports.fair_executor import Done, FairExecutor, Job
from jitserve.wire.datatypes import Buffer
from jitserve_engines.errors import TooLargeError
from jitserve_engines.runtime import ledger
from jitserve_engines.runtime.memory import release_heap

_IDLE_SECONDS = 10.0
_SIZE_CLASSES = (128 << 10, 1 << 20, 8 << 20, math.inf)  # The most bytes of a job in each.
_BEST_RATIO = 1032  # Of deflate.
_OUTGROWN = object()


class Offload:
    """Each class of size has its own threads, so that no job waits for a much larger one.

    Each method calls `done` on the event loop, unless the returned job is cancelled.
    """

    def __init__(self, cores: int, max_body: int, idle_seconds: float) -> None:
        self.processes = DecodingProcesses()
        """For jobs that would hold the interpreter."""
        self._max_body = max_body
        self._idle_seconds = idle_seconds or _IDLE_SECONDS
        self._decoders = [FairExecutor(cores, "jitserve-decode") for _ in _SIZE_CLASSES]
        self._encoders = [FairExecutor(cores, "jitserve-encode") for _ in _SIZE_CLASSES]
        self._used_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def decode(self, model: str, nbytes: int, decode: Callable[[], Any], done: Done) -> Job:
        return self._decoders[_class_of(nbytes)].submit(model, self._noted(decode), done)

    def inflate(self, model: str, body: Buffer, decode: Callable[[bytes], Any], done: Done) -> Job:
        """Decode a compressed body. Its size is not known, so it moves up class by class."""
        work = partial(self._inflate, body, decode)
        return self._inflate_in(_class_of(len(body)), Job(), model, work, done)

    def encode(self, model: str, nbytes: int, encode: Callable[[], Any], done: Done) -> Job:
        return self._encoders[_class_of(nbytes)].submit(model, self._noted(encode), done)

    def give_back(self, wanted: int) -> None:
        """For a shortage of memory."""
        asyncio.get_running_loop().run_in_executor(None, self.processes.close_idle)

    def close(self) -> None:
        for executor in (*self._decoders, *self._encoders):
            executor.close()
        self._give_back_memory()

    def _inflate_in(
        self, size_class: int, job: Job, model: str, work: Callable[[float], Any], done: Done
    ) -> Job:
        def finish(result: "Future[Any]") -> None:
            if result.exception() is None and result.result() is _OUTGROWN:
                self._inflate_in(size_class + 1, job, model, work, done)
            else:
                done(result)

        job.work, job.done = self._noted(partial(work, _SIZE_CLASSES[size_class])), finish
        return self._decoders[size_class].add(model, job)

    def _inflate(self, body: Buffer, decode: Callable[[bytes], Any], most: float) -> Any:
        limit = int(min(most, self._max_body))
        peak_bytes = 2 * min(limit, _BEST_RATIO * len(body))  # Its parts, and then the whole.
        with ledger.reserve(peak_bytes, "inflating the body", wait=False):
            try:
                inflated = decompress(body, limit)
            except TooLargeError:
                if most < self._max_body:
                    return _OUTGROWN
                raise
        return decode(inflated)

    def _noted(self, work: Callable[[], Any]) -> Callable[[], Any]:
        loop = asyncio.get_running_loop()

        def noted() -> Any:
            try:
                return work()
            finally:
                self._used_at = monotonic()
                if self._timer is None and not loop.is_closed():
                    loop.call_soon_threadsafe(self._start_timer)

        return noted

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
        self.processes.close_idle()
        release_heap()


def _class_of(nbytes: int) -> int:
    return bisect_left(_SIZE_CLASSES, nbytes)
