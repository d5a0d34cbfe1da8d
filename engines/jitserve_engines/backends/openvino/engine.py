"""Runs functions as requests on an OpenVINO compiled model."""

import contextlib
import copy
import functools
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from jitserve_engines.backends import failures
from jitserve_engines.backends.multithreading import MultithreadedSession
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.backends.openvino.library import compile_graph
from jitserve_engines.backends.openvino.limits import is_ordinary, same_answers
from jitserve_engines.backends.openvino.prepared import Incompatible, PreparedGraph
from jitserve_engines.backends.openvino.trust import Standing, Trust, is_varied
from jitserve_engines.errors import InputError
from jitserve_engines.runtime import ledger, marshalling
from jitserve_engines.runtime.engine import Run
from jitserve_engines.runtime.memory import ScratchMeter, release_heap
from jitserve_engines.tensors.signature import Array

_MEMORY_FACTOR = 3  # It reuses less than onnxruntime does, and its outputs are copied.
_SOURCE_LINES = re.compile(r"(Exception from|Check '.*?' failed at) \S+:\d+:", re.DOTALL)
_FELL_BACK = (
    "OpenVINO could not answer a call to function '%s' exactly, so onnxruntime did. "
    "Later such calls are not logged."
)
_FAILED = "OpenVINO failed in function '%s'. %s onnxruntime answers all its calls from now on."
_DIFFERED = (
    "OpenVINO and onnxruntime gave different answers for function '%s'. %s "
    "onnxruntime answers all its calls from now on."
)

_log = logging.getLogger(__name__)


class OpenVinoEngine:
    """Clones are requests on one compiled model.

    onnxruntime is the reference. It answers calls that OpenVINO refuses or that fail the graph's
    checks, and the first calls with any shapes. So callers get the same answers and errors from
    both back ends.
    """

    provider = "OpenVINO"

    def __init__(self, reference: OrtEngine, graph: PreparedGraph) -> None:
        """Raises `Incompatible` if OpenVINO cannot compile the graph."""
        self.compiled = compiled = reference.compiled
        self.inputs = compiled.inputs
        self.outputs = compiled.outputs
        self.device = reference.device
        self.place = device = reference.place
        store = compiled.store.view()
        weights = {weight.name: weight.mapped(store) for weight in graph.weights}
        compile_with = functools.partial(_Requests, graph, weights, device.cores)
        self._single_threaded = compile_with(streams=device.cores)

        def compile_again() -> _Requests:
            with ledger.reserve(compiled.weight_bytes, "a copy of the weights", wait=False):
                return compile_with(streams=1)

        self._multithreaded = MultithreadedSession(compile_again, device.cores, weight_bytes=0)
        self._reference: OrtEngine | None = reference
        self._trust = Trust()
        self._fell_back = threading.Event()
        self._workspaces = reference.workspaces

    @property
    def scratch_bytes(self) -> int:
        own = sum(each.scratch_bytes for each in self._compiled_models())
        return self._workspaces.scratch_bytes + own

    def run(self, inputs: Sequence[Array], run: Run | None = None) -> list[Array]:
        run = run or Run(all_cores=False, waits=False)
        size = sum(array.nbytes for array in inputs)
        if self._reference is not None:
            return self._run_checked(self._reference, inputs, size, run)
        if (outputs := self._infer(inputs, size, run)) is None:
            for each in self._compiled_models():
                each.renew_if_spoiled()
            raise InputError("OpenVINO cannot answer this call.")
        return outputs

    def clone(self) -> "OpenVinoEngine":
        return copy.copy(self)

    def without_fallback(self) -> "OpenVinoEngine":
        """A clone that gives only OpenVINO's own answers, so that they can be checked."""
        clone = self.clone()
        clone._reference = None
        return clone

    def drop_scratch(self) -> None:
        for holder in (*self._compiled_models(), self._reference):
            if holder is not None:
                holder.drop_scratch()
        release_heap()

    def _compiled_models(self) -> "list[_Requests]":
        return [each for each in (self._single_threaded, self._multithreaded.opened) if each]

    def _run_checked(
        self, reference: OrtEngine, inputs: Sequence[Array], size: int, run: Run
    ) -> list[Array]:
        shapes = tuple(array.shape for array in inputs)
        standing = self._trust.standing(shapes)
        own = None
        if standing is not Standing.NEW:
            if (reservation := self._reserve(inputs, run)) is None:
                return reference.run(inputs, run)
            with reservation:
                own = self._infer(inputs, size, run, reservation.nbytes)
        if own is not None and standing is Standing.TRUSTED:
            return own
        outputs = reference.run(inputs, run)
        if standing is Standing.NEW:
            self._trust.raise_to(shapes, Standing.VALID)
        elif own is None and any(each.is_spoiled for each in self._compiled_models()):
            self._trust.lose()
            _log.warning(_FAILED, self.compiled.name, failures.describe(self.inputs, inputs))
        elif own is None:
            if not self._fell_back.is_set():
                self._fell_back.set()
                _log.warning(_FELL_BACK, self.compiled.name)
        elif same_answers(outputs, own):
            if is_varied(inputs):
                self._trust.raise_to(shapes, Standing.TRUSTED)
        else:
            self._trust.lose()
            _log.warning(_DIFFERED, self.compiled.name, failures.describe(self.inputs, inputs))
        return outputs

    def _reserve(self, inputs: Sequence[Array], run: Run) -> ledger.Reservation | None:
        """Nothing stops OpenVINO's allocations, so it runs only with ample room.

        Shapes decide what its graphs need, and onnxruntime has measured that for these.
        """
        need = self._workspaces.need(inputs)
        return None if need is None else ledger.reserve_if_free(_MEMORY_FACTOR * need)

    def _infer(
        self, inputs: Sequence[Array], size: int, run: Run, reserved: int = 0
    ) -> list[Array] | None:
        """OpenVINO's answer, or None if it has none that passes the checks."""
        if not all(map(is_ordinary, inputs)):
            return None
        if run.cancelled:
            raise failures.cancelled()
        may_use_all = run.all_cores and self._multithreaded.possible
        threaded = (
            self._multithreaded.get()
            if may_use_all and size >= self._multithreaded.pays_from
            else None
        )
        start = time.perf_counter()
        outputs = (threaded or self._single_threaded).infer(inputs, reserved)
        if may_use_all and threaded is None:
            self._multithreaded.observe(size, time.perf_counter() - start)
        if run.cancelled:
            raise failures.cancelled()
        if outputs is None or not outputs.pop() or not all(map(_is_usable, outputs)):
            return None
        return marshalling.unmarshal_outputs(self.outputs, outputs)


class _Requests:
    """A compiled model and its requests. Each stream runs one request at a time.

    A run that ends early leaves some ops with its shapes, and later runs then answer wrongly.
    So none is cancelled, and after a failure the model is spoiled.
    """

    def __init__(
        self, graph: PreparedGraph, weights: Mapping[str, Array], threads: int, streams: int
    ) -> None:
        # OpenVINO reads the weights in place, so this also keeps them alive.
        self._compile = functools.partial(
            compile_graph, graph.serialized, weights, streams, threads
        )
        try:
            self._model = self._compile()
            self._positions = _input_positions(self._model, graph.input_names)
        except (RuntimeError, ValueError, MemoryError) as error:
            reason = failures.plain(_SOURCE_LINES.sub("", str(error)))
            raise Incompatible(f"OpenVINO cannot compile it: {reason}") from error
        self.is_spoiled = False
        self._idle: deque[Any] = deque()
        self._running: list[Any] = []
        self._streams = streams
        self._most_bytes = 0
        self._least_bytes = 0
        self.scratch = ScratchMeter()

    @property
    def scratch_bytes(self) -> int:
        """Heap that was resident already is no growth, so at least what onnxruntime has needed."""
        return max(self.scratch.bytes, self._least_bytes)

    def infer(self, inputs: Sequence[Array], reserved: int) -> list[Array] | None:
        """The outputs, or None if the model is spoiled."""
        self._most_bytes = max(self._most_bytes, reserved * self._streams)
        self._least_bytes = max(self._least_bytes, reserved // _MEMORY_FACTOR)
        started = self.scratch.start()
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._model.create_infer_request()
        self._running.append(request)
        try:
            self._execute(request, inputs)
            self.scratch.stop(started, lambda: self._most_bytes)
            outputs = [tensor.data.copy() for tensor in request.output_tensors]
        except (RuntimeError, MemoryError):
            self.is_spoiled = True
        finally:
            self._running.remove(request)
        if self.is_spoiled:
            return None
        self._idle.append(request)
        return outputs

    def renew_if_spoiled(self) -> None:
        """Only while nothing runs."""
        if self.is_spoiled:
            self._idle.clear()
            self._model, self.is_spoiled = self._compile(), False

    def _execute(self, request: Any, inputs: Sequence[Array]) -> None:
        for index, position in enumerate(self._positions):
            _fill(request.get_input_tensor(index), inputs[position])
        request.start_async()
        request.wait()
        for other in list(self._running):
            if other is not request:
                other.wait_for(0)  # It raises a failure that its own thread has not yet seen.

    def drop_scratch(self) -> None:
        self._idle.clear()
        with contextlib.suppress(RuntimeError):  # It refuses while a request runs.
            self._model.release_memory()
            self._most_bytes = self._least_bytes = 0
            self.scratch.settle(0)


def _fill(tensor: Any, array: Array) -> None:
    """Left to copy its inputs itself, OpenVINO's wrapper takes 0.1 ms more."""
    tensor.shape = array.shape
    tensor.data[...] = array


def _is_usable(output: Array) -> bool:
    """The graph's own checks cover the values of floats."""
    return output.size > 0 if output.dtype.kind == "f" else is_ordinary(output)


def _input_positions(model: Any, names: Sequence[str]) -> list[int]:
    """OpenVINO leaves out unused inputs, and renames one that is passed straight through."""
    if len(model.inputs) == len(names):
        return list(range(len(names)))
    positions = {name: position for position, name in enumerate(names)}
    return [positions[min(port.get_names() & positions.keys())] for port in model.inputs]
