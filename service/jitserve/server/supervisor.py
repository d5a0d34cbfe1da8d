"""Runs a server from its first load to its last reply. It serves no request itself."""

import asyncio
import contextlib
import logging
import signal
import socket
from collections.abc import Mapping, Sequence

from jitserve.output.log_relay import Relay
from jitserve.repository.manager import Repository
from jitserve.repository.scanning.scan import scan
from jitserve.repository.sources.source import Source
from jitserve.repository.watch import watch
from jitserve.scheduling.sequence_table import SequenceTable
from jitserve.server.channel import ChannelClosed
from jitserve.server.fleet import Fleet
from jitserve.server.listeners import address_of
from jitserve.server.process import WorkerProcess
from jitserve.server.replication import Replication
from jitserve.server.worker_requests import WorkerRequests
from jitserve.server.worker_setup import LAST_REPLIES_SECONDS, WorkerSetup
from jitserve_engines.errors import LoadError

log = logging.getLogger(__name__)

_COUNT_SECONDS = 0.25


class Supervisor:
    def __init__(
        self, sources: Sequence[Source], setups: Sequence[WorkerSetup], relays: Sequence[Relay]
    ) -> None:
        self._relays = relays
        self._settings = setups[0].settings
        self._listeners: Mapping[str, socket.socket] = setups[0].listeners
        sequences = SequenceTable(setups[0].sequences, self._settings.max_sequences)
        self._replication = Replication(sources, self._settings, sequences)
        self._repository = self._replication.repository
        self._fleet = Fleet(setups, self._replication, WorkerRequests(self._replication))
        self._signals: asyncio.Queue[int] = asyncio.Queue()

    async def run(self, processes: Sequence[WorkerProcess]) -> None:
        """Returns after a signal to stop. Raises `Error` if there is nothing to serve."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGCHLD, self._fleet.reap)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._note_signal, number)
        serving = asyncio.create_task(self._serve(processes))
        signalled = asyncio.create_task(self._signals.get())
        await asyncio.wait([serving, signalled], return_when=asyncio.FIRST_COMPLETED)
        # A person at a terminal has no balancer to wait for.
        is_expected = signalled.done() and signalled.result() == signal.SIGTERM
        failure = serving.exception() if serving.done() else None
        serving.cancel()
        signalled.cancel()
        delay = self._settings.drain_delay if is_expected else 0
        seconds = self._settings.grace + LAST_REPLIES_SECONDS
        if failure is None:  # Or this line would stand between a mistake and its reader.
            log.info("stopping, within %g s", delay + seconds)
        await self._stop(delay, seconds)
        if failure is not None:
            raise failure

    def _note_signal(self, number: int) -> None:
        """Workers that got it too must hear of the stop before their ping is answered."""
        self._fleet.begin_stopping()
        self._signals.put_nowait(number)

    async def _serve(self, processes: Sequence[WorkerProcess]) -> None:
        """It listens while models load, so that probes can tell a slow start from a dead server."""
        await self._fleet.start(processes)
        first, *others = self._listeners
        scheme = "http" if self._settings.tls_cert is None else "https"
        url = f"{scheme}://{address_of(self._listeners[first])}"
        for name in others:
            log.info("%s is on %s", name, address_of(self._listeners[name]))
        log.info("listening on %s", url, extra={"fields": {"workers": len(processes)}})
        loading = await self._repository.start()
        following = watch(self._repository, everything=self._settings.watch)
        await asyncio.gather(
            self._announce_after(loading, url), following, self._count_dropped_lines()
        )

    async def _announce_after(self, loading: "asyncio.Task[None]", url: str) -> None:
        await loading
        while not self._settings.watch and not any(self._repository.serving()):
            if not any(model.status.loading for model in self._repository.models.values()):
                raise _nothing_to_serve(self._repository)
            await asyncio.sleep(0.1)  # A copy is in progress.
        with contextlib.suppress(ChannelClosed):
            await (await self._replication.least_busy()).call("announce", url)

    async def _count_dropped_lines(self) -> None:
        while self._relays:
            await asyncio.sleep(_COUNT_SECONDS)
            dropped = sum(relay.dropped_lines for relay in self._relays)
            if dropped != self._replication.processes.dropped_log_lines:
                self._replication.update_processes(dropped_log_lines=dropped)

    async def _stop(self, delay: float, seconds: float) -> None:
        self._fleet.begin_stopping()
        interrupted = asyncio.create_task(self._wait_for_ctrl_c())
        if self._replication.workers:
            await asyncio.wait([interrupted], timeout=delay)
        for listener in self._listeners.values():
            listener.close()
        stopping = asyncio.create_task(self._fleet.stop(0 if interrupted.done() else seconds))
        if not interrupted.done():
            interrupted.add_done_callback(lambda _: stopping.cancel())
        await asyncio.wait([stopping])
        interrupted.cancel()

    async def _wait_for_ctrl_c(self) -> None:
        while await self._signals.get() != signal.SIGINT:
            pass


def _nothing_to_serve(repository: Repository) -> LoadError:
    if repository.models or repository.unreadable:
        return LoadError("no model could be loaded; the causes are above.")
    if repository.left_out:
        return LoadError("found only Python functions. To serve them, add --allow-python.")
    paths = ", ".join(source.location for source in repository.sources)
    found = scan([source.root for source in repository.sources])
    if found.skipped:
        return LoadError(found.why_empty(paths))
    return LoadError(f"{found.why_empty(paths)} To wait for models, add --watch.")
