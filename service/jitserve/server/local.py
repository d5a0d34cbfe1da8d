"""A repository served within this process, with no supervisor and no sockets."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from time import monotonic
from typing import IO, Any

from jitserve.core.access import Access
from jitserve.core.catalog import Catalog
from jitserve.core.control import Verdict
from jitserve.core.crashes import Crash
from jitserve.core.demands import Usage, VersionKey
from jitserve.core.request import Request
from jitserve.core.target import Target
from jitserve.repository.loads import Load
from jitserve.repository.manager import Repository
from jitserve.repository.scanning.scan import scan
from jitserve.repository.sources.source import Source
from jitserve.scheduling.cores import Cores
from jitserve.server.launch import worker_setups
from jitserve.server.supervisor_link import SupervisorLink
from jitserve.server.worker import Worker
from jitserve.settings import Settings
from jitserve.system.shared_files import shared_file
from jitserve_engines.errors import LoadError
from jitserve_engines.runtime.devices import Device


class _NoSupervisor(SupervisorLink):
    def __init__(self) -> None:
        self.pid = 0  # No process. The parent is a shell or any program, whose memory is its own.

    async def device_table(self, device: Device) -> IO[bytes]:
        return shared_file()

    def report_failure(self, cores: Cores) -> None:
        """The calls that it fails say so."""

    def report_crash(self, crash: Crash) -> None:
        """The calls that it fails say so."""

    def report_verdict(self, verdict: Verdict) -> None:
        """One command's calls are no rollout."""


class LocalServer:
    """Calls take the same path as a server's. It lasts as long as the process."""

    def __init__(self, source: Source, settings: Settings) -> None:
        """Returns once every model has been tried. Raises `LoadError` if the path is no model."""
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="jitserve-loop", daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(source, settings), self._loop).result()

    @property
    def catalog(self) -> Catalog:
        return self._worker.dispatcher.catalog

    def run(
        self, target: Target, inputs: Mapping[str, Any], seed: int | None = None
    ) -> Sequence[Any]:
        """The results of a function. It blocks, and any thread may call it. Raises `Error`."""
        outcome: Future[Sequence[Any]] = Future()
        self._loop.call_soon_threadsafe(self._submit, target, inputs, seed, outcome)
        return outcome.result()

    async def load(self, load: Load) -> Load:
        """For its repository, as `publish` is."""
        return replace(load, result=await self._worker.load(load))

    async def publish(self) -> None:
        self._worker.apply(self.repository.snapshot())

    def has_sequences(self, load_id: int) -> bool:
        return False

    async def usage(self) -> Sequence[Usage]:
        return [self._worker.usage()]

    def refuse(self, version: VersionKey, reason: str) -> None:
        self._worker.refuse(version, reason)

    async def _start(self, source: Source, settings: Settings) -> None:
        (setup,) = worker_setups(settings, Access(settings), listeners={}, count=1)
        self._worker = Worker(setup, _NoSupervisor())
        await self._worker.start()
        self.repository = Repository([source], self, settings.allow_python)
        await (await self.repository.start())
        if not self.repository.models:
            raise LoadError(source.problem or scan([source.root]).why_empty(source.location))

    def _submit(
        self, target: Target, inputs: Mapping[str, Any], seed: int | None, outcome: "Future[Any]"
    ) -> None:
        dispatcher = self._worker.dispatcher

        def reply(request: Request) -> None:
            if request.error is not None:
                outcome.set_exception(request.error)
            else:
                outcome.set_result(request.outputs)
                dispatcher.finish(request)

        now = monotonic()
        request = Request(target, reply, now, received_at=now, inputs=inputs, seed=seed)
        try:
            dispatcher.admit(request, 0)
            dispatcher.submit(request, target.function or "forward")
        except Exception as error:
            dispatcher.fail(request, error)
