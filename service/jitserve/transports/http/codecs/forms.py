"""Reads `multipart/form-data`."""

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from jitserve.wire.datatypes import Buffer
from jitserve_engines.errors import InputError, TooLargeError

MAX_FIELDS = 1024

_PIECE = 1 << 18
_MOST_HEADER_BYTES = 512 << 10  # Of all fields together. They are slow to parse.


def read_form(body: Buffer, content_type: bytes) -> dict[str, list[bytes]]:
    """The contents of its files and fields, by name."""
    form = _Form()
    try:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise FormParserError("its Content-Type has no boundary")
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": form.add_to_header,
                "on_header_value": form.add_to_value,
                "on_header_end": form.end_header,
                "on_part_data": form.add_to_part,
                "on_part_end": form.end_part,
                "on_end": form.end,
            },
        )
        for start in range(0, len(body), _PIECE):
            parser.write(bytes(body[start : start + _PIECE]))
        if not form.is_complete:
            raise FormParserError("it is cut off")
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"the body is not a valid multipart form: {error}.") from None
    return form.fields


class _Form:
    def __init__(self) -> None:
        self.fields: dict[str, list[bytes]] = {}
        self.is_complete = False
        self._count = self._header_bytes = 0
        self._header = self._value = self._name = b""
        self._pieces: list[bytes] = []

    def add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def add_to_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def end_header(self) -> None:
        self._header_bytes += len(self._header) + len(self._value)
        if self._header_bytes > _MOST_HEADER_BYTES:
            raise TooLargeError(
                f"the form's fields have over {_MOST_HEADER_BYTES} bytes of headers."
            )
        if self._header.lower() == b"content-disposition":
            self._name = parse_options_header(self._value)[1].get(b"name", b"")
        self._header = self._value = b""

    def add_to_part(self, data: bytes, start: int, end: int) -> None:
        self._pieces.append(data[start:end])

    def end_part(self) -> None:
        self._count += 1
        if self._count > MAX_FIELDS:
            raise TooLargeError(f"the form has more than {MAX_FIELDS} fields. Send fewer.")
        name = self._name.decode(errors="replace")
        self.fields.setdefault(name, []).append(b"".join(self._pieces))
        self._name, self._pieces = b"", []

    def end(self) -> None:
        self.is_complete = True
