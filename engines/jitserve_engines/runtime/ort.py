"""The onnxruntime back end."""

import contextlib
import copy
import math
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from jitserve_engines.errors import Error
from jitserve_engines.runtime import carriers, failures, sessions
from jitserve_engines.runtime.compiled import CompiledFunction
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Run
from jitserve_engines.runtime.memory import ScratchMeter, release_heap
from jitserve_engines.signature import Array

_HEAVY_SECONDS = 0.0004  # Below this, waking other threads costs what they would save.
_HEAVY_WEIGHT_BYTES = 4 << 20


class OrtEngine:
    """Clones share their sessions, which are safe to run from several threads at once."""

    def __init__(self, compiled: CompiledFunction, device: Device) -> None:
        self.compiled = compiled
        self.inputs = compiled.inputs
        self.outputs = compiled.outputs
        self.device = device.name
        self.place = device
        self._narrow = sessions.open_session(compiled, device)
        self._wide = _WideSession(compiled, device)
        self._scratch = ScratchMeter()
        self.provider: str = self._narrow.get_providers()[0]
        self._input_names = [argument.name for argument in self._narrow.get_inputs()]
        self._output_names = [argument.name for argument in self._narrow.get_outputs()]
        self._carries = carriers.needed(compiled)

    @property
    def scratch_bytes(self) -> int:
        return self._scratch.bytes

    def run(self, inputs: Sequence[Array], run: Run | None = None) -> list[Array]:
        if run is None:
            return self._execute(self._narrow, inputs, None)
        if run.cancelled:
            raise failures.cancelled()
        options = onnxruntime.RunOptions()
        run.on_cancel(lambda: setattr(options, "terminate", True))
        size = sum([array.nbytes for array in inputs])
        before = self._scratch.start(size)
        try:
            if self.place.cpus:
                with self.place.pinned():
                    return self._dispatch(inputs, size, run.all_cores, options)
            return self._dispatch(inputs, size, run.all_cores, options)
        finally:
            self._scratch.stop(before)

    def clone(self) -> "OrtEngine":
        return copy.copy(self)

    def drop_scratch(self) -> None:
        for session in (self._narrow, self._wide.opened):
            if session is not None:
                self._shrink(session)
        self._scratch.reset()
        release_heap()

    def _dispatch(
        self, inputs: Sequence[Array], size: int, all_cores: bool, options: Any
    ) -> list[Array]:
        if not all_cores or not self._wide.possible:
            return self._execute(self._narrow, inputs, options)
        if size >= self._wide.pays_from:
            return self._execute(self._wide.get() or self._narrow, inputs, options)
        start = time.thread_time()
        outputs = self._execute(self._narrow, inputs, options)
        self._wide.observe(size, time.thread_time() - start)
        return outputs

    def _execute(self, session: Any, inputs: Sequence[Array], options: Any) -> list[Array]:
        carried = carriers.carry_in(self.inputs, inputs) if self._carries else inputs
        feed = dict(zip(self._input_names, carried, strict=True))
        try:
            # The Python wrapper's checks would add a third to the time of a tiny function.
            outputs: list[Array] = session._sess.run(self._output_names, feed, options)
        except Exception as error:  # onnxruntime's errors have no common base.
            if options is not None and options.terminate:
                raise failures.cancelled() from error
            raise failures.run_error(error, self.inputs, inputs, self.device) from error
        return carriers.carry_out(self.outputs, outputs) if self._carries else outputs

    def _shrink(self, session: Any) -> None:
        """An arena shrinks only at the end of a run, so start one that is already cancelled."""
        options = onnxruntime.RunOptions()
        arenas = f"cpu:0;gpu:{self.place.index}" if self.place.is_gpu else "cpu:0"
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arenas)
        options.terminate = True
        inputs = [
            np.full(
                [max(n, 0) for n in spec.shape or ()], "" if spec.dtype.kind == "O" else 0
            ).astype(spec.dtype)
            for spec in self.inputs
        ]
        with contextlib.suppress(Error):
            self._execute(session, inputs, options)


class _WideSession:
    """A second session with a thread for each core, opened once a function proves heavy.

    A session's thread count is fixed, and a busy server wants one thread a run.
    """

    def __init__(self, compiled: CompiledFunction, device: Device) -> None:
        self._compiled = compiled
        self._device = device
        self._opening = threading.Lock()
        self._slow_runs = 0
        self.opened: Any = None
        self.possible = device.cores > 1 and not device.is_gpu
        self.pays_from = 0 if compiled.weight_bytes >= _HEAVY_WEIGHT_BYTES else math.inf
        """The input size, in bytes, from which runs are known to be heavy."""

    def observe(self, size: int, seconds: float) -> None:
        """Learn from a run on one thread. One slow run may only have met cold caches."""
        self._slow_runs = self._slow_runs + 1 if seconds > _HEAVY_SECONDS else 0
        if self._slow_runs >= 3 or seconds > 10 * _HEAVY_SECONDS:
            self.pays_from = min(self.pays_from, size)
            self._slow_runs = 0

    def get(self) -> Any:
        """The session, or None while another thread opens it or if it cannot be opened."""
        if self.opened is None and self._opening.acquire(blocking=False):
            try:
                if self.opened is None:
                    device = self._device
                    self.opened = sessions.open_session(self._compiled, device, device.cores)
                    release_heap()
            except Error:  # No memory or threads for it; one thread gives the same answers.
                self.possible = False
            finally:
                self._opening.release()
        return self.opened
