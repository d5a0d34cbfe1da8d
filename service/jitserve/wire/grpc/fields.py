"""A protobuf message's outermost fields, read and written without copying their bytes."""

from collections.abc import Iterator

from jitserve.wire.datatypes import Buffer

_NUMBER, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED_64: 8, _FIXED_32: 4}


def tag_of(number: int) -> int:
    """For a field of strings, bytes or messages."""
    return number << 3 | _SIZED


def start_of_field(tag: int, size: int) -> bytes:
    """What goes before so many bytes. The field's number is under 16."""
    return varint(size, tag)


def varint(number: int, *before: int) -> bytes:
    start = [*before]
    while number > 127:
        start.append(number & 127 | 128)
        number >>= 7
    return bytes((*start, number))


def walk(data: Buffer) -> Iterator[tuple[int, int, int, int]]:
    """Each field's tag, where it starts, where its value does, and where it ends.

    The last may end beyond `data`. Raises `ValueError` for what is no field.
    """
    end = 0
    while (start := end) < len(data):
        tag, value = _number(data, start)
        if tag & 7 == _SIZED:
            size, value = _number(data, value)
            end = value + size
        elif tag & 7 == _NUMBER:
            end = _number(data, value)[1]
        elif tag & 7 in _FIXED_BYTES:
            end = value + _FIXED_BYTES[tag & 7]
        else:
            raise ValueError("unknown wire type")
        yield tag, start, value, end


def _number(data: Buffer, start: int) -> tuple[int, int]:
    """A varint, and where it ends."""
    number = 0
    for count, byte in enumerate(data[start : start + 10]):
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return number, start + count + 1
    raise ValueError("a number does not end")
