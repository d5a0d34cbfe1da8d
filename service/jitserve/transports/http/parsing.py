"""Turns the bytes of a connection into messages."""

from collections import deque
from collections.abc import Iterable
from itertools import chain

import httptools

from jitserve.transports.http.codecs.messages import Reply
from jitserve.transports.http.statuses import message_reply
from jitserve.wire import compiled

MAX_HEAD_BYTES = 64 << 10


class Message:
    """A request whose head has arrived."""

    __slots__ = (
        *("chunks", "headers", "is_complete", "keep_alive"),
        *("method", "refusal", "url", "version"),
    )

    def __init__(
        self,
        method: bytes,
        url: bytes,
        headers: dict[bytes, bytes],
        keep_alive: bool,
        version: str = "1.1",
    ) -> None:
        self.method = method
        self.url = url
        self.headers = headers
        self.keep_alive = keep_alive
        self.version = version
        self.chunks: list[bytes] = []
        """What has arrived of its body and has not been taken yet."""
        self.is_complete = False
        self.refusal: Reply | None = None
        """The only possible answer, if it is not valid HTTP."""


class Parser:
    """Appends to `messages`. The methods named `on_...` are for httptools."""

    def __init__(self, messages: deque[Message]) -> None:
        self._messages = messages
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._current: Message | None = None  # While its body is being parsed.
        self._unparsed = 0  # Bytes of whole reads that have completed nothing.
        self._head_bound = 0  # No head that ends in this read can be longer.
        self._is_between = True  # Whether no part of the next message has been read.
        self._whole = Message(b"POST", b"", {}, keep_alive=True)  # Each plain request in turn.
        self._whole.is_complete = True

    def feed(self, data: bytes) -> None:
        if (parser := self._parser) is None:
            return
        self._head_bound = self._unparsed = self._unparsed + len(data)
        try:
            parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(parser, data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refuse(400, "the request is not valid HTTP/1.1.")
        if self._unparsed > MAX_HEAD_BYTES:
            self._refuse_long_head()

    def take_whole(self, data: bytes) -> bytes | None:
        """In place of `feed`, if `data` is exactly one plain request and no other is open.

        It returns the body, which the message then lacks.
        """
        plain = self._is_between and compiled.IS_BUILT and compiled.read_request(data)
        if not plain:
            return None
        message = self._whole
        message.url, message.headers, body = plain
        self._messages.append(message)
        return body

    def skip_body(self) -> None:
        """The rest of the current body was read past the parser."""
        self._parser = httptools.HttpRequestParser(self)
        self.on_message_complete()

    def close(self) -> None:
        self._parser = None  # It refers back to this object.
        self._is_between = False

    def on_message_begin(self) -> None:
        self._is_between = False

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        parser, url, headers = self._parser, self._url, self._headers
        self._unparsed = 0
        if self._head_bound > MAX_HEAD_BYTES and _head_bytes(url, headers) > MAX_HEAD_BYTES:
            self._refuse_long_head()
        elif parser is not None and not parser.should_upgrade():
            keep_alive, version = parser.should_keep_alive(), parser.get_http_version()
            self._current = Message(parser.get_method(), url, headers, keep_alive, version)
            self._messages.append(self._current)
            self._url, self._headers = b"", {}

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        if self._current is not None:
            self._current.chunks.append(body)

    def on_message_complete(self) -> None:
        self._unparsed = 0
        if self._current is not None:
            self._current.is_complete = True
            self._current, self._is_between = None, True
            self._headers.clear()  # A chunked body's trailers are not the next request's headers.

    def _decline_upgrade(self, parser: httptools.HttpRequestParser, rest: bytes) -> None:
        """Java's client offers HTTP/2 this way. The parser stops there, so start it afresh."""
        if self._parser is None:
            return
        method, version = parser.get_method(), parser.get_http_version()
        if method == b"CONNECT":
            self._refuse(405, "got CONNECT, but this is not a proxy.")
            return
        lines = header_lines(each for each in self._headers.items() if each[0] != b"upgrade")
        head = b"%b %b HTTP/%b\r\n%b\r\n" % (method, self._url, version.encode(), lines)
        self._parser, self._url, self._headers = httptools.HttpRequestParser(self), b"", {}
        self.feed(head)
        self.feed(rest)

    def _refuse(self, status: int, reason: str) -> None:
        """Nothing after it can be understood."""
        if self._parser is None:
            return
        message = self._current
        if message is None:
            self._messages.append(message := Message(b"", b"", {}, keep_alive=False))
        message.refusal = message_reply(status, reason)
        message.is_complete, message.keep_alive = True, False
        self._parser = self._current = None
        self._is_between = False

    def _refuse_long_head(self) -> None:
        self._refuse(431, f"the request's headers exceed {MAX_HEAD_BYTES} bytes.")


def header_lines(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])


def _head_bytes(url: bytes, headers: dict[bytes, bytes]) -> int:
    return len(url) + sum(map(len, chain.from_iterable(headers.items())))
