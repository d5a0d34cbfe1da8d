"""Each request's id: the caller's own if it is safe to repeat, or else a new one."""

import itertools
import re
import secrets

HEADER = b"x-request-id"

_SAFE = re.compile(rb"[\w.:/+=@-]{1,128}")
_PROCESS = secrets.token_hex(6)
_numbers = itertools.count(1)


def request_id(given: bytes | None) -> str:
    if given is not None and _SAFE.fullmatch(given):
        return given.decode()
    return f"{_PROCESS}-{next(_numbers)}"
