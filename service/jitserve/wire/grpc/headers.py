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

_MOST_KEPT = 16
_LONGEST_KEPT = 512


def encode(fields: Iterable[tuple[bytes, bytes]]) -> bytes:
    """As plain literals, so that blocks can be joined, and sent again on any connection."""
    return b"".join(b"\0" + literal(name) + literal(value) for name, value in fields)


def literal(text: bytes) -> bytes:
    return bytes(encode_integer(len(text), 7)) + text


class HeaderReader:
    """Decodes one connection's blocks. Most repeat, and mean the same until the table changes."""

    def __init__(self) -> None:
        self._decoder = hpack.Decoder(MAX_BYTES)
        self._kept: dict[bytes, Headers] = {}

    def read(self, block: bytes) -> Headers:
        """The result may be shared with other streams. Raises `ProtocolError`."""
        if (headers := self._kept.get(block)) is not None:
            return headers
        newest, sizes = self._table_state()
        try:
            fields: Iterable[Any] = self._decoder.decode(block, raw=True)
        except hpack.OversizedHeaderListError:
            raise too_large() from None
        except hpack.HPACKError as error:
            raise ProtocolError("a header block is damaged", Reason.COMPRESSION_ERROR) from error
        headers = dict(fields)
        newest_now, sizes_now = self._table_state()
        has_changed = newest_now is not newest or sizes_now != sizes
        if has_changed or len(self._kept) >= _MOST_KEPT:
            self._kept.clear()
        if not has_changed and len(block) <= _LONGEST_KEPT:
            self._kept[block] = headers
        return headers

    def _table_state(self) -> tuple[object, tuple[int, int]]:
        """Entries are added at the front, and leave from the back."""
        table = self._decoder.header_table
        entries = table.dynamic_entries
        return entries[0] if entries else None, (len(entries), table.maxsize)


def too_large() -> ProtocolError:
    return ProtocolError(f"the metadata is over {MAX_BYTES} bytes", Reason.ENHANCE_YOUR_CALM)
