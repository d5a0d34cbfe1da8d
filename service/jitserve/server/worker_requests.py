"""The supervisor's end of the workers' calls."""

import logging
from collections.abc import Mapping
from typing import IO

from jitserve.core.control import OnDisk, Verdict
from jitserve.core.crashes import Crash
from jitserve.server.replication import Replication, on_all
from jitserve.system.shared_files import shared_file

log = logging.getLogger(__name__)


class WorkerRequests:
    """What workers may ask of the supervisor. `SupervisorLink` is their end of it."""

    def __init__(self, replication: Replication) -> None:
        self._replication = replication
        self._repository = replication.repository
        self._device_tables = replication.device_tables

    def ping(self) -> None:
        """The answer shows that the event loop turns."""

    async def load(self, model: str) -> None:
        await self._repository.load(model)

    async def unload(self, model: str) -> None:
        await self._repository.unload(model)

    async def on_disk(self) -> Mapping[str, OnDisk]:
        return await self._repository.on_disk()

    async def drop_scratch(self, model: str) -> None:
        workers = enumerate(self._replication.workers)
        await on_all(each.call("drop_scratch", model, n == 0) for n, each in workers)

    def report_demand(self) -> None:
        assert self._repository.residency is not None
        self._repository.residency.reconsider()

    def report_crash(self, crash: Crash) -> None:
        self._replication.note_crash("a process for Python functions", crash)

    def report_verdict(self, verdict: Verdict) -> None:
        self._repository.withdraw(verdict)

    def device_table(self, device: str) -> IO[bytes]:
        if device not in self._device_tables:
            self._device_tables[device] = shared_file()
        return self._device_tables[device]

    def device_failed(self, device: str, reason: str) -> None:
        if device not in self._replication.failed_devices:
            log.error("device %s has failed and is not used any more: %s", device, reason)
            self._replication.failed_devices[device] = reason
            self._repository.publish_soon()
