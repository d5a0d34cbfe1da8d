"""Warms a version's engines. Only its first worker searches for inputs that they accept."""

from collections.abc import Sequence
from itertools import islice
from time import monotonic

import numpy as np

from jitserve.repository.loads import Load
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.runtime.trial_runs import warm
from jitserve_engines.tensors.inventing import candidates
from jitserve_engines.tensors.signature import Array

_SECONDS = 2.0  # For each engine.
_RESTORE_SECONDS = 0.25  # For a whole version, since connections may be waiting.


class Warmer:
    def __init__(self, load: Load) -> None:
        self.examples = dict(load.result.examples) if load.result else {}
        """For a `LoadResult`."""
        self._load = load
        self._spent = 0.0

    def warm(self, function: str, engines: Sequence[Engine]) -> list[Array] | None:
        """Takes its engine on each device. Returns inputs that it accepts, if any are known."""
        invented = candidates(engines[0].inputs)
        if self._load.result is None:
            example, *_ = [warm(engine, _SECONDS) for engine in engines]
            if example is not None:
                matches = (all(map(np.array_equal, each, example)) for each in invented)
                self.examples[function] = next(n for n, equal in enumerate(matches) if equal)
            return example
        if function not in self.examples:
            return None
        example = next(islice(invented, self.examples[function], None))
        for engine in engines:
            started = monotonic()
            seconds = _RESTORE_SECONDS - self._spent if self._load.is_restore else _SECONDS
            warm(engine, seconds, [example])
            self._spent += monotonic() - started
        return example
