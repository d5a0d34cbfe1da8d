"""Where a server is, and how to be let in. Mistakes are refused before anything is sent."""

import re
import ssl
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TypeAlias
from urllib.parse import quote

import httpx

from jitserve_engines.errors import InputError

Verify: TypeAlias = bool | str | PathLike[str] | ssl.SSLContext
"""Whether to check the server's certificate, or what to check it against."""

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def server_url(text: str, schemes: tuple[str, ...] = ("http", "https")) -> httpx.URL:
    """`host:port` means HTTP. A path is kept, for a server behind a proxy."""
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
        is_plain = not url.query and not url.fragment and 0 <= (url.port or 0) <= 65535
        if url.scheme in schemes and url.host and is_plain:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise InputError(f"the URL is {text!r}, expected one such as http://localhost:8000.")


def shown(url: httpx.URL) -> str:
    """Without its password, for messages and reports."""
    return str(url.copy_with(userinfo=b"")).rstrip("/")


def segment(name: str) -> str:
    """A name as one part of a path."""
    if not name:
        raise InputError("a model, version or attribute has an empty name.")
    text = quote(name, safe="", errors="replace")
    return text if text.strip(".") else text.replace(".", "%2E")


def model_path(api: str, model: str, version: str | int | None) -> str:
    path = f"/{api}/models/{segment(model)}"
    return path if version is None else f"{path}/versions/{segment(str(version))}"


def checked_headers(headers: Mapping[str, str] | None, api_key: str | None) -> dict[str, str]:
    """By lower-case name. Values may be secret, so no message shows one."""
    result = {name.lower(): value.strip() for name, value in (headers or {}).items()}
    if api_key:
        result["authorization"] = f"Bearer {api_key.strip()}"
    for name, value in result.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise InputError(f"header {name!r} has a character that HTTP does not allow there.")
    return result


def tls_context(verify: Verify) -> ssl.SSLContext:
    if isinstance(verify, ssl.SSLContext):
        return verify
    if isinstance(verify, bool):
        return httpx.create_ssl_context(verify=verify)
    try:
        return ssl.create_default_context(cafile=Path(verify))
    except OSError as error:
        raise InputError(f"cannot read PEM certificates from {verify}: {error}.") from error
