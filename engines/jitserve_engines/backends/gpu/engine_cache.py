"""Keeps TensorRT's built engines in the compile cache.

The provider names its files without regard to weights, and trusts half-written ones. So it gets a
folder of its own, whose files are copied to and from a store.
"""

import contextlib
from typing import Any

from jitserve_engines.storage import cache, folders
from jitserve_engines.storage.store import Store


class EngineCache:
    """Must live as long as the session that got its options. Without a key, it keeps nothing."""

    def __init__(self, key: str | None) -> None:
        self._key = key
        self._folder: folders.PrivateFolder | None = None
        self.facts: dict[str, Any] | None = None
        """What was kept with the engines, if there are any."""
        if key is not None and (parent := folders.cache_folder()) is not None:
            with contextlib.suppress(OSError):
                self._restore(folders.PrivateFolder(parent), cache.find(key))

    def options(self) -> dict[str, Any]:
        if self._folder is None:
            return {}
        return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(self._folder.path)}

    def keep(self, facts: dict[str, Any]) -> None:
        if self._folder is None or self.facts is not None:
            return
        paths = list(self._folder.path.iterdir())

        def fill(store: Store) -> None:
            files = {path.name: store.add(path.read_bytes()) for path in paths}
            store.seal({"files": files, "facts": facts})

        with contextlib.suppress(OSError):
            cache.build(self._key, fill)

    def _restore(self, folder: folders.PrivateFolder, store: Store | None) -> None:
        if store is not None:
            stored = store.view()
            for name, (offset, length) in store.manifest["files"].items():
                (folder.path / name).write_bytes(stored[offset:][:length].data)
            self.facts = store.manifest["facts"]
        self._folder = folder
