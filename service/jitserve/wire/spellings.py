"""How JSON spells what it has no form for: bytes, and numbers that are not finite."""

import binascii
import math
from typing import Any

from jitserve.wire.signature import quote
from jitserve_engines.errors import InputError

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}

_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def is_b64(value: Any) -> bool:
    """Whether it is TF Serving's form of bytes."""
    return type(value) is dict and value.keys() == {"b64"}


def from_base64(value: Any, place: str) -> Any:
    """Takes either alphabet, a data URL, and TF Serving's `{"b64": ...}`."""
    if is_b64(value):
        value = value["b64"]
    if not isinstance(value, str):
        return value
    text = value.partition(";base64,")[2] if value.startswith("data:") else value
    try:
        letters = text.encode("ascii").translate(_URL_SAFE, b" \t\r\n")
        if letters or not value:
            return binascii.a2b_base64(letters + b"=" * (-len(letters) % 4), strict_mode=True)
    except ValueError:
        pass
    raise InputError(f"input '{place}' is {quote(value)}, expected bytes in base64.")
