"""One load of a version, as it travels between the supervisor and the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from jitserve.repository.scan import VersionSource
from jitserve.tasks.files import TaskFiles
from jitserve_engines.storage.store import SharedStore


@dataclass(frozen=True)
class LoadResult:
    """What the first worker made of the files."""

    functions: tuple[str, ...]
    platform: str
    seconds: float
    stores: Sequence[SharedStore]
    """Its compiled layer. Held open, it outlives the model's files, the cache and that worker."""
    sources: Mapping[Path, bytes]
    """Its Python files, by path."""
    examples: Mapping[str, int]
    """For each saved function that accepted any, which of the invented `candidates` that was."""
    task_files: TaskFiles
    """All that its task was recognised and built from."""
    role: str | None = None
    """Which part of another model it can be."""


@dataclass(frozen=True)
class Load:
    id: int
    model: str
    source: VersionSource
    table: IO[bytes]
    """Where the workers count for it."""
    result: LoadResult | None = None
    is_restore: bool = False
    """Whether it serves already, and a new worker is catching up."""

    @property
    def functions(self) -> tuple[str, ...]:
        return self.result.functions if self.result else ()

    @property
    def seconds(self) -> float:
        return self.result.seconds if self.result else 0.0
