def read_request(data: bytes, /) -> tuple[bytes, dict[bytes, bytes], bytes] | None:
    """The URL, the headers by lower-case name, and the body, if `data` is exactly one request."""
