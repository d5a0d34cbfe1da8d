"""A file in a JSON body: bare base64, or a URL that the server fetches."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, PlainValidator, WithJsonSchema

from jitserve.wire.spellings import decode_base64

_URL = re.compile(r"\s*[a-zA-Z][a-zA-Z0-9+.-]{0,15}://")


@dataclass
class File:
    content: bytes = b""
    url: str | None = None
    """Where `content` comes from. It is fetched before the call's `inputs` are asked for."""


def _read_file(text: Any) -> File:
    if isinstance(text, str):
        if _URL.match(text):
            return File(url=text.strip())
        with contextlib.suppress(ValueError):
            return File(decode_base64(text))
    raise ValueError("it should be a file in base64")


FileField = Annotated[
    File,
    PlainValidator(_read_file),
    WithJsonSchema({"type": "string", "description": "Base64, or a URL on one of --url-hosts"}),
]


def files_to_fetch(call: BaseModel) -> Iterator[File]:
    return (value for _, value in call if isinstance(value, File) and value.url is not None)
