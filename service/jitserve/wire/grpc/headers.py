"""HTTP/2's header blocks (RFC 7541)."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TypeAlias

import hpack
from hpack.hpack import decode_integer, encode_integer
from hpack.huffman_table import decode_huffman
from hpack.table import HeaderTable

from jitserve.wire.grpc.frames import ProtocolError, Reason

Headers: TypeAlias = Mapping[bytes, bytes]

MAX_BYTES = 64 << 10
NO_TABLE = b"\x20"
"""Starts our first block. We never index, so a peer's limit on the table cannot concern us."""

_INDEXED, _TO_INDEX, _RESIZE, _HUFFMAN = 0x80, 0x40, 0x20, 0x80
_FIELD_BYTES = 32  # Each counts so much beside its texts.
_LONGEST_INTEGER = 6
_LONGEST_KEPT = 128
_STATIC = HeaderTable.STATIC_TABLE
_FIRST_STATIC, _FIRST_DYNAMIC = _INDEXED + 1, _INDEXED + 1 + len(_STATIC)


def encode(fields: Iterable[tuple[bytes, bytes]]) -> bytes:
    """As plain literals, so that blocks can be joined, and sent again on any connection."""
    return b"".join(b"\0" + literal(name) + literal(value) for name, value in fields)


def literal(text: bytes) -> bytes:
    return bytes(encode_integer(len(text), 7)) + text


class HeaderReader:
    """Decodes one connection's blocks. hpack's own loop takes as long as a small call."""

    def __init__(self) -> None:
        self._table = HeaderTable()

    def read(self, block: bytes) -> Headers:
        """Raises `ProtocolError`."""
        fields, size, end = {}, 0, len(block)
        try:
            position = self._resize(block)
            while position < end:
                if _FIRST_DYNAMIC <= (first := block[position]) < 0xFF:  # Most are.
                    name, value = self._table.dynamic_entries[first - _FIRST_DYNAMIC]
                    position += 1
                elif _FIRST_STATIC <= first < _FIRST_DYNAMIC:
                    name, value = _STATIC[first - _FIRST_STATIC]
                    position += 1
                else:
                    name, value, position = self._field(block, position)
                fields[name] = value
                if (size := size + len(name) + len(value) + _FIELD_BYTES) > MAX_BYTES:
                    raise too_large()
        except (hpack.HPACKError, IndexError) as error:
            raise ProtocolError("a header block is damaged", Reason.COMPRESSION_ERROR) from error
        return fields

    def _resize(self, block: bytes) -> int:
        """A block may start with new sizes for the table. Returns where its fields start."""
        position = 0
        while position < len(block) and block[position] & 0xE0 == _RESIZE:
            size, position = _integer(block, position, 5)
            if size > HeaderTable.DEFAULT_SIZE:
                raise hpack.InvalidTableSizeError
            self._table.maxsize = size
        return position

    def _field(self, block: bytes, position: int) -> tuple[bytes, bytes, int]:
        first = block[position]
        if first & _INDEXED:
            index, position = _integer(block, position, 7)
            return *self._table.get_by_index(index), position
        if first & 0xE0 == _RESIZE:
            raise hpack.InvalidTableSizeError
        index, position = _integer(block, position, 6 if first & _TO_INDEX else 4)
        if index:
            name = self._table.get_by_index(index)[0]
        else:
            name, position = _string(block, position)
        value, position = _string(block, position)
        if first & _TO_INDEX:
            self._table.add(name, value)
        return name, value, position


def _integer(block: bytes, position: int, bits: int) -> tuple[int, int]:
    """With the position after it."""
    most = (1 << bits) - 1
    if (number := block[position] & most) < most:
        return number, position + 1
    number, count = decode_integer(block[position : position + _LONGEST_INTEGER], bits)
    return number, position + count


def _string(block: bytes, position: int) -> tuple[bytes, int]:
    size, start = _integer(block, position, 7)
    if len(text := block[start : start + size]) < size:
        raise IndexError
    if block[position] & _HUFFMAN:
        text = _known_text(text) if size <= _LONGEST_KEPT else decode_huffman(text)
    return text, start + size


# Some clients never index a field that seldom changes, such as the path.
_known_text = lru_cache(maxsize=256)(decode_huffman)


def too_large() -> ProtocolError:
    return ProtocolError(f"the metadata is over {MAX_BYTES} bytes", Reason.ENHANCE_YOUR_CALM)
