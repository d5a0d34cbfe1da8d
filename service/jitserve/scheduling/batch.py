"""Calls that run as one, and fail one by one."""

from collections.abc import Sequence
from itertools import accumulate
from time import monotonic

import numpy as np

from jitserve.scheduling import running
from jitserve.scheduling.call import Call, Execution
from jitserve_engines.errors import DeadlineError, DeviceError, InputError
from jitserve_engines.runtime import ledger
from jitserve_engines.runtime.engine import Engine, Run
from jitserve_engines.tensors.signature import Array


class Batch(Execution):
    """`execute` may run on any thread. It never raises: each call gets its outputs or its error."""

    __slots__ = (
        *("calls", "cpu_seconds", "engine", "error", "followers"),
        *("is_timed", "rows", "run", "verdict"),
    )

    def __init__(self, calls: list[Call], engine: Engine, device: str, run: Run | None) -> None:
        self.device, self.started_at, self.ended_at = device, 0.0, 0.0
        self.error: Exception | None = None
        """The last one that any of its calls got."""
        self.verdict: Exception | None = None
        """Why it was stopped, if its callers still wait."""
        self.calls = calls
        self.engine = engine
        if (seed := calls[0].seed) is not None:  # Calls that draw are never joined.
            run = run or Run(all_cores=False, waits=False)
            run.seed = seed
        self.run = run
        self.cpu_seconds = 0.0
        """Where the run stayed on one thread: its time without waiting for a core."""
        self.is_timed = True
        """False if it could have had `cpu_seconds`, but a run like it just had."""
        self.followers: Sequence[Batch] = ()
        """The batches that are lined up for the same clone. They are given all at once."""
        self.rows = 0
        for call in calls:
            call.execution = self
            self.rows += call.rows

    def execute(self) -> None:
        self.started_at = monotonic()
        note = running.begin(self.calls)
        self._execute(self.calls)
        running.end(note)
        self.ended_at = monotonic()

    def stop_if_unwanted(self) -> None:
        if self.run is not None and all(call.done is None for call in self.calls):
            self.run.cancel()

    def stop(self, verdict: Exception) -> None:
        self.verdict = verdict
        if self.run is not None:
            self.run.cancel()

    def _execute(self, calls: Sequence[Call]) -> None:
        try:
            if self.run is not None:
                self.run.memory = calls[0].memory if len(calls) == 1 else 0
            if len(calls) == 1:
                calls[0].outputs = self.engine.run(calls[0].arrays, self.run)
            else:
                self._execute_joined(calls)
        except Exception as error:
            if len(calls) == 1 or isinstance(error, DeadlineError | DeviceError):
                for call in calls:
                    call.error = self.error = self.verdict or error
                return
            # Halving finds the guilty calls in a few runs.
            middle = len(calls) // 2
            self._execute(calls[:middle])
            self._execute(calls[middle:])

    def _execute_joined(self, calls: Sequence[Call]) -> None:
        columns = zip(*[call.arrays for call in calls], strict=True)
        nbytes = sum([call.nbytes for call in calls])
        with ledger.reserve(nbytes, "the batch", wait=False):
            inputs = list(map(_join, columns))
        outputs = self.engine.run(inputs, self.run)
        if any(output.shape[:1] != inputs[0].shape[:1] for output in outputs):
            raise InputError("an output has other rows than the inputs")  # Batching was forced.
        edges = list(accumulate([call.rows for call in calls], initial=0))
        spans = list(map(slice, edges, edges[1:]))
        shares = zip(*[map(output.__getitem__, spans) for output in outputs], strict=True)
        for call, share in zip(calls, shares, strict=False):
            call.outputs = share


def _join(arrays: Sequence[Array]) -> Array:
    """numpy lets go of the interpreter for each array, and a busy loop is slow to give it back."""
    first = arrays[0]
    try:
        if first.dtype.kind in "biuf":
            joined = bytearray().join(arrays)  # type: ignore[arg-type]
            return np.frombuffer(joined, first.dtype).reshape(-1, *first.shape[1:])
    except TypeError:  # One of them is not contiguous.
        pass
    return np.concatenate(arrays)
