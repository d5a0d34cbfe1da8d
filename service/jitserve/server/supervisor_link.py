"""A worker's end of its calls to the supervisor."""

import os
from collections.abc import Mapping
from typing import IO

from jitserve.core.control import OnDisk, Verdict
from jitserve.core.crashes import Crash
from jitserve.scheduling.cores import Cores
from jitserve.server.channel import Channel
from jitserve_engines.runtime.devices import Device


class SupervisorLink:
    """The `Control` of a worker."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.pid = os.getppid()

    async def load(self, model: str) -> None:
        await self._channel.call("load", model)

    async def unload(self, model: str) -> None:
        await self._channel.call("unload", model)

    async def drop_scratch(self, model: str) -> None:
        await self._channel.call("drop_scratch", model)

    async def on_disk(self) -> Mapping[str, OnDisk]:
        found: Mapping[str, OnDisk] = await self._channel.call("on_disk")
        return found

    async def device_table(self, device: Device) -> IO[bytes]:
        table: IO[bytes] = await self._channel.call("device_table", repr(device))
        return table

    def report_crash(self, crash: Crash) -> None:
        self._channel.notify("report_crash", crash)

    def report_verdict(self, verdict: Verdict) -> None:
        self._channel.notify("report_verdict", verdict)

    def report_demand(self) -> None:
        self._channel.notify("report_demand")

    def report_failure(self, cores: Cores) -> None:
        self._channel.notify("device_failed", cores.device.name, cores.failure)
