"""What a worker is started with."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from jitserve.core.access import Access
from jitserve.settings import Settings

LAST_REPLIES_SECONDS = 1
"""After the grace period, for the refusals to be sent."""


@dataclass(frozen=True)
class WorkerSetup:
    index: int
    settings: Settings
    access: Access
    module_path: Sequence[str]
    """The supervisor's `sys.path`, for what users' Python imports."""
    listeners: Mapping[str, socket.socket]
    """By the name of their transport."""
    table: IO[bytes]
    """Where the workers count connections and uploads."""
    sequences: tuple[IO[bytes], IO[bytes]]
    """The files of the `SequenceTable`."""
    wake_pipes: Sequence[IO[bytes]]
    own_wake_pipe: IO[bytes]
    """The end to read."""
