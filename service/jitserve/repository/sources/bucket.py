"""What object stores share. A key means what the same path would in a folder."""

import re
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from jitserve.repository.scanning.omissions import CODE_FILE
from jitserve.repository.sources.download import Download
from jitserve.repository.sources.mirror import Mirror, link
from jitserve.repository.sources.mirrored import Mirrored, inside, is_hidden
from jitserve.repository.sources.registry import ARCHIVE_NAME
from jitserve.settings import SourceSettings
from jitserve.tasks.files import is_task_file
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.settings_file import is_settings_name
from jitserve_engines.formats.versions import is_version

Listing = Mapping[str, str]
"""For each key, a tag that changes when its object does."""

# What training leaves beside a model. It is large, or changes all the time.
_NEVER_LOADED = re.compile(r".*(\.(log|pdopt|pdstates)|/(events\.out\.tfevents|vdlrecords)[^/]*)")
_SETTLE_SECONDS = 1
_MOST_ROUNDS = 5


class Bucket(Mirrored):
    poll_seconds = 3

    def __init__(self, text: str, endpoint: str, settings: SourceSettings) -> None:
        scheme, _, rest = text.strip().partition("://")
        if not (found := re.fullmatch(r"([\w.-]+)(?:/+([^?]*))?", rest, re.ASCII)):
            raise LoadError(f"expected {scheme}://BUCKET/PATH, with no credentials and no query.")
        self._bucket, self._key = found[1], (found[2] or "").rstrip("/")
        place = f"{self._bucket}/{self._key}".rstrip("/")
        location = f"{scheme.lower()}://{place}"
        super().__init__(location, place, Mirror(location, endpoint), settings)

    @abstractmethod
    def _objects(self, prefix: str, deep: bool) -> Iterator[tuple[str, str]]:
        """Each key and its tag, from all pages. Without `deep`, none that has a further slash."""

    @abstractmethod
    def _exists(self, key: str) -> bool: ...

    @abstractmethod
    def _copy(self, key: str, tag: str, file: Download) -> None:
        """It fails if the object no longer has that tag."""

    def _update(self, state: Any) -> None:
        before: Listing = state or {}
        listing = self._ask(self._listing)
        for _ in range(_MOST_ROUNDS):
            if listing == before:
                return
            self._confirm_removals(before, listing)
            blobs = {key: self._object(key, tag) for key, tag in listing.items()}
            time.sleep(_SETTLE_SECONDS if before else 0)  # A version arrives object by object.
            later = self._ask(self._listing)
            if _changed_folders(before, listing).isdisjoint(_changed_folders(listing, later)):
                self._publish(blobs, listing)
                return
            listing = later
        raise LoadError("its objects keep changing.")

    def _listing(self) -> Listing:
        key = self._key
        if ARCHIVE_NAME.fullmatch(key):
            found = {name: tag for name, tag in self._objects(key, deep=False) if name == key}
        else:
            found = self._files(f"{key}/" if key else "", deep=True)
            if key and (not found or is_version(PurePosixPath(key).name)):
                found |= self._beside(key, is_folder=bool(found))
        if not found:
            raise LoadError("there is no object at or below that key.")
        folders = {str(folder) for name in found for folder in PurePosixPath(name).parents}
        return {name: tag for name, tag in found.items() if name not in folders}

    def _files(self, prefix: str, deep: bool) -> dict[str, str]:
        return {
            key: tag
            for key, tag in self._objects(prefix, deep)
            if not (key.endswith("/") or is_hidden(key[len(prefix) :]))
            and not _NEVER_LOADED.fullmatch(f"/{key}")
        }

    def _beside(self, key: str, is_folder: bool) -> dict[str, str]:
        """The files of a prefix, and those that it or a version shares with its folder."""
        folder = key[: key.rfind("/") + 1]
        stem = key[len(folder) :].partition(".")[0]
        names = {name[len(folder) :]: tag for name, tag in self._files(folder, deep=False).items()}
        own = [] if is_folder else [name for name in names if name.partition(".")[0] == stem]
        shared = [n for n in names if is_settings_name(n) or is_task_file(n) or n == CODE_FILE]
        return {folder + name: names[name] for name in own + shared} if own or is_folder else {}

    def _confirm_removals(self, before: Listing, listing: Listing) -> None:
        """A listing may be short without saying so, and that must not unload a model."""
        for key in sorted(before.keys() - listing.keys()):
            if self._ask(partial(self._exists, key)):
                raise LoadError(f"its listing is incomplete: it lacks {key}, which is there.")

    def _object(self, key: str, tag: str) -> Path:
        label = f"{self.location.partition('://')[0]}://{self._bucket}/{key}"
        return self._blob(label, tag, partial(self._copy, key, tag))

    def _publish(self, blobs: Mapping[str, Path], listing: Listing) -> None:
        if ARCHIVE_NAME.fullmatch(self._key):
            self._unpack(blobs[self._key], listing)
            return
        with self._mirror.new_tree(listing) as tree:
            for key, blob in blobs.items():
                link(tree / inside(f"{self._bucket}/{key}"), blob)


def _changed_folders(first: Listing, second: Listing) -> set[str]:
    return {key.rpartition("/")[0] for key, _ in first.items() ^ second.items()}
