"""The header by which a caller shortens its call's deadline."""

from jitserve.wire.quoting import quote
from jitserve_engines.errors import InputError

HEADER = b"x-request-timeout"


def parse_seconds(value: bytes) -> float:
    try:
        if (seconds := float(value)) > 0:
            return seconds
    except ValueError:
        pass
    text = quote(value.decode("latin-1"))
    raise InputError(f"X-Request-Timeout is {text}, expected a positive number of seconds.")
