"""Closes a version that no longer serves, once its last call has ended."""

import asyncio
import gc

from jitserve.core.served import ServedVersion
from jitserve.system.background import in_daemon_thread
from jitserve_engines.runtime.memory import release_heap

_POLL_SECONDS = 0.05


async def drain(holder: list[ServedVersion]) -> None:
    """Takes the version in a list, so that it can let go of the last reference."""
    while holder[0].leases or any(each.is_running for each in holder[0].functions.values()):
        await asyncio.sleep(_POLL_SECONDS)
    _close_functions(holder[0])
    await in_daemon_thread(_free, holder)


def _close_functions(version: ServedVersion) -> None:
    for function in version.functions.values():
        function.close()


def _free(holder: list[ServedVersion]) -> None:
    while holder[0].on_close:
        holder[0].on_close.pop()()
    holder.clear()
    gc.collect()
    release_heap()
