"""Keeps the versions in memory within `--model-memory`: it hears the workers, and acts."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from time import monotonic
from typing import Protocol

from jitserve.core.demands import Demand, Need, Usage, VersionKey
from jitserve.output.byte_counts import human_bytes
from jitserve.repository.loads import Load
from jitserve.repository.on_demand.eviction import Admit, Occupant, next_move
from jitserve.repository.on_demand.sizes import layer_bytes, least_weight, weight_of
from jitserve.repository.scanning.scan import Obstacle, ScannedVersion
from jitserve.system.background import in_daemon_thread, start_task

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.03  # While somebody waits.
_SLOW_POLL_SECONDS = 0.25  # While the budget is passed.
_ROOM_SECONDS = 3.0
_NO_VERSION = "", 0  # A version may serve while new files for it load.


class Versions(Protocol):
    """Those of the repository."""

    def serving(self) -> Iterator[Load]: ...

    async def wake(self, dormant: Load, stays: bool) -> None:
        """Returns once the workers know the outcome. Unless it `stays`, it is only opened."""

    def evict(self, resident: Load) -> None: ...

    def give_up(self, load: Load, obstacle: Obstacle) -> None: ...


class Users(Protocol):
    """The workers."""

    async def usage(self) -> Sequence[Usage]: ...

    def has_sequences(self, load_id: int) -> bool: ...


class Residency:
    """Use it only on the supervisor's event loop."""

    def __init__(self, budget: int, versions: Versions, users: Users) -> None:
        self.budget = budget
        self._versions = versions
        self._users = users
        self._loading: dict[VersionKey, int] = {}  # With what each takes of the budget.
        self._leaving: dict[int, Occupant] = {}  # By the id of its load.
        self._visitor: Occupant | None = None
        self._visiting = asyncio.Lock()
        self._is_settled = asyncio.Event()
        self._measuring = asyncio.Lock()
        self._has_news = asyncio.Event()
        self._running: asyncio.Task[None] | None = None

    def reconsider(self) -> None:
        """For a new demand, or a change in what is served."""
        self._has_news.set()
        self._running = self._running or start_task(self._run())

    @contextlib.asynccontextmanager
    async def room_for(self, load: Load) -> AsyncIterator[None]:
        """For a load that no call has asked for. Idle versions make room for a large one first."""
        if not load.is_large:
            yield
            return
        async with self._visiting:
            self._visitor = Occupant(_NO_VERSION, self.weight(load), is_loading=True)
            self._is_settled.clear()
            self.reconsider()
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_ROOM_SECONDS):
                        await self._is_settled.wait()
                yield
            finally:
                self._visitor = None
                self.reconsider()

    def misfit(self, load: Load) -> Obstacle | None:
        """Why it could not be in memory even alone."""
        others = (each for each in self._versions.serving() if each.model != load.model)
        kept = sum(self.weight(each) for each in others if each.scanned.settings.resident)
        if (nbytes := self.weight(load)) > self.budget - kept:
            taken = f", of which resident models take {human_bytes(kept)}" if kept else ""
            return Obstacle(
                f"it can never fit: it needs {human_bytes(nbytes)} of memory, and --model-memory "
                f"is {human_bytes(self.budget)}{taken}."
            )
        return None

    async def file_bytes(self, scanned: ScannedVersion) -> int:
        """Of its layer. Which files those are matters only if all together weigh enough."""
        all_files = sum(size for _, _, size, _ in scanned.fingerprint)
        if all_files <= least_weight(scanned, self.budget):
            return all_files
        async with self._measuring:
            return await in_daemon_thread(layer_bytes, scanned)

    def weight(self, load: Load) -> int:
        return weight_of(load, self.budget)

    async def _run(self) -> None:
        while True:
            self._has_news.clear()
            try:
                pause = await self._look()
            except Exception:
                log.exception("could not keep the models within --model-memory")
                pause = _SLOW_POLL_SECONDS
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._has_news.wait()

    async def _look(self) -> float | None:
        """Returns when to look again without news, or None if nothing is left to do."""
        unheard = set(self._loading)  # Their callers may not show in the reports yet.
        reports = await self._users.usage()
        demands = [demand for report in reports for demand in report.demands]
        self._forget_the_freed(reports)
        loads = {each.key: each for each in self._versions.serving()}
        demands = [each for each in demands if self._is_open(each, loads, unheard)]
        self._open_for_outlines(demands, loads)
        calls = [each for each in demands if each.need is not Need.OUTLINE]
        occupants = self._make_moves(calls, loads, reports, unheard)
        is_freeing = any(each.is_leaving for each in occupants)
        if not is_freeing:
            self._is_settled.set()
        if demands or not self._is_settled.is_set():
            return _POLL_SECONDS
        return _SLOW_POLL_SECONDS if sum(o.nbytes for o in occupants) > self.budget else None

    def _is_open(
        self, demand: Demand, loads: Mapping[VersionKey, Load], unheard: set[VersionKey]
    ) -> bool:
        """Whether it still calls for a load. One that can never fit is failed here."""
        load = loads.get(demand.version)
        if load is None or not load.is_dormant:
            return False
        if demand.version in unheard or demand.version in self._loading:
            return False
        if (misfit := self.misfit(load)) is not None:
            self._versions.give_up(load, misfit)
        return misfit is None

    def _open_for_outlines(
        self, demands: Sequence[Demand], loads: Mapping[VersionKey, Load]
    ) -> None:
        called = {each.version for each in demands if each.need < Need.SHADOW}
        for key in {each.version for each in demands if each.need is Need.OUTLINE} - called:
            if loads[key].result is None:
                self._wake(loads[key], stays=False)

    def _make_moves(
        self,
        demands: Sequence[Demand],
        loads: dict[VersionKey, Load],
        reports: Sequence[Usage],
        unheard: set[VersionKey],
    ) -> list[Occupant]:
        """Returns what takes the budget afterwards."""
        sizes = {each.version: self.weight(loads[each.version]) for each in demands}
        blocked = {load_id for report in reports for load_id in report.blocked}
        resident = {key: load for key, load in loads.items() if not load.is_dormant}
        now = monotonic()
        staying = {
            key: self._occupant(load, reports, load.id in blocked, key in unheard)
            for key, load in resident.items()
            if key not in self._loading
        }
        while True:
            occupants = [
                *staying.values(),
                *filter(None, [self._visitor]),
                *(Occupant(key, n, is_loading=True) for key, n in self._loading.items()),
                *(replace(o, is_fixed=each in blocked) for each, o in self._leaving.items()),
            ]
            if (move := next_move(self.budget, occupants, demands, sizes, now)) is None:
                return occupants
            load = loads[move.version]
            if isinstance(move, Admit):
                self._wake(load, stays=True)
            else:
                self._leaving[load.id] = replace(staying.pop(load.key), since=now, is_leaving=True)
                self._versions.evict(load)

    def _occupant(
        self, load: Load, reports: Sequence[Usage], is_blocked: bool, is_new: bool
    ) -> Occupant:
        uses = [report.resident[load.id] for report in reports if load.id in report.resident]
        is_kept = load.scanned.settings.resident or self._users.has_sequences(load.id)
        return Occupant(
            load.key,
            self.weight(load),
            load.ended_at,
            max((use.last_at for use in uses), default=0.0),
            is_busy=any(use.is_busy for use in uses),
            is_fixed=is_kept or is_blocked,
            is_loading=is_new or len(uses) < len(reports),
        )

    def _forget_the_freed(self, reports: Sequence[Usage]) -> None:
        kept = {each for report in reports for each in (*report.resident, *report.draining)}
        self._leaving = {each: o for each, o in self._leaving.items() if each in kept}

    def _wake(self, load: Load, stays: bool) -> None:
        async def wake() -> None:
            try:
                await self._versions.wake(load, stays)
            finally:
                del self._loading[load.key]
                self.reconsider()

        self._loading[load.key] = self.weight(load) * stays
        start_task(wake())
