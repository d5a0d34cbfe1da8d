"""Decodes and encodes large bodies away from the event loop."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from jitserve.transports.fair_executor import Done, FairExecutor, Job
from jitserve.transports.http.codecs.compression import decompress
from jitserve.transports.http.codecs.messages import Decoded, Decoder, Envelope
from jitserve.transports.http.codecs.process import DecodingProcess, ProcessLost
from jitserve.transports.inline import INLINE_JSON_BYTES
from jitserve_engines.errors import TooLargeError
from jitserve_engines.runtime.memory import release_heap

log = logging.getLogger(__name__)

_IDLE_SECONDS = 10.0


class Offload:
    """Each method calls `done` on the event loop, unless the returned job is cancelled."""

    def __init__(self, cores: int, max_body: int, idle_seconds: float) -> None:
        self._max_body = max_body
        self._idle_seconds = idle_seconds or _IDLE_SECONDS
        self._decoders = FairExecutor(cores, "jitserve-decode")
        self._encoders = FairExecutor(cores, "jitserve-encode")
        self._idle: list[DecodingProcess] = []
        self._used_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def decode(
        self, model: str, decoder: Decoder, envelope: Envelope, compressed: bool, done: Done
    ) -> Job:
        work = partial(self._decode, decoder, envelope, compressed)
        return self._submit(self._decoders, model, work, done)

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
        while (process := self._take_idle()) is not None:
            process.close()
        release_heap()

    def _take_idle(self) -> DecodingProcess | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _decode(self, decoder: Decoder, envelope: Envelope, compressed: bool) -> Decoded:
        if compressed:
            envelope = replace(envelope, body=decompress(envelope.body, self._max_body))
        if json_bytes(envelope) <= INLINE_JSON_BYTES:
            return decoder(envelope)
        while True:
            idle = self._take_idle()
            try:
                process = idle or DecodingProcess()
            except OSError as error:
                log.warning("cannot start a process to decode a large body: %s", error)
                return decoder(envelope)
            try:
                return self._decode_in(process, decoder, envelope)
            except ProcessLost:
                if idle is None:  # An idle one may have died before this body came.
                    raise TooLargeError("decoding the body ran out of memory.") from None

    def _decode_in(self, process: DecodingProcess, decoder: Decoder, envelope: Envelope) -> Decoded:
        try:
            decoded = process.decode(decoder, envelope)
        except (ProcessLost, MemoryError):  # After the latter, half a message may be unread.
            process.close()
            raise
        except Exception:
            self._idle.append(process)
            raise
        self._idle.append(process)
        return decoded


def json_bytes(envelope: Envelope) -> int:
    return len(envelope.body) if envelope.json_length is None else envelope.json_length
