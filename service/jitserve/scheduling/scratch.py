"""Decides when engines give back the working memory that they keep between runs."""

import asyncio
import logging
from dataclasses import dataclass
from time import monotonic

from jitserve.scheduling.pool import EnginePool
from jitserve_engines.runtime.ledger import TRIFLE_BYTES

log = logging.getLogger(__name__)

_AGAIN_SECONDS = 0.5
_SHORT_RUNS_BETWEEN_LOOKS = 32


@dataclass(frozen=True)
class ScratchPolicy:
    """A value of 0 turns that rule off."""

    idle_seconds: float = 0
    every_runs: int = 0
    above_bytes: int = 0


class ScratchKeeper:
    def __init__(self, policy: ScratchPolicy) -> None:
        self._policy = policy
        self._used: set[EnginePool] = set()
        self._unfinished: set[EnginePool] = set()
        self._dropping: dict[EnginePool, asyncio.Task[None]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def after_run(self, pool: EnginePool, is_short: bool = False) -> None:
        """A short run leaves next to nothing, so only some of those are measured."""
        policy, nbytes = self._policy, 0
        is_due = pool.runs_since_drop % _SHORT_RUNS_BETWEEN_LOOKS == 1
        if is_due or not is_short or 0 < policy.above_bytes <= TRIFLE_BYTES:
            pool.statistics.note_scratch(nbytes := pool.engine.scratch_bytes)
        if 0 < policy.every_runs <= pool.runs_since_drop:
            self.drop(pool, "runs")
        elif 0 < policy.above_bytes < nbytes:
            self.drop(pool, "size")
        self._used.add(pool)
        if policy.idle_seconds and self._timer is None:
            self._look_again(policy.idle_seconds)

    def give_back(self, wanted: int) -> None:
        """For a shortage of memory. The pools that have stood idle longest go first."""
        for pool in sorted(self._used, key=lambda pool: pool.last_run_at):
            if wanted > 0 and (nbytes := pool.engine.scratch_bytes) > TRIFLE_BYTES:
                self.drop(pool, "shortage")
                wanted -= 0 if pool.slots.held else nbytes

    def forget(self, pool: EnginePool) -> None:
        self._used.discard(pool)
        self._unfinished.discard(pool)

    def drop(self, pool: EnginePool, cause: str | None) -> "asyncio.Task[None]":
        """Without a `cause`, the drop is counted elsewhere."""
        if pool not in self._dropping:
            pool.runs_since_drop = 0
            self._dropping[pool] = asyncio.create_task(self._drop(pool, cause))
        return self._dropping[pool]

    async def _drop(self, pool: EnginePool, cause: str | None) -> None:
        try:
            await asyncio.to_thread(pool.engine.drop_scratch)
            pool.statistics.note_scratch(pool.engine.scratch_bytes)
            if cause is not None:
                pool.statistics.scratch_drops.add(cause)
            if pool.engine.scratch_bytes > TRIFLE_BYTES:  # Outputs still live in some of it.
                self._unfinished.add(pool)
                asyncio.get_running_loop().call_later(_AGAIN_SECONDS, self._drop_again, pool)
        except Exception:
            log.exception("could not drop scratch memory")
        finally:
            del self._dropping[pool]

    def _drop_again(self, pool: EnginePool) -> None:
        if pool in self._unfinished:
            self._unfinished.remove(pool)
            is_above = 0 < self._policy.above_bytes < pool.engine.scratch_bytes
            if is_above or not (pool.runs_since_drop or pool.slots.held):
                self.drop(pool, None)

    def _look_again(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._drop_idle)

    def _drop_idle(self) -> None:
        self._timer = None
        idle_since = monotonic() - self._policy.idle_seconds
        for pool in [each for each in self._used if each.last_run_at <= idle_since]:
            self._used.remove(pool)  # A busy pool comes back when its run ends.
            if not pool.slots.held:
                self.drop(pool, "idle")
        if self._used:
            self._look_again(max(0.05, min(pool.last_run_at for pool in self._used) - idle_since))
