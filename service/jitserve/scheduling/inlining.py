"""Which runs stay on the event loop.

A hop to a thread and back costs about 0.2 ms, so shorter runs do. Longer ones do too when nobody
else is waiting for the loop, or when a thread would only take the loop's own core.
"""

from time import monotonic

from jitserve.scheduling.batch import Batch
from jitserve.scheduling.pool import EnginePool
from jitserve.scheduling.queue import CallQueue
from jitserve_engines.runtime.engine import Run

SHORT_SECONDS = 0.0002
SECONDS_A_CALL = 0.00003
"""A batch may take so much more, since the loop spends about as long on each call anyway."""

_LONGEST_SECONDS = 0.008
_LONGEST_IN_AN_OVERLOAD = 0.014
_LONGEST_ON_A_THREAD = 0.03
_MOST_WAITING = 48


def quiet_run(seconds: float | None) -> Run | None:
    """For a batch that would take so long on all cores."""
    if seconds is None or seconds > _LONGEST_SECONDS:
        return None
    return Run(all_cores=seconds > SHORT_SECONDS / 2, waits=False)


def busy_run(pool: EnginePool, seconds: float | None, queue: CallQueue) -> Run | None:
    """For a batch that would take so long on one core. It gets no slot that a thread would not."""
    if seconds is None or not needs_no_thread(pool, seconds, queue):
        return None
    clones, cores = pool.slots, pool.cores.slots
    has_room = clones.busy < clones.size and cores.busy < cores.size
    if not has_room or clones.is_owed(queue.level) or cores.is_owed():
        return None
    return Run(all_cores=False, waits=False)


def needs_no_thread(pool: EnginePool, seconds: float, queue: CallQueue) -> bool:
    """In an overload, one longer run makes up a turn, and the refusals are then written together.

    A long queue of one request's calls stays on threads, since others may be waiting beside it.
    """
    longest = _LONGEST_SECONDS
    if is_long(queue):
        longest = 0 if queue.calls[-1].is_bulk else _LONGEST_IN_AN_OVERLOAD
    return seconds <= longest and pool.cores.has_busy_worker_on_each(monotonic())


def longest_in_a_backlog(pool: EnginePool, queue: CallQueue) -> float:
    """The seconds of a batch that is joined only to save the work around its runs."""
    if is_long(queue) and not pool.cores.has_busy_worker_on_each(monotonic()):
        return _LONGEST_ON_A_THREAD
    return _LONGEST_IN_AN_OVERLOAD


def is_long(queue: CallQueue) -> bool:
    return len(queue.calls) > _MOST_WAITING


def execute_in_slots(pool: EnginePool, batch: Batch) -> None:
    """So that other workers see the core and the clone as taken."""
    taken = pool.slots, pool.cores.slots
    for slots in taken:
        slots.acquire_extra()
    pool.execute_timed(batch)
    for slots in taken:
        slots.release()
        slots.offer()
