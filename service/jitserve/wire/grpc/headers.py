"""HTTP/2's header blocks (RFC 7541)."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import hpack
from hpack.hpack import encode_integer

from jitserve.wire.grpc.frames import ProtocolError, Reason

Headers: TypeAlias = Mapping[bytes, bytes]

MAX_BYTES = 64 << 10
NO_TABLE = b"\x20"
"""Starts our first block. We never index, so a peer's limit on the table cannot concern us."""

_INDEXED = bytes(range(0x81, 0xFF))
_MOST_LOOKED_UP = 16


def encode(fields: Iterable[tuple[bytes, bytes]]) -> bytes:
    """As plain literals, so that blocks can be joined, and sent again on any connection."""
    return b"".join(b"\0" + literal(name) + literal(value) for name, value in fields)


def literal(text: bytes) -> bytes:
    return bytes(encode_integer(len(text), 7)) + text


class HeaderReader:
    """Decodes one connection's blocks."""

    def __init__(self) -> None:
        self._decoder = hpack.Decoder(MAX_BYTES)
        self._entry = self._decoder.header_table.get_by_index

    def read(self, block: bytes) -> Headers:
        """Raises `ProtocolError`.

        A block starts with the fields that the table has, a byte for each. Looking those up takes
        a tenth of the time that the decoder needs.
        """
        start = block[:_MOST_LOOKED_UP]
        count = len(start) - len(start.lstrip(_INDEXED))
        try:
            fields: list[Any] = [self._entry(byte & 0x7F) for byte in start[:count]]
            if count < len(block):
                fields += self._decoder.decode(block[count:], raw=True)
        except hpack.OversizedHeaderListError:
            raise too_large() from None
        except hpack.HPACKError as error:
            raise ProtocolError("a header block is damaged", Reason.COMPRESSION_ERROR) from error
        return dict(fields)


def too_large() -> ProtocolError:
    return ProtocolError(f"the metadata is over {MAX_BYTES} bytes", Reason.ENHANCE_YOUR_CALM)
