"""A device's budget of cores, which all models and all workers share."""

import zlib
from collections import Counter
from time import monotonic, process_time

from jitserve.scheduling.shared import Table
from jitserve.scheduling.slots import Slots
from jitserve.scheduling.threads import Threads
from jitserve_engines.runtime.devices import Device

QUIET_SECONDS = 0.1
"""So long after calls last overlapped, one call may take all cores again."""

_HOLDER, _CHANGED_AT, _QUIET_FROM, _BUSY_UNTIL = range(4)
_BUSY_SHARE, _MEASURING_SECONDS = 0.65, 0.04
_SEVERAL = -1


class Cores:
    def __init__(self, device: Device, table: Table) -> None:
        self.device = device
        self.slots = Slots(device.cores, table)
        self.shadow_slots = Slots(max(1, device.cores // 4), table)
        """Beside `slots`, so that a shadow's run never keeps a caller's from starting."""
        self.threads = Threads(device.name, device.pin_thread)
        self.failure: str | None = None
        """Why the device left the rotation."""
        self._table = table
        self._functions: Counter[str] = Counter()  # This worker's runs, by function.
        self._measured = (0.0, 0.0)  # When, and this worker's processor time then.
        cells = table.gauges(4)
        self._own, self._busy_until = cells.own, cells.column(_BUSY_UNTIL)
        self._holders, self._changed_at, self._quiet_from = map(cells.column, range(3))

    @property
    def changed_at(self) -> float:
        """When a run last started or ended."""
        return max(self._changed_at)

    @property
    def has_one_holder(self) -> bool:
        """Whether all runs under way are of one function."""
        holders = set(self._holders) - {0}
        return len(holders) <= 1 and _SEVERAL not in holders

    def is_quiet(self, now: float) -> bool:
        """Whether nothing runs, and no runs of different workers have overlapped lately."""
        if (busy := self.slots.busy) > self.slots.held:
            self._own[_QUIET_FROM] = now + QUIET_SECONDS
        return not busy and now > max(self._quiet_from)

    def has_busy_worker_on_each(self, now: float) -> bool:
        """Whether each core has a worker that keeps it busy, so that a thread would find none."""
        if self._table.peers.count < self.device.cores:
            return False
        if (elapsed := now - self._measured[0]) >= _MEASURING_SECONDS:
            used = process_time()
            if used - self._measured[1] >= _BUSY_SHARE * elapsed:
                self._own[_BUSY_UNTIL] = now + 3 * _MEASURING_SECONDS
            self._measured = now, used
        return sum([now < until for until in self._busy_until]) >= self.device.cores

    def note_change(self, function: str, runs: int) -> None:
        """`runs` of that function have started on threads, or if negative have ended."""
        functions = self._functions
        functions[function] += runs
        if not functions[function]:
            del functions[function]
        if len(functions) == 1:
            self._own[_HOLDER] = 1 + zlib.crc32(next(iter(functions)).encode(errors="replace"))
        else:
            self._own[_HOLDER] = _SEVERAL if functions else 0
        self._own[_CHANGED_AT] = monotonic()
