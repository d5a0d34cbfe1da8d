"""Runs a function on onnxruntime's sessions."""

import copy
import functools
import secrets
import time
from collections.abc import Sequence
from typing import Any

import onnxruntime

from jitserve_engines.backends import failures
from jitserve_engines.backends.multithreading import MultithreadedSession
from jitserve_engines.backends.onnxruntime import errors
from jitserve_engines.backends.onnxruntime.fallback import PlainSession
from jitserve_engines.backends.onnxruntime.workspace import Execute, Workspace
from jitserve_engines.backends.onnxruntime.workspaces import Workspaces
from jitserve_engines.errors import Error, InputError
from jitserve_engines.runtime import heap, ledger, marshalling
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Run
from jitserve_engines.runtime.memory import release_heap
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.signature import Array

_NEVER_STOPPED = onnxruntime.RunOptions()  # Given none, each run would make its own.


class OrtEngine:
    """Clones share their sessions, which are safe to run from several threads at once."""

    def __init__(self, compiled: CompiledFunction, device: Device, session: Any = None) -> None:
        """A subclass may bring its `session`, with further outputs at the end."""
        self.compiled = compiled
        self.inputs = compiled.inputs
        self.outputs = compiled.outputs
        self.device = device.name
        self.place = device
        self.workspaces = workspaces = Workspaces(compiled, device)
        self._single_threaded = (
            workspaces.add(Workspace(compiled, session)) if session else workspaces.open()
        )
        session = self._session = self._single_threaded.session
        threads = device.cores if device.on_host else 1
        self._multithreaded = MultithreadedSession(
            functools.partial(workspaces.open, threads), threads, compiled.weight_bytes
        )
        self._plain = PlainSession(compiled)
        self.provider: str = session.get_providers()[0]
        names = [argument.name for argument in session.get_inputs()]
        self._input_names = [name for name in names if name != marshalling.KEY]
        self._hidden_names = [name for name in names if name == marshalling.KEY]
        self._heap_names = [each.name for each in session.get_overridable_initializers()]
        results = session.get_outputs()[: len(self.outputs)]
        self._output_names = [argument.name for argument in results]
        self._needs_marshalling = marshalling.needed(compiled)

    @property
    def scratch_bytes(self) -> int:
        return self.workspaces.scratch_bytes

    def run(self, inputs: Sequence[Array], run: Run | None = None) -> list[Array]:
        seed = None if run is None else run.seed
        if seed is None and self._hidden_names:
            seed = secrets.randbits(64)  # A second try must draw what the first one drew.
        if run is None:
            try:
                return self._execute(inputs, _NEVER_STOPPED, seed, self._session, 0)
            except InputError:  # It may yet be answered, with more memory or fewer optimisers.
                run = Run(all_cores=False, waits=False)
        if run.cancelled:
            raise failures.cancelled()
        options = onnxruntime.RunOptions()
        run.on_cancel(lambda: setattr(options, "terminate", True))
        execute = functools.partial(self._execute, inputs, options, seed)
        try:
            if self._needs_marshalling:
                with (
                    ledger.reserve(heap.copied_bytes(inputs), "the call", wait=run.waits),
                    self.place.pinned(),
                ):
                    return self._dispatch(inputs, run, execute)
            if self.place.cpus:
                with self.place.pinned():
                    return self._dispatch(inputs, run, execute)
            return self._dispatch(inputs, run, execute)
        except InputError as refusal:
            if run.trial:
                raise
            return self._retry(refusal, inputs, run, execute)

    def clone(self) -> "OrtEngine":
        return copy.copy(self)

    def drop_scratch(self) -> None:
        self.workspaces.drop_scratch(self._arenas())
        release_heap()

    def _dispatch(self, inputs: Sequence[Array], run: Run, execute: Execute) -> list[Array]:
        workspace, multithreaded = self._single_threaded, self._multithreaded
        if not run.all_cores or not multithreaded.possible:
            return self.workspaces.run(workspace, inputs, run, execute)
        size = sum([array.nbytes for array in inputs])
        if size >= multithreaded.pays_from:
            return self.workspaces.run(multithreaded.get() or workspace, inputs, run, execute)
        start = time.thread_time()
        outputs = self.workspaces.run(workspace, inputs, run, execute)
        multithreaded.observe(size, time.thread_time() - start)
        return outputs

    def _retry(
        self, refusal: InputError, inputs: Sequence[Array], run: Run, execute: Execute
    ) -> list[Array]:
        return self._plain.retry(refusal, inputs, run, execute)

    def _execute(
        self, inputs: Sequence[Array], options: Any, seed: int | None, session: Any, allowance: int
    ) -> list[Array]:
        given = (
            marshalling.marshal_inputs(self.inputs, inputs) if self._needs_marshalling else inputs
        )
        feed = dict(zip(self._input_names, given, strict=True))
        if self._hidden_names:
            feed |= marshalling.key_feed(self._hidden_names, seed)
        if allowance and self._heap_names:
            feed |= heap.feed(self._heap_names, allowance, given)
        try:
            # The Python wrapper's checks would add a third to the time of a tiny function.
            outputs: list[Array] = session._sess.run(self._output_names, feed, options)
        except Exception as error:  # onnxruntime's errors have no common base.
            if options.terminate:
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
