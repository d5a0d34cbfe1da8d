"""A session together with the memory that its runs work in."""

import contextlib
import math
from collections.abc import Callable
from time import monotonic
from typing import Any

import numpy as np
import onnxruntime

from jitserve_engines.backends.onnxruntime import arenas
from jitserve_engines.runtime import marshalling
from jitserve_engines.runtime.memory import ScratchMeter
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.signature import Array, TensorSpec

Execute = Callable[[Any, int], list[Array]]
"""Runs one call on a session, with the bytes that an op may take from the heap, or 0 for any."""

# Asking an arena for its size takes 0.1 ms, so without a sign of growth it waits for so much work.
_WARM_SECONDS, _UNBOUNDED_SECONDS = 0.2, 0.01
_MOST_UNTOUCHED_BYTES = 64 << 20
MARGIN_BYTES = 1 << 20
"""What a run needs is taken to be so much more than its arena held."""


class Workspace:
    """Thread-safe. Runs that overlap share the arena."""

    def __init__(self, function: CompiledFunction, session: Any, threads: int = 1) -> None:
        self.session = session
        self.threads = threads
        self.limit = arenas.room_in(session)
        """What its runs can take together. None if nothing stops them."""
        self.size: float = 0
        """What the arena has taken of that, resident or not."""
        self.shrinks = 0
        self.scratch = ScratchMeter(None if self.limit is None else 0)
        self._function = function
        self._asks_after = 0 if function.traits.bounded and self.limit else _UNBOUNDED_SECONDS
        self._runs: list[None] = []  # One for each that is under way.
        self._most_runs = 0  # At once, since it last shrank.
        self._warm_seconds: float | None = None  # Of runs that were not metered, if there were any.

    @property
    def scratch_bytes(self) -> int:
        """After a run that was not metered, all of the arena counts."""
        return self.scratch.bytes if self._warm_seconds is None else int(self.size)

    def run(self, execute: Execute, allowance: int = 0, need: int | None = None) -> list[Array]:
        """`need` is what such a run has taken before, if its shapes decide that."""
        self._runs.append(None)
        try:
            if need is not None and self._is_warm(need):
                return self._run_warm(execute, allowance)
            self._most_runs = max(self._most_runs, len(self._runs))
            started = self.scratch.start()
            try:
                return execute(self.session, allowance)
            finally:
                self.scratch.stop(started, self.measure, self._asks_after)
        finally:
            self._runs.pop()

    def _is_warm(self, need: int) -> bool:
        """Whether the run can add little, and so is not worth the meter's system calls."""
        return (
            need <= self.size + MARGIN_BYTES
            and len(self._runs) <= self._most_runs
            and self.size - self.scratch.bytes <= _MOST_UNTOUCHED_BYTES
        )

    def _run_warm(self, execute: Execute, allowance: int) -> list[Array]:
        started = monotonic()
        outputs = execute(self.session, allowance)
        self._warm_seconds = (self._warm_seconds or 0) + monotonic() - started
        if self._warm_seconds >= _WARM_SECONDS:
            self._warm_seconds = 0
            self.scratch.settle(self.measure())
        return outputs

    def measure(self) -> float:
        room = None if self.limit is None else arenas.room_in(self.session)
        self.size = math.inf if room is None else max(0, (self.limit or 0) - room)
        return self.size

    def shrink(self, places: str = "cpu:0") -> None:
        """An arena shrinks only at the end of a run, so start one that is already cancelled.

        It keeps the blocks in which a run works or an output lives.
        """
        options = onnxruntime.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", places)
        options.terminate = True
        self.shrinks += 1
        with contextlib.suppress(Exception):  # onnxruntime's errors have no common base.
            self.session.run(None, self._blank_feed(), options)
        self.shrinks += 1
        self._most_runs, self._warm_seconds = 0, None
        self.scratch.settle(0 if self.limit is None else self.measure())

    def _blank_feed(self) -> dict[str, Array]:
        specs, names = self._function.inputs, [each.name for each in self.session.get_inputs()]
        blanks = marshalling.marshal_inputs(specs, list(map(_blank, specs)))
        given = [name for name in names if name != marshalling.KEY]
        return dict(zip(given, blanks, strict=True)) | marshalling.key_feed(names, 0)


def _blank(spec: TensorSpec) -> Array:
    shape = [max(size, 0) for size in spec.shape or ()]
    return np.full(shape, "", object) if spec.dtype.kind == "O" else np.zeros(shape, spec.dtype)
