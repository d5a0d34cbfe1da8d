"""A file in a JSON body: bare base64, or a URL that the server fetches."""

import binascii
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, PlainValidator, WithJsonSchema

_URL = re.compile(r"\s*[a-zA-Z][a-zA-Z0-9+.-]{0,15}://")
_DATA_URL = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


@dataclass
class File:
    content: bytes = b""
    url: str | None = None
    """Where `content` comes from. It is fetched before the call's `inputs` are asked for."""


def from_base64(text: Any) -> bytes:
    """Also in lines, without padding, in the alphabet for URLs, or as a browser's data URL."""
    if not isinstance(text, str):
        raise ValueError("it should be a file in base64")
    prefix = _DATA_URL.match(text)
    try:
        letters = text[prefix.end() if prefix else 0 :].encode("ascii")
        letters = letters.translate(_FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
        return binascii.a2b_base64(letters + b"=" * (-len(letters) % 4), strict_mode=True)
    except ValueError:
        raise ValueError("it should be a file in base64") from None


def _read_file(text: Any) -> File:
    if isinstance(text, str) and _URL.match(text):
        return File(url=text.strip())
    return File(from_base64(text))


FileField = Annotated[
    File,
    PlainValidator(_read_file),
    WithJsonSchema({"type": "string", "description": "Base64, or a URL on one of --url-hosts"}),
]


def files_to_fetch(call: BaseModel) -> Iterator[File]:
    return (value for _, value in call if isinstance(value, File) and value.url is not None)
