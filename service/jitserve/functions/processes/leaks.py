"""Tells a call that asks for too much memory from a process that has leaked its share."""

import gc
import os
import resource

from jitserve_engines.runtime.memory import Pages


class Allowance:
    """What this process may take beyond its size now. The worker sets that limit."""

    def __init__(self) -> None:
        self._pages = Pages(os.getpid())
        self._start = self._pages.read().data

    def is_mostly_spent(self) -> bool:
        gc.collect()
        limit, data = resource.getrlimit(resource.RLIMIT_DATA)[0], self._pages.read().data
        return limit != resource.RLIM_INFINITY and data - self._start > limit - data
