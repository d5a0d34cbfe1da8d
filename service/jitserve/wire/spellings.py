"""How JSON spells what it has no form for: bytes, and numbers that are not finite."""

import binascii
import contextlib
import math
import re
from typing import Any

from jitserve.wire.quoting import quote
from jitserve_engines.errors import InputError

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}

_DATA_URL = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def is_b64(value: Any) -> bool:
    """Whether it is TF Serving's form of bytes."""
    return type(value) is dict and value.keys() == {"b64"}


def decode_base64(text: str) -> bytes:
    """Also in lines, without padding, in the alphabet for URLs, or as a browser's data URL.

    Raises `ValueError`.
    """
    prefix = _DATA_URL.match(text)
    letters = text[prefix.end() if prefix else 0 :].encode("ascii")
    letters = letters.translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
    return binascii.a2b_base64(letters + b"=" * (-len(letters) % 4), strict_mode=True)


def from_base64(value: Any, place: str) -> Any:
    """An input's bytes, also from TF Serving's `{"b64": ...}`. What is no string stays as it is."""
    if is_b64(value):
        value = value["b64"]
    if not isinstance(value, str):
        return value
    with contextlib.suppress(ValueError):
        if (data := decode_base64(value)) or not value:
            return data
    raise InputError(f"input '{place}' is {quote(value)}, expected bytes in base64.")
