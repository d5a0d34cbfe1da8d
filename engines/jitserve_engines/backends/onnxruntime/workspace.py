"""A session together with the memory that its runs work in."""

import contextlib
import math
from collections.abc import Callable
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
_KNOWN_SECONDS, _UNBOUNDED_SECONDS = 0.2, 0.01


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
        self._has_shrunk = True  # Since its last run, so the next one will grow it.
        self._unknown_seconds = 0 if function.traits.bounded else _UNBOUNDED_SECONDS

    def run(self, execute: Execute, allowance: int = 0, is_known: bool = False) -> list[Array]:
        """`is_known` if it has run on inputs of these shapes, and they decide what it needs."""
        seconds = _KNOWN_SECONDS if is_known else self._unknown_seconds
        if self._has_shrunk:
            self._has_shrunk, seconds = False, 0
        started = self.scratch.start()
        try:
            return execute(self.session, allowance)
        finally:
            self.scratch.stop(started, self.measure, seconds)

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
        self._has_shrunk = True
        self.scratch.settle(0 if self.limit is None else self.measure())

    def _blank_feed(self) -> dict[str, Array]:
        specs, names = self._function.inputs, [each.name for each in self.session.get_inputs()]
        blanks = marshalling.marshal_inputs(specs, list(map(_blank, specs)))
        given = [name for name in names if name != marshalling.KEY]
        return dict(zip(given, blanks, strict=True)) | marshalling.key_feed(names, 0)


def _blank(spec: TensorSpec) -> Array:
    shape = [max(size, 0) for size in spec.shape or ()]
    return np.full(shape, "", object) if spec.dtype.kind == "O" else np.zeros(shape, spec.dtype)
