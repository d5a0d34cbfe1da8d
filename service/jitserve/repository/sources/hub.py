"""`hf://ORG/NAME[/PATH][@REV]`, with huggingface_hub's usual token and `HF_ENDPOINT`."""

import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from jitserve.repository.scanning.scan import Root
from jitserve.repository.sources.download import Digest, Download
from jitserve.repository.sources.failures import refusal
from jitserve.repository.sources.mirror import Mirror, link
from jitserve.repository.sources.mirrored import READ_SECONDS, Mirrored, inside, is_hidden
from jitserve.repository.sources.selection import fill_needed
from jitserve.repository.sources.web import get, receive
from jitserve.settings import SourceSettings
from jitserve_engines.errors import LoadError

# It reads these when it is imported. Its warnings would quote URLs.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")

from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

_FORM = re.compile(r"(?P<repo>[\w.-]+/[\w.-]+)(?P<below>/[^@?]*)?(@(?P<revision>[\w./+-]+))?")
_ALGORITHMS = {64: "sha256", 40: "sha1"}  # Of a large file, and of one that Git holds.


class Hub(Mirrored):
    poll_seconds = 30

    def __init__(self, text: str, settings: SourceSettings) -> None:
        if not (found := _FORM.fullmatch(text.strip().partition("://")[2])):
            raise LoadError("expected hf://ORG/NAME, then optionally /PATH and @REVISION.")
        self._repo, self._revision = found["repo"], found["revision"]
        self._allow_python = settings.allow_python
        location, below = f"hf://{found[0]}", found["below"] or ""
        mirror = Mirror(self._repo, below.strip("/"), self._revision or "main")
        super().__init__(location, self._repo + below, mirror, settings)

    @property
    def root(self) -> Root:
        """A model whose files are all in `onnx/` still has its repository's name."""
        is_nested = os.path.isdir(self.path / "onnx") or self.path.name == "onnx"  # noqa: PTH112
        return Root(self.path, self.name or (self._repo.partition("/")[2] if is_nested else None))

    def _update(self, state: Any) -> None:
        if state == [self._revision, self._allow_python]:  # A commit never changes.
            return
        info = self._ask(
            lambda: HfApi().model_info(self._repo, revision=self._revision, timeout=READ_SECONDS)
        )
        if state == (wanted := [info.sha, self._allow_python]):
            return
        names = [each.rfilename for each in info.siblings or () if not is_hidden(each.rfilename)]
        with self._mirror.new_tree(wanted) as tree:
            self._fill(tree, names, info.sha)

    def _fill(self, tree: Path, names: Iterable[str], commit: str | None) -> None:
        files = {tree / inside(f"{self._repo}/{name}"): name for name in names}

        def fetch(file: Path) -> None:
            link(file, self._file(files[file], commit))

        try:
            fill_needed(tree / self._place, files, fetch, self._allow_python)
        except LoadError as error:
            raise LoadError(str(error).replace(f"{tree}/", "hf://")) from None

    def _file(self, name: str, commit: str | None) -> Path:
        """Its own downloader would keep a second cache, and compare no digest."""
        url = hf_hub_url(self._repo, name, revision=commit)
        tag = self._ask(partial(get_hf_file_metadata, url)).etag or ""
        is_digest = len(tag) in _ALGORITHMS and re.fullmatch("[0-9a-f]+", tag)
        digests = [Digest(_ALGORITHMS[len(tag)], tag)] if is_digest else []

        def copy(file: Download) -> None:
            with get(url, build_hf_headers()) as reply:
                receive(reply, file, *digests)

        return self._blob(f"hf://{self._repo}/{name}", tag or commit, copy)

    def _refusal_in(self, error: Exception) -> LoadError | None:
        if isinstance(error, OfflineModeIsEnabled):
            return LoadError("HF_HUB_OFFLINE is set.")
        if isinstance(error, HfHubHTTPError):
            return refusal(
                error.response.status_code, error.response.headers.get("x-error-code", "")
            )
        return None
