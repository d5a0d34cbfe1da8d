"""Runs an engine on invented inputs, within a time limit."""

import contextlib
import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

from jitserve_engines.errors import DeadlineError, InputError
from jitserve_engines.runtime.engine import Engine, Run
from jitserve_engines.tensors.inventing import SIZES, candidates
from jitserve_engines.tensors.signature import Array


def warm(
    engine: Engine, seconds: float, among: Iterable[list[Array]] | None = None
) -> list[Array] | None:
    """Run `engine` for at most about `seconds`, on the first inputs that it accepts.

    They are invented, unless `among` has them.
    Returns the inputs that ran, or None if it accepted none in time. Only a failing device raises.
    """
    with time_limit(seconds) as limit:
        for inputs in candidates(engine.inputs) if among is None else among:
            if limit.attempt(engine, inputs) is not None:
                limit.attempt(engine, inputs, all_cores=True)
                return inputs
    return None


def accepted_inputs(
    engine: Engine, sizes: Sequence[int] = SIZES, seconds: float = 10.0
) -> list[Array] | None:
    """The first invented inputs that `engine` accepts in time, if any."""
    with time_limit(seconds) as limit:
        tried = candidates(engine.inputs, sizes=sizes)
        return next((each for each in tried if limit.attempt(engine, each) is not None), None)


class TimeLimit:
    """Runs engines until a deadline, and stops the run that crosses it. See `time_limit`."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._run = Run()

    @property
    def expired(self) -> bool:
        return time.monotonic() >= self._deadline

    def attempt(
        self, engine: Engine, inputs: Sequence[Array], all_cores: bool = False
    ) -> list[Array] | None:
        """The outputs, or None if the inputs are refused or the time is up.

        The seed is fixed, so that a function that draws gives equal outputs for equal inputs.
        """
        self._run = Run(all_cores, seed=0, trial=True)
        if self.expired:
            return None
        try:
            return engine.run(inputs, self._run)
        except (InputError, DeadlineError):
            return None

    def expire(self) -> None:
        self._deadline = -math.inf
        self._run.cancel()


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[TimeLimit]:
    limit = TimeLimit(seconds)
    timer = threading.Timer(seconds, limit.expire)
    timer.daemon = True
    timer.start()
    try:
        yield limit
    finally:
        timer.cancel()
        timer.join()
