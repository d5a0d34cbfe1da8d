"""API keys."""

import base64
import hashlib
import hmac
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import SecretStr

from jitserve.settings import Settings
from jitserve_engines.errors import ForbiddenError, LoadError, UnauthorizedError
from jitserve_engines.text import decode_text

# What a template leaves around a missing value. `docker run --env-file` keeps the quotes.
_NO_KEY = re.compile(r"""[\s,"'\ufeff]*""")


class Access:
    """An admin key also does all that an API key does."""

    def __init__(self, settings: Settings) -> None:
        self._admins = _read_keys("admin", settings.admin_keys, settings.admin_keys_file)
        callers = _read_keys("api", settings.api_keys, settings.api_keys_file)
        self.is_guarded = bool(callers)
        self._callers = callers + self._admins

    def check(self, authorization: bytes | None, reads_only: bool = False) -> None:
        """A browser cannot send Bearer for a page, so reading takes the key as a password too."""
        if self.is_guarded and not _matches(_presented(authorization, reads_only), self._callers):
            raise _unauthorized(authorization)

    def identity(self, authorization: bytes | None) -> bytes:
        """The same for all calls with one key, and for all calls if none is needed."""
        return _presented(authorization, False) if self.is_guarded else b""

    def check_admin(self, authorization: bytes | None) -> None:
        if not self._admins:
            raise ForbiddenError(
                "routes that change state are off. Start the server with JITSERVE_ADMIN_KEYS."
            )
        key = _presented(authorization, False)
        if not _matches(key, self._callers):
            raise _unauthorized(authorization)
        if not _matches(key, self._admins):
            raise ForbiddenError("this key may not change the server's state. Use an admin key.")


def _unauthorized(authorization: bytes | None) -> UnauthorizedError:
    what = "has no API key" if authorization is None else "has a key that is not valid"
    return UnauthorizedError(f"the request {what}. Send 'Authorization: Bearer KEY'.")


def _presented(authorization: bytes | None, allow_basic: bool) -> bytes:
    scheme, _, value = (authorization or b"").strip().partition(b" ")
    if scheme.lower() == b"basic" and allow_basic:
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip() if scheme.lower() == b"bearer" else b""


def _matches(key: bytes, digests: Sequence[bytes]) -> bool:
    """Digests have one length and all are compared, so the time says nothing about a key."""
    digest = hashlib.sha256(key).digest()
    return sum(hmac.compare_digest(digest, known) for known in digests) > 0


def _read_keys(kind: str, listed: SecretStr | None, path: Path | None) -> list[bytes]:
    """Raises `LoadError` if either is given but holds no key, as when a secret was never set."""
    variable, keys = f"JITSERVE_{kind.upper()}_KEYS", []
    if listed is not None:
        lines = _without("# ", listed.get_secret_value().splitlines())  # A key may begin with #.
        parts = [part for line in lines for part in line.split(",")]
        keys += _some_keys(parts, variable)
    if path is not None:
        keys += _keys_in_file(path, f"--{kind}-keys-file or {variable}_FILE")
    return [hashlib.sha256(os.fsencode(key)).digest() for key in keys]


def _keys_in_file(path: Path, setting: str) -> list[str]:
    if not str(path).strip(". "):  # An empty path becomes ".".
        raise LoadError(f"{setting} is empty, so it holds no key. Name a file, or leave it out.")
    try:
        lines = decode_text(path.read_bytes()).splitlines()
    except (OSError, ValueError) as error:
        raise LoadError(f"cannot read keys from {path}: {error}.") from error
    return _some_keys(_without("#", lines), f"{path}, the file of {setting},")


def _without(comment: str, lines: Iterable[str]) -> list[str]:
    return [line for line in lines if not line.lstrip().startswith(comment)]


def _some_keys(candidates: Iterable[str], origin: str) -> list[str]:
    if keys := [each.strip() for each in candidates if not _NO_KEY.fullmatch(each)]:
        return keys
    raise LoadError(
        f"{origin} is given but holds no key. Put a key there, or leave the setting out to serve "
        "without such keys."
    )
