"""One source's place in the download cache.

    current -> trees/ID     swapped in one step, so that its files appear whole or not at all
    trees/ID/               unpacked files, or links to blobs
    blobs/KEY               a file that does not change keeps its identity, and is not loaded again
    blobs/KEY/              Python files, with links to those beside them

Several processes may share it, and one that only reads it needs no right to write.
"""

import contextlib
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jitserve.repository.scanning.omissions import CODE_FILE
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.settings_file import is_settings_name
from jitserve_engines.formats.versions import is_version
from jitserve_engines.storage import folders, locks

_STATE_FILE = ".state.json"
_SIZES_FILE = ".sizes.json"


class Mirror:
    def __init__(self, *identity: object) -> None:
        cache = folders.cache_folder()
        own = cache / "downloads" / _key(identity) if cache else None
        self._folder = own if own and _is_usable(own) else self._temporary_folder()
        self.current = self._folder / "current"

    @property
    def state(self) -> Any:
        """What the current tree was built with, or None."""
        try:
            return json.loads((self.current / _STATE_FILE).read_bytes())
        except (OSError, ValueError):
            return None

    def drop_damaged(self) -> bool:
        """Returns whether any file was missing or cut, as after someone has freed disk space."""
        try:
            sizes = json.loads((self.current / _SIZES_FILE).read_bytes())
        except (OSError, ValueError):
            return True
        files = {self.current / name: size for name, size in sizes.items()}
        damaged = [f for f, size in files.items() if not f.exists() or f.stat().st_size != size]
        for file in damaged:
            file.resolve().unlink(missing_ok=True)
        return bool(damaged)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Others wait meanwhile, and then find the work done."""
        with contextlib.suppress(OSError):  # Only a change needs to write.
            self._folder.mkdir(parents=True, exist_ok=True)
        with locks.exclusive(self._folder / "lock"):
            yield

    def blob(self, *identity: object) -> Path:
        """Where that file lies once it is whole."""
        (self._folder / "blobs").mkdir(parents=True, exist_ok=True)
        return self._folder / "blobs" / _key(identity)

    @contextlib.contextmanager
    def new_tree(self, state: Any) -> Iterator[Path]:
        """An empty folder, which becomes the current one unless the block raises."""
        tree = self._folder / "trees" / secrets.token_hex(8)
        tree.mkdir(parents=True)
        descriptor = os.open(tree, os.O_RDONLY)
        try:
            folders.hold(descriptor)  # Another process gives up waiting for the lock in the end.
            yield tree
            self._give_code_homes(tree)
            sizes = {str(file.relative_to(tree)): file.stat().st_size for file in files_in(tree)}
            (tree / _SIZES_FILE).write_text(json.dumps(sizes))
            (tree / _STATE_FILE).write_text(json.dumps(state))
            (tree / ".link").symlink_to(tree.relative_to(self._folder))
            earlier = self.current.resolve()
            (tree / ".link").replace(self.current)
        except BaseException:
            shutil.rmtree(tree, ignore_errors=True)
            raise
        finally:
            os.close(descriptor)
        with contextlib.suppress(OSError):
            self._keep_only({tree.name, earlier.name})  # A load may still be reading the earlier.

    def _give_code_homes(self, tree: Path) -> None:
        """Python finds its data by `Path(__file__).resolve().parent`, which a lone blob lacks."""
        links = (file for file in sorted(files_in(tree)) if file.is_symlink())
        blobs = {file: self._folder / "blobs" / file.readlink().name for file in links}
        for folder in sorted(file.parent for file in blobs if file.name == CODE_FILE):
            own = dict(_beside_code(folder, blobs))
            home = self.blob(*((str(name), blob.name) for name, blob in own.items()))
            for name, blob in own.items():
                if not (home / name).exists():
                    (_copy if name.suffix == ".py" else link)(home / name, blob)
                if name.suffix == ".py":
                    link(folder / name, home / name)

    def _keep_only(self, names: set[str]) -> None:
        for tree in (self._folder / "trees").iterdir():
            if tree.name not in names and not folders.is_held(tree):
                shutil.rmtree(tree)
        links = (file for file in files_in(self._folder / "trees") if file.is_symlink())
        used = {part for link in links for part in link.readlink().parts}
        for blob in (self._folder / "blobs").iterdir():
            if blob.name not in used:
                (shutil.rmtree if blob.is_dir() else os.unlink)(blob)

    def _temporary_folder(self) -> Path:
        self._private = next(folders.temporary_folders(), None)  # It is removed with its owner.
        if self._private is None:
            raise LoadError("no folder can take downloads. Set JITSERVE_CACHE_DIR to one.")
        return self._private.path


def link(place: Path, blob: Path) -> None:
    """The link is relative, so that the cache may be copied or mounted elsewhere."""
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)
    place.symlink_to(os.path.relpath(blob, place.parent))


def _beside_code(folder: Path, blobs: Mapping[Path, Path]) -> Iterator[tuple[Path, Path]]:
    """Not the settings or the versions, so that changing those loads no code again."""
    for file, blob in blobs.items():
        if folder in file.parents:
            name = file.relative_to(folder)
            if not (is_version(name.parts[0]) or is_settings_name(name.name)):
                yield name, blob


def _copy(place: Path, blob: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    Path(shutil.copyfile(blob, blob.with_name(f"{secrets.token_hex(8)}.part"))).replace(place)


def files_in(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def _key(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]


def _is_usable(folder: Path) -> bool:
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))  # noqa: PTH110
    return nearest == folder or os.access(nearest, os.W_OK)
