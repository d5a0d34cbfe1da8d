"""What gRPC adds to an HTTP/2 stream: a prefix before each message, a status, and a timeout."""

import struct
from enum import IntEnum
from urllib.parse import quote_from_bytes, unquote_to_bytes

from jitserve.wire.grpc.headers import Headers
from jitserve.wire.quoting import quote
from jitserve_engines.errors import InputError

CONTENT_TYPE = b"application/grpc"
PREFIX = struct.Struct(">?I")
"""Whether a message is compressed, and its size."""
LARGEST_MESSAGE = (1 << 32) - 1

_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_LONGEST_DETAILS = 2000  # Escaping may treble it, and clients take 8 KiB of metadata.


class Code(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


def prefixed(message: bytes) -> bytes:
    return PREFIX.pack(False, len(message)) + message


def status_fields(code: Code, details: str) -> list[tuple[bytes, bytes]]:
    text = details.encode(errors="replace")
    if len(text) > _LONGEST_DETAILS:
        text = text[:_LONGEST_DETAILS].decode(errors="ignore").encode() + b"..."
    escaped = quote_from_bytes(text.strip(), _UNESCAPED).encode()
    return [(b"grpc-status", b"%d" % code), (b"grpc-message", escaped)]


def status_of(trailers: Headers) -> tuple[Code, str]:
    details = unquote_to_bytes(trailers.get(b"grpc-message", b"")).decode(errors="replace")
    try:
        return Code(int(trailers[b"grpc-status"])), details
    except (KeyError, ValueError):
        return Code.UNKNOWN, details or "the reply has no gRPC status"


def parse_timeout(value: bytes) -> float:
    """In seconds."""
    number, unit = value[:-1], value[-1:]
    if not (number.isdigit() and len(number) <= 18 and unit in _SECONDS):
        text = quote(value.decode("latin-1"))
        raise InputError(f"grpc-timeout is {text}, expected a number and a unit, such as 500m.")
    return int(number) * _SECONDS[unit]
