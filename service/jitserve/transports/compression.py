"""Undoes a body's Content-Encoding, within a limit."""

import zlib

from jitserve.wire.datatypes import Buffer
from jitserve.wire.quoting import quote
from jitserve_engines.errors import InputError, TooLargeError

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_BARE_DEFLATE = -zlib.MAX_WBITS  # What some clients mean by "deflate".
_MOST_MEMBERS = 64


def is_compressed(encoding: bytes) -> bool:
    """Raises `InputError` for an encoding that `decompress` does not know."""
    name = encoding.decode("latin-1").strip().lower()
    if name not in ("", "identity", "utf-8", "gzip", "x-gzip", "deflate"):
        raise InputError(f"Content-Encoding is {quote(name)}, expected gzip, deflate or none.")
    return name in ("gzip", "x-gzip", "deflate")


def decompress(body: Buffer, limit: int) -> bytes:
    try:
        return _inflate(body, limit, _GZIP_OR_ZLIB)
    except zlib.error as error:
        try:
            return _inflate(body, limit, _BARE_DEFLATE)
        except zlib.error:
            raise InputError(f"the body is not what its Content-Encoding says: {error}.") from None


def _inflate(body: Buffer, limit: int, window: int) -> bytes:
    """Joined gzip files are one valid stream, so go on after each member."""
    parts, room = [], limit
    for _ in range(_MOST_MEMBERS):
        stream = zlib.decompressobj(window)
        parts.append(stream.decompress(body, room + 1))
        room -= len(parts[-1])
        if room < 0:
            raise TooLargeError(f"the body is larger than {limit} bytes once decompressed.")
        if not stream.eof:
            raise zlib.error("it is cut off")
        if not (body := stream.unused_data):
            return b"".join(parts)
    raise zlib.error(f"it has more than {_MOST_MEMBERS} members")
