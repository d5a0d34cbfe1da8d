"""A worker: the parts of a server put together, and what the supervisor asks of them."""

import asyncio
import gc
import os
import pkgutil
import weakref
from collections.abc import Collection
from functools import partial

from jitserve.core.catalog import Catalog
from jitserve.core.demands import Usage, VersionKey
from jitserve.core.dispatcher import Dispatcher, Observer
from jitserve.core.sequences.lines import Lines
from jitserve.core.sequences.records import Records
from jitserve.core.sequences.steps import Sequences
from jitserve.core.snapshot import Snapshot, Update
from jitserve.functions.processes import process
from jitserve.repository.building.dormant import DormantVersions
from jitserve.repository.building.version_loader import VersionLoader
from jitserve.repository.loads import NO_MEMORY, Load, LoadResult
from jitserve.scheduling import running
from jitserve.scheduling.budget import Budget
from jitserve.scheduling.cores import Cores
from jitserve.scheduling.footprint import Footprint, ProcessMemory
from jitserve.scheduling.guests import Guests
from jitserve.scheduling.memory import Memory
from jitserve.scheduling.scheduler import Scheduler
from jitserve.scheduling.scratch import ScratchPolicy
from jitserve.scheduling.sequence_table import SequenceTable
from jitserve.scheduling.shared import Peers, Table
from jitserve.server.acceptor import Acceptor
from jitserve.server.announcement import announce
from jitserve.server.listeners import tls_context
from jitserve.server.supervisor_link import SupervisorLink
from jitserve.server.worker_setup import LAST_REPLIES_SECONDS, WorkerSetup
from jitserve.settings import Settings
from jitserve.system.background import in_daemon_thread
from jitserve.telemetry.access_log import log_request
from jitserve.transports import TRANSPORTS
from jitserve.transports.transport import Transport
from jitserve_engines.advice import install_advice
from jitserve_engines.backends.registry import parse_devices
from jitserve_engines.errors import Error, LoadError, ShortageError, TooLargeError
from jitserve_engines.runtime import ledger
from jitserve_engines.runtime.cgroups import memory_limit
from jitserve_engines.runtime.cores import usable_cores
from jitserve_engines.runtime.devices import Device


class Worker:
    """Its public methods are for the supervisor. Raises `Error` for settings it cannot serve."""

    def __init__(self, setup: WorkerSetup, supervisor: SupervisorLink) -> None:
        settings = self._settings = setup.settings
        parse_devices(settings.devices)
        self._setup = setup
        self._supervisor = supervisor
        self._peers = Peers(setup.index, setup.wake_pipes)
        self._table = self._peers.table(setup.table)
        limit = settings.max_memory or memory_limit()
        processes = Footprint(os.getpid()), ProcessMemory(supervisor.pid)
        budget = Budget(limit, usable_cores(), self._table, *processes)
        ledger.install(budget)
        self._memory = Memory(budget, self._table)
        self._memory.on_tick.append(Guests(budget, process.running).check)
        self._catalog = Catalog()
        shared = SequenceTable(setup.sequences, settings.max_sequences)
        lines = Lines(shared.tickets, settings, self._table)
        records = Records(shared, lines, settings, budget, self._table)
        self._memory.on_tick.append(records.tick)
        self.dispatcher = Dispatcher(
            settings,
            setup.access,
            self._catalog,
            supervisor,
            self._table,
            self._memory,
            Sequences(settings, setup.access, self._catalog, lines, records),
            _observers(settings),
        )
        policy = ScratchPolicy(settings.scratch_idle, settings.scratch_runs, settings.scratch_bytes)
        self._scheduler = Scheduler(policy, self._peers, self._memory, supervisor.report_failure)
        self._dormant = DormantVersions(settings, self._table) if settings.model_memory else None
        self._cores: dict[Device, Cores] = {}
        self._load_tables: weakref.WeakValueDictionary[int, Table] = weakref.WeakValueDictionary()
        self._transports: list[Transport] = []
        self._acceptors: list[Acceptor] = []

    async def start(self) -> None:
        setup, share = self._setup, max(1, usable_cores() // self._peers.count)
        asyncio.get_running_loop().add_reader(setup.own_wake_pipe.fileno(), self._wake_up)
        self.dispatcher.barrier.arrive()
        for kind in TRANSPORTS:
            if (listener := setup.listeners.get(kind.name)) is not None:
                tls = tls_context(self._settings, kind.alpn)
                transport: Transport = pkgutil.resolve_name(kind.home)(self.dispatcher, share)
                await transport.start()
                self._transports.append(transport)
                self._acceptors.append(Acceptor(listener, transport, tls, self._table))
        self._memory.start()
        gc.freeze()  # Collections need not walk all that the imports made.

    def accept(self) -> None:
        for acceptor in self._acceptors:
            acceptor.start()

    async def load(self, load: Load) -> LoadResult | None:
        if self._dormant is not None and load.is_dormant:
            self._catalog.add(load.id, self._dormant.make(load), load.first_id)
            return None
        names = load.scanned.settings.devices or self._settings.devices
        devices = parse_devices(names) if load.scanned.has_layer else []
        cores = [await self._cores_of(device) for device in devices]
        table = self._load_tables[load.id] = self._peers.table(load.table)
        loader = VersionLoader(load, table, cores, self.dispatcher, self._scheduler)
        work = running.Work(load.id, load.model, loader.version.name)
        loading = running.noted(work)(self._load_within_budget)
        result = await in_daemon_thread(partial(loading, loader))
        self._catalog.add(load.id, loader.version, load.first_id)
        return None if load.result else result

    def update(self, update: Update) -> None:
        self.apply(update.applied_to(self._catalog.snapshot))

    def apply(self, snapshot: Snapshot) -> None:
        self._catalog.apply(snapshot)
        self._memory.budget.footprint.root.expire()  # Other workers may share its weights now.
        self._memory.rouse()
        for cores in self._cores.values():
            cores.failure = cores.failure or snapshot.failed_devices.get(cores.device.name)
        self.dispatcher.waiting_room.follow()

    def usage(self) -> Usage:
        return self.dispatcher.waiting_room.usage()

    def refuse(self, version: VersionKey, reason: str) -> None:
        self.dispatcher.waiting_room.refuse(version, reason)

    async def drop_scratch(self, model: str, counted: bool) -> None:
        versions = self._catalog.model(model).versions.values()
        functions = [each for version in versions for each in version.functions.values()]
        await asyncio.gather(*(each.drop_scratch(counted) for each in functions))

    def announce(self, url: str) -> None:
        announce(self._settings, url, self._catalog)

    def forget_worker(self, index: int, current_loads: Collection[int]) -> None:
        """Free what a dead worker held in versions that drain. The supervisor did the rest.

        This may come late, so it must not touch a table that the replacement uses.
        """
        for load_id, table in list(self._load_tables.items()):
            if load_id not in current_loads:
                table.clear_gauges(index)
        self._peers.wake_up()

    def rebalance(self) -> None:
        for acceptor in self._acceptors:
            acceptor.rebalance()

    def begin_stopping(self) -> None:
        """Readiness turns off, and clients are asked to close their connections."""
        self._catalog.stopping = True

    async def drain(self) -> None:
        """Accept no more, and answer what was accepted, within the grace period."""
        for acceptor in self._acceptors:
            acceptor.stop()
        drains = [asyncio.create_task(transport.drain()) for transport in self._transports]
        if drains:
            await asyncio.wait(drains, timeout=self._settings.grace)
            self.dispatcher.refuse_unfinished()
            await asyncio.wait(drains, timeout=LAST_REPLIES_SECONDS)

    def close(self) -> None:
        self.dispatcher.refuse_unfinished()
        for transport in self._transports:
            transport.close()

    def _load_within_budget(self, loader: VersionLoader) -> LoadResult:
        budget, version = self._memory.budget, loader.version
        try:
            with budget.loading():
                result = loader.load()
        except (TooLargeError, ShortageError, MemoryError) as error:
            raise LoadError(f"{NO_MEMORY}: {error}".rstrip(": ")) from None
        kept = budget.keep(version.parameter_bytes // self._peers.count + loader.python_bytes)
        version.on_close.insert(0, kept.release)
        return result

    async def _cores_of(self, device: Device) -> Cores:
        if device not in self._cores:
            file = await self._supervisor.device_table(device)
            if device not in self._cores:  # Another load may have asked meanwhile.
                cores = self._cores[device] = Cores(device, self._peers.table(file))
                cores.failure = self._catalog.snapshot.failed_devices.get(device.name)
        return self._cores[device]

    def _wake_up(self) -> None:
        os.read(self._setup.own_wake_pipe.fileno(), 4096)
        self.dispatcher.barrier.arrive()
        self._peers.wake_up()


def _observers(settings: Settings) -> list[Observer]:
    observers: list[Observer] = [log_request] if settings.access_log else []
    if settings.traces is not None:
        try:
            from jitserve.telemetry.tracing import Tracing
        except ImportError as error:
            raise Error(f"--traces needs OpenTelemetry. {install_advice('otel')}") from error
        observers.append(Tracing(settings.traces))
    return observers
