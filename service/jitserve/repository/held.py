"""Versions that no longer serve, but are kept for the sequences that began on them."""

import asyncio
from collections.abc import Awaitable, Callable

from jitserve.repository.loads import Load
from jitserve.system.background import start_task

_POLL_SECONDS = 0.25


class HeldVersions:
    def __init__(
        self, is_needed: Callable[[int], bool], publish: Callable[[], Awaitable[None]]
    ) -> None:
        self.loads: dict[int, Load] = {}
        self._is_needed = is_needed
        self._publish = publish

    def take(self, load: Load | None) -> None:
        """Call it in the step of the loop in which the version stops serving."""
        if load is not None and load.scanned.settings.states:
            self.loads[load.id] = load
            start_task(self._keep(load.id))

    async def _keep(self, load_id: int) -> None:
        await self._publish()  # From here on, no worker starts a sequence on it.
        while load_id in self.loads and self._is_needed(load_id):
            await asyncio.sleep(_POLL_SECONDS)
        self.loads.pop(load_id, None)
        await self._publish()
