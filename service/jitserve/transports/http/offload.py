"""Decodes large bodies away from the event loop, and large JSON in other processes."""

import logging
from dataclasses import replace
from functools import partial

from jitserve.transports.compression import decompress
from jitserve.transports.fair_executor import Done, Job
from jitserve.transports.http.codecs.messages import Decoded, Decoder, Envelope
from jitserve.transports.http.codecs.process import DecodingProcess, ProcessLost
from jitserve.transports.inline import INLINE_JSON_BYTES
from jitserve.transports.offload import Offload
from jitserve_engines.errors import TooLargeError

log = logging.getLogger(__name__)


class BodyOffload(Offload):
    def __init__(self, cores: int, max_body: int, idle_seconds: float) -> None:
        super().__init__(cores, idle_seconds)
        self._max_body = max_body
        self._idle: list[DecodingProcess] = []

    def decode_body(
        self, model: str, decoder: Decoder, envelope: Envelope, compressed: bool, done: Done
    ) -> Job:
        return self.decode(model, partial(self._decode, decoder, envelope, compressed), done)

    def _give_back_memory(self) -> None:
        while (process := self._take_idle()) is not None:
            process.close()
        super()._give_back_memory()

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
