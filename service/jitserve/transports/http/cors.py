"""Lets pages of other origins call the server from a browser."""

from collections.abc import Collection, Mapping

from jitserve.transports.http.codecs.messages import Headers, Reply
from jitserve.transports.http.statuses import message_reply

_EXPOSED = b"x-request-id, x-model-version, retry-after, inference-header-content-length"


class Cors:
    def __init__(self, origins: Collection[str]) -> None:
        self._origins = {origin.encode() for origin in origins}

    def headers_for(self, origin: bytes) -> Headers:
        """What a reply needs for the page to be shown it."""
        if self._origins.isdisjoint((origin, b"*")):
            return ((b"vary", b"origin"),)
        return (
            (b"vary", b"origin"),
            (b"access-control-allow-origin", b"*" if b"*" in self._origins else origin),
            (b"access-control-expose-headers", _EXPOSED),
        )

    def preflight(self, headers: Mapping[bytes, bytes]) -> Reply:
        """The answer to a browser that asks first. It sends no key for that."""
        if self._origins.isdisjoint((headers[b"origin"], b"*")):
            return message_reply(400, "this origin is not among --cors-origins.")
        allowed = (
            (b"access-control-allow-methods", b"GET, POST"),
            (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"")),
            (b"access-control-max-age", b"600"),
        )
        return Reply(200, b"", allowed)
