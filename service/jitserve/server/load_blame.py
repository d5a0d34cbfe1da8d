"""Decides whether a load is to blame for the death of the worker that it was in."""

from collections import Counter

from jitserve.core.crashes import Crash
from jitserve.repository.loads import Load
from jitserve_engines.errors import LoadError

_MOST_DEATHS = 4


class LoadBlame:
    def __init__(self) -> None:
        self._deaths: Counter[int] = Counter()  # By load: those that nothing else explains.

    def suspects(self, load: Load) -> bool:
        """Such loads should be tried one at a time, so that another death names the culprit."""
        return load.id in self._deaths

    def note(self, load: Load, crash: Crash) -> None:
        """Raises `LoadError` if it must not be tried again."""
        loading = {work.load_id for work in crash.suspects if not work.function}
        if crash.culprit is not None and load.id not in loading:
            return
        self._deaths[load.id] += 1
        deaths = self._deaths[load.id]
        if crash.culprit is not None and not load.is_restore:  # One that has served gets two tries.
            raise LoadError(f"it crashed the worker that was loading it ({crash.cause}).")
        if deaths >= (2 if loading <= {load.id} else _MOST_DEATHS):
            raise LoadError(f"{deaths} workers died while loading it ({crash.cause}).")

    def forget(self, load: Load) -> None:
        self._deaths.pop(load.id, None)
