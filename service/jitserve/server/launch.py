"""Starts a server. It imports little, so that the workers start while the supervisor does."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Mapping, Sequence
from typing import IO

from jitserve.core.access import Access
from jitserve.output.log_relay import relay_output
from jitserve.server.listeners import listen
from jitserve.server.process import WorkerProcess
from jitserve.server.worker_setup import WorkerSetup
from jitserve.settings import Settings
from jitserve.system.open_files import allow_many_connections
from jitserve.system.shared_files import shared_file
from jitserve_engines.backends.gpu.names import is_gpu
from jitserve_engines.runtime.cgroups import memory_limit
from jitserve_engines.runtime.cores import usable_cores
from jitserve_engines.runtime.memory import private_bytes

log = logging.getLogger(__name__)

_UNMEASURED = (
    "this system has no /proc to measure memory by, so --max-memory bounds only what calls and "
    "loads under way reserve, and not loaded models or Python functions."
)
_CORES_A_WORKER = 2
_MEMORY_A_WORKER = 384 << 20  # An idle one takes a quarter of that.
_MOST_WORKERS = 8


def serve(paths: Sequence[str], settings: Settings) -> None:
    """Returns after a signal to stop. Raises `Error` if there is nothing to serve."""
    access = Access(settings)
    relays = relay_output()
    allow_many_connections()  # Or overload would reset connections instead of giving 503s.
    if settings.max_memory and not private_bytes():
        log.warning(_UNMEASURED)
    listeners = listen(settings)
    processes = [WorkerProcess() for _ in range(settings.workers or default_workers(settings))]
    try:
        from jitserve.repository.sources.registry import open_source
        from jitserve.server.supervisor import Supervisor

        setups = worker_setups(settings, access, listeners, len(processes))
        supervisor = Supervisor([open_source(path, settings) for path in paths], setups, relays)
        asyncio.new_event_loop().run_until_complete(supervisor.run(processes))
    finally:
        for process in processes:
            process.kill()


def default_workers(settings: Settings, cores: int | None = None) -> int:
    """docs/performance.md has the measurements behind it.

    A GPU would hold a copy of the weights for each. Users' Python would be imported for each, and
    its state split among them, though it reaches all cores from one.
    """
    if settings.allow_python or any(map(is_gpu, settings.devices)):
        return 1
    cores = cores or usable_cores()
    affordable = max(1, (settings.max_memory or memory_limit()) // _MEMORY_A_WORKER)
    if settings.model_memory:  # Idle workers must not take more than the models may.
        affordable = min(affordable, max(2, settings.model_memory // _MEMORY_A_WORKER))
    return min(max(2, cores // _CORES_A_WORKER), cores, affordable, _MOST_WORKERS)


def worker_setups(
    settings: Settings, access: Access, listeners: Mapping[str, socket.socket], count: int
) -> list[WorkerSetup]:
    table, sequences = shared_file(), (shared_file(), shared_file())
    readers, writers = zip(*(_pipe() for _ in range(count)), strict=True)
    return [
        WorkerSetup(index, settings, access, sys.path, listeners, table, sequences, writers, reader)
        for index, reader in enumerate(readers)
    ]


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    for end in (reader, writer):
        os.set_blocking(end, False)
    return os.fdopen(reader, "rb", 0), os.fdopen(writer, "wb", 0)
