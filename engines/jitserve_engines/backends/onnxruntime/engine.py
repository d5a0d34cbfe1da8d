"""Runs a function on onnxruntime's sessions."""

import contextlib
import copy
import functools
import secrets
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from jitserve_engines.backends import failures
from jitserve_engines.backends.multithreading import MultithreadedSession
from jitserve_engines.backends.onnxruntime import errors, sessions
from jitserve_engines.backends.onnxruntime.fallback import PlainSession
from jitserve_engines.errors import Error, InputError
from jitserve_engines.runtime import marshalling
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Run
from jitserve_engines.runtime.memory import ScratchMeter, release_heap
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.signature import Array, TensorSpec


class OrtEngine:
    """Clones share their sessions, which are safe to run from several threads at once."""

    def __init__(self, compiled: CompiledFunction, device: Device, session: Any = None) -> None:
        """A subclass may bring its `session`, with further outputs at the end."""
        self.compiled = compiled
        self.inputs = compiled.inputs
        self.outputs = compiled.outputs
        self.device = device.name
        self.place = device
        self._single_threaded = session or sessions.open_session(compiled, device)
        threads = device.cores if device.on_host else 1
        open_multithreaded = functools.partial(sessions.open_session, compiled, device, threads)
        self._multithreaded = MultithreadedSession(
            open_multithreaded, threads, compiled.weight_bytes
        )
        self._plain = PlainSession(compiled)
        self._scratch = ScratchMeter()
        self.provider: str = self._single_threaded.get_providers()[0]
        names = [argument.name for argument in self._single_threaded.get_inputs()]
        self._input_names = [name for name in names if name != marshalling.KEY]
        self._hidden_names = [name for name in names if name == marshalling.KEY]
        results = self._single_threaded.get_outputs()[: len(self.outputs)]
        self._output_names = [argument.name for argument in results]
        self._needs_marshalling = marshalling.needed(compiled)

    @property
    def scratch_bytes(self) -> int:
        return self._scratch.bytes

    def run(self, inputs: Sequence[Array], run: Run | None = None) -> list[Array]:
        seed = None if run is None else run.seed
        if seed is None and self._hidden_names:
            seed = secrets.randbits(64)  # A second try must draw what the first one drew.
        if run is None:
            try:
                return self._execute(self._single_threaded, inputs, None, seed)
            except InputError as refusal:
                return self._retry(refusal, inputs, None, seed)
        if run.cancelled:
            raise failures.cancelled()
        options = onnxruntime.RunOptions()
        run.on_cancel(lambda: setattr(options, "terminate", True))
        size = sum([array.nbytes for array in inputs])
        before = self._scratch.start(size)
        try:
            if self.place.cpus:
                with self.place.pinned():
                    return self._dispatch(inputs, size, run.all_cores, options, seed)
            return self._dispatch(inputs, size, run.all_cores, options, seed)
        except InputError as refusal:
            if run.trial:
                raise
            return self._retry(refusal, inputs, options, seed)
        finally:
            self._scratch.stop(before)

    def clone(self) -> "OrtEngine":
        return copy.copy(self)

    def drop_scratch(self) -> None:
        for session in (self._single_threaded, self._multithreaded.opened):
            if session is not None:
                self._shrink(session)
        self._scratch.reset()
        release_heap()

    def _dispatch(
        self, inputs: Sequence[Array], size: int, all_cores: bool, options: Any, seed: int | None
    ) -> list[Array]:
        if not all_cores or not self._multithreaded.possible:
            return self._execute(self._single_threaded, inputs, options, seed)
        if size >= self._multithreaded.pays_from:
            return self._execute(
                self._multithreaded.get() or self._single_threaded, inputs, options, seed
            )
        start = time.thread_time()
        outputs = self._execute(self._single_threaded, inputs, options, seed)
        self._multithreaded.observe(size, time.thread_time() - start)
        return outputs

    def _retry(
        self, refusal: InputError, inputs: Sequence[Array], options: Any, seed: int | None
    ) -> list[Array]:
        return self._plain.retry(refusal, lambda plain: self._execute(plain, inputs, options, seed))

    def _execute(
        self, session: Any, inputs: Sequence[Array], options: Any, seed: int | None = None
    ) -> list[Array]:
        given = (
            marshalling.marshal_inputs(self.inputs, inputs) if self._needs_marshalling else inputs
        )
        feed = dict(zip(self._input_names, given, strict=True))
        if self._hidden_names:
            feed |= marshalling.key_feed(self._hidden_names, seed)
        try:
            # The Python wrapper's checks would add a third to the time of a tiny function.
            outputs: list[Array] = session._sess.run(self._output_names, feed, options)
        except Exception as error:  # onnxruntime's errors have no common base.
            if options is not None and options.terminate:
                raise failures.cancelled() from error
            raise self._run_error(error, inputs) from error
        return (
            marshalling.unmarshal_outputs(self.outputs, outputs)
            if self._needs_marshalling
            else outputs
        )

    def _run_error(self, error: Exception, inputs: Sequence[Array]) -> Error:
        return errors.run_error(error, self.inputs, inputs)

    def _arenas(self) -> str:
        return "cpu:0"

    def _shrink(self, session: Any) -> None:
        """An arena shrinks only at the end of a run, so start one that is already cancelled."""
        options = onnxruntime.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", self._arenas())
        options.terminate = True
        with contextlib.suppress(Error):
            self._execute(session, list(map(_blank, self.inputs)), options)


def _blank(spec: TensorSpec) -> Array:
    shape = [max(size, 0) for size in spec.shape or ()]
    return np.full(shape, "", object) if spec.dtype.kind == "O" else np.zeros(shape, spec.dtype)
