"""An archive or an ONNX file at an `http://` or `https://` URL."""

import base64
import contextlib
import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

import httpx

from jitserve.repository.sources.download import Digest, Download, download
from jitserve.repository.sources.failures import refusal
from jitserve.repository.sources.mirror import Mirror
from jitserve.repository.sources.mirrored import CONNECT_SECONDS, READ_SECONDS, Mirrored
from jitserve.settings import SourceSettings
from jitserve_engines.errors import LoadError

# A URL that is signed again still means the same file.
_SIGNING = re.compile(
    r"x-(amz|goog|oss)-.*|.*(signature|token|accesskeyid)|googleaccessid|authorization|expires"
    r"|policy|key-pair-id|sig|s[etpv]",
    re.IGNORECASE,
)
_PARAMETERS = re.compile(r"[?;&][^/]*=.*")  # In a path: a session, or a query that was mistyped.
_CONDITIONS = {"etag": "if-none-match", "last-modified": "if-modified-since"}
_DIGEST_HEADERS = (
    ("content-md5", "md5", r"^(\S+)"),
    ("x-goog-hash", "md5", r"md5=([^,\s]+)"),
    ("digest", "sha256", r"sha-256=([^,\s]+)"),
    ("repr-digest", "sha256", r"sha-256=:([^:]+)"),
    ("content-digest", "sha256", r"sha-256=:([^:]+)"),
)


class Web(Mirrored):
    poll_seconds = 30

    def __init__(self, text: str, settings: SourceSettings) -> None:
        url = self._url = _parsed(text.strip())
        self._pinned = _pinned_digest(url.fragment)
        path = _PARAMETERS.sub("", url.path)
        location = f"{url.scheme}://{url.netloc.decode()}{path}"
        query = [item for item in url.params.multi_items() if not _SIGNING.fullmatch(item[0])]
        place = "/".join(path.rstrip("/").split("/")[-2:]) or "model"
        mirror = Mirror(location, url.path, query, url.fragment)
        super().__init__(location, place, mirror, settings)

    def _update(self, state: object) -> None:
        if not (state and self._pinned):
            self._ask(lambda: self._get(state if isinstance(state, dict) else {}))

    def _get(self, known: Mapping[str, str]) -> None:
        """It asks with GET alone, since a URL is signed for one method."""
        conditions = {_CONDITIONS[name]: known[name] for name in _CONDITIONS if name in known}
        with get(self._url, conditions) as reply:
            state = {name: reply.headers[name] for name in _CONDITIONS if name in reply.headers}
            if reply.status_code == 304 or (state and state.items() <= known.items()):
                return
            blob = self._mirror.blob(self.location)
            download(blob, self.location, self._largest, lambda f: receive(reply, f, *self._pinned))
        with blob.open("rb") as file:
            state["sha256"] = hashlib.file_digest(file, "sha256").hexdigest()
        try:
            if state != known:  # Not every server can say whether a file has changed.
                self._publish(blob, state)
        finally:
            blob.unlink(missing_ok=True)

    def _publish(self, blob: Path, state: object) -> None:
        if self._place.suffix != ".onnx":
            self._unpack(blob, state)
            return
        with self._mirror.new_tree(state) as tree:
            (tree / self._place).parent.mkdir(exist_ok=True)
            blob.replace(tree / self._place)


@contextlib.contextmanager
def get(url: httpx.URL | str, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
    """A reply whose body is yet to be read. Credentials follow no redirect to another host."""

    def refuse_plain_text(request: httpx.Request) -> None:
        if request.url.scheme != "https" and httpx.URL(url).scheme == "https":
            raise LoadError("the server redirects from https:// to an address without TLS.")

    client = httpx.Client(
        timeout=httpx.Timeout(READ_SECONDS, connect=CONNECT_SECONDS),
        follow_redirects=True,
        event_hooks={"request": [refuse_plain_text]},
        headers={"accept-encoding": "identity"},
    )
    with client, client.stream("GET", url, headers=headers) as reply:
        if reply.status_code not in (200, 304):
            raise refusal(reply.status_code)
        yield reply


def receive(reply: httpx.Response, file: Download, *digests: Digest) -> None:
    size = reply.headers.get("content-length")
    file.expect(size and int(size), *digests, *_digests_in(reply.headers))
    for chunk in reply.iter_raw():  # Some servers call a .tar.gz a .tar with an encoding.
        file.write(chunk)


def _digests_in(headers: httpx.Headers) -> Iterator[Digest]:
    for name, algorithm, pattern in _DIGEST_HEADERS:
        if found := re.search(pattern, headers.get(name, ""), re.IGNORECASE):
            with contextlib.suppress(ValueError):  # Some servers put other things there.
                if len(value := base64.b64decode(found[1])) == (16 if algorithm == "md5" else 32):
                    yield Digest(algorithm, value.hex())


def _parsed(text: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL):
        if (url := httpx.URL(text)).host:
            return url
    raise LoadError("a URL is malformed. In a password, write / as %2F, ? as %3F and # as %23.")


def _pinned_digest(fragment: str) -> list[Digest]:
    if not fragment:
        return []
    if not (
        found := re.fullmatch(r"(sha256|sha512|md5)[=:]([0-9a-f]+)", unquote(fragment).lower())
    ):
        raise LoadError("a URL may end in #sha256=HEX, #sha512=HEX or #md5=HEX, but in no other #.")
    return [Digest(found[1], found[2])]
