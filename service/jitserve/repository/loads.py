"""One load of a version, as it travels between the supervisor and the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from jitserve.core.demands import VersionKey
from jitserve.repository.outline import Outline
from jitserve.repository.scanning.scan import ScannedVersion
from jitserve.tasks.files import TaskFiles
from jitserve_engines.storage.store import SharedStore

NO_MEMORY = "there is not enough memory"
_LARGE_BYTES = 16 << 20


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
    task_refusal: str | None = None
    outline: Outline | None = None
    """Under `--model-memory`: what is said about it while it is dormant."""


@dataclass(frozen=True)
class Load:
    id: int
    model: str
    scanned: ScannedVersion
    table: IO[bytes] | None
    """Where the workers count for it, once it has been opened. It outlasts evictions."""
    result: LoadResult | None = None
    is_restore: bool = False
    """Whether it serves already, and a new worker or a call is waiting for it."""
    is_dormant: bool = False
    """Whether it serves without being in memory. Without a result, it has not been opened."""
    is_trial: bool = False
    """Whether only its result is wanted, which one worker can give."""
    file_bytes: int = 0
    """Under `--model-memory`: the size of its layer's files."""
    first_id: int | None = None
    """Under `--model-memory`: the id that its crashes are held against, across evictions."""
    ended_at: float = 0.0
    """When the workers had it, which is before any call could use it."""

    @property
    def is_large(self) -> bool:
        """Loading takes a few times its size for a moment, so large ones and workers take turns."""
        return self.file_bytes >= _LARGE_BYTES

    @property
    def key(self) -> VersionKey:
        return self.model, self.scanned.number

    @property
    def functions(self) -> tuple[str, ...]:
        return self.result.functions if self.result else ()

    @property
    def seconds(self) -> float:
        return self.result.seconds if self.result else 0.0
