"""Where calls wait for a version that is not in memory."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import monotonic

from jitserve.core.catalog import Catalog
from jitserve.core.demands import Demand, Need, Usage, Use, VersionKey
from jitserve.core.served import ServedVersion
from jitserve.settings import Settings
from jitserve_engines.errors import DeadlineError, Error, UnavailableError

Resume = Callable[[ServedVersion | None], None]
"""Takes the version, or None if it is no longer served and another must be chosen."""

_CALLS, _BYTES = range(2)


@dataclass(eq=False)
class Wait:
    """It ends in one call of `resume` or of `fail`, unless it is cancelled."""

    version: ServedVersion
    need: Need
    resume: Resume
    fail: Callable[[Exception], None]
    nbytes: int = 0
    leased: Callable[[], Iterable[ServedVersion]] = tuple
    """What its request keeps in memory meanwhile."""
    since: float = field(default_factory=monotonic)
    room: "WaitingRoom | None" = None

    def cancel(self) -> None:
        if self.room is not None:
            self.room.remove(self)

    def give_up(self, error: Exception) -> None:
        if self.room is not None:
            self.room.remove(self)
            self.fail(error)


class WaitingRoom:
    """Use it only on the event loop. The supervisor reads `usage` once it is told of a demand."""

    def __init__(self, settings: Settings, catalog: Catalog, report: Callable[[], None]) -> None:
        self._settings = settings
        self._catalog = catalog
        self._report = report
        self._waits: dict[VersionKey, dict[Wait, None]] = {}

    def add(self, wait: Wait) -> Wait:
        """Raises `UnavailableError` for a call from outside that is beyond the limits on queues."""
        if wait.need is Need.CALL:
            self._check_room(wait)
        waits = self._waits.setdefault(_key(wait.version), {})
        if not any(each.need is wait.need for each in waits):
            self._report()
        waits[wait], wait.room = None, self
        _count(wait, 1)
        if not self._catalog.serves(wait.version):  # It was replaced while a body arrived.
            asyncio.get_running_loop().call_soon(self.follow)
        return wait

    def remove(self, wait: Wait) -> None:
        waits = self._waits[key := _key(wait.version)]
        del waits[wait]
        if not waits:
            del self._waits[key]
        wait.room = None
        _count(wait, -1)

    async def wait_for(self, version: ServedVersion, need: Need, seconds: float) -> ServedVersion:
        """What serves in its place then, or itself if nothing does. Raises `Error`."""
        outcome: asyncio.Future[ServedVersion | None] = asyncio.get_running_loop().create_future()
        wait = self.add(Wait(version, need, outcome.set_result, outcome.set_exception))
        try:
            await asyncio.wait([outcome], timeout=seconds)
        finally:
            wait.cancel()
        if not outcome.done():
            raise DeadlineError(f"model '{version.model}' did not load within {seconds:.3g} s.")
        return outcome.result() or version

    async def open(self, name: str, version: str | None) -> None:
        """Make sure that a version's functions and attributes are known. That is no use of it."""
        while (unopened := self._unopened(name, version)) is not None:
            await self.wait_for(unopened, Need.OUTLINE, self._settings.timeout)

    def follow(self) -> None:
        """For when the catalog has changed. Calls lease their version before anything else runs."""
        for name, number in list(self._waits):
            model = self._catalog.models.get(name)
            version = model.versions.get(number) if model else None
            if version is None and model is not None and model.state == "loading":
                continue
            for wait in list(self._waits.get((name, number), ())):
                if wait.room is not None and (version is None or _meets(version, wait.need)):
                    self.remove(wait)
                    _resume(wait, version)
        if self._waits:
            self._report()

    def refuse(self, key: VersionKey, reason: str) -> None:
        for wait in list(self._waits.get(key, ())):
            wait.give_up(UnavailableError(reason))

    def usage(self) -> Usage:
        waits = [(key, wait) for key, each in self._waits.items() for wait in each]
        oldest = {(key, wait.need): wait.since for key, wait in reversed(waits)}
        resident = (each for each in self._catalog.versions() if each.dormancy is None)
        return Usage(
            [Demand(need, since, key) for (key, need), since in oldest.items()],
            {each.load_id: _use(each) for each in resident},
            frozenset(each.load_id for _, wait in waits for each in wait.leased()),
            frozenset(self._catalog.draining),
        )

    def _unopened(self, name: str, version: str | None) -> ServedVersion | None:
        try:
            found = self._catalog.split_name(name)[0].version(version)
        except Error:  # Whoever asks meets it again, and answers in its own way.
            return None
        return None if found.is_opened else found

    def _check_room(self, wait: Wait) -> None:
        """As in a function's queue, the first call always has room."""
        assert wait.version.dormancy is not None
        calls, nbytes = wait.version.dormancy.waiting.totals()
        limits = self._settings
        if calls and (calls >= limits.max_queue or nbytes + wait.nbytes > limits.max_queue_bytes):
            raise UnavailableError(
                f"'{wait.version.model}' is overloaded: {calls:.0f} calls are waiting for it to "
                "load. Try again shortly."
            )


def _key(version: ServedVersion) -> VersionKey:
    return version.model, int(version.name)


def _meets(version: ServedVersion, need: Need) -> bool:
    return version.is_opened if need is Need.OUTLINE else version.dormancy is None


def _resume(wait: Wait, version: ServedVersion | None) -> None:
    try:
        wait.resume(version)
    except Exception as error:
        wait.fail(error)


def _count(wait: Wait, sign: int) -> None:
    assert wait.version.dormancy is not None
    if wait.need is Need.CALL:
        own = wait.version.dormancy.waiting.own
        own[_CALLS] += sign
        own[_BYTES] += sign * wait.nbytes


def _use(version: ServedVersion) -> Use:
    functions = version.functions.values()
    ends = (each.last_at for function in functions for each in function.statistics.values())
    return Use(max(ends), bool(version.leases) or any(each.is_running for each in functions))
