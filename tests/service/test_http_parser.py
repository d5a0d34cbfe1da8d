"""A stream of bytes means the same wherever its reads end."""

import random
from collections import deque

import pytest

from jitserve.transports.http.parsing import Parser


def post(body, *headers, url=b"/a"):
    lines = [b"POST %b HTTP/1.1" % url, *headers, b"Content-Length: %d" % len(body)]
    return b"\r\n".join([*lines, b"", body])


PLAIN = post(b"1234")
PIECES = [
    PLAIN,
    post(b"5678"),
    post(b"\r\n\r\n"),
    post(b"1234", url=b"/b"),
    post(b"1234", b"Connection: Upgrade", b"Upgrade: h2c"),
    post(b""),
    PLAIN + b"\r\n",
    b"\r\n" + PLAIN,
    PLAIN + PLAIN,
    PLAIN + b"PO",
    post(PLAIN)[: -len(PLAIN)],  # The next piece is its body.
    b"POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n4\r\n1234\r\n0\r\n\r\n",
]


def parse(reads):
    """As a connection does, which takes each whole message out before the next read."""
    parser, found = Parser(messages := deque()), []

    def take_first(body):
        first = messages.popleft()
        kept = first.keep_alive, first.version, first.is_complete, first.refusal
        found.append((first.method, first.url, first.headers, body, *kept))

    for data in reads:
        if not messages and (body := parser.take_whole(data)) is not None:
            take_first(body)
            continue
        parser.feed(data)
        while messages and messages[0].is_complete:
            take_first(b"".join(messages[0].chunks))
    while messages:
        take_first(b"".join(messages[0].chunks))
    return found


@pytest.mark.parametrize("seed", range(4))
def test_messages_do_not_depend_on_where_the_reads_end(seed):
    draw = random.Random(seed)
    for _ in range(200):
        reads = [piece for piece in draw.choices(PIECES, k=4) for _ in range(draw.randint(1, 2))]
        assert parse(reads) == parse([b"".join(reads)])


@pytest.mark.parametrize("size", [len(PLAIN) * 2000 + 9, 65_536 + 1, 256 << 10])
def test_long_reads_that_end_inside_heads_are_no_long_head(size):
    stream = PLAIN * 15_000
    messages = parse([stream[start : start + size] for start in range(0, len(stream), size)])
    assert messages == parse([PLAIN]) * 15_000
