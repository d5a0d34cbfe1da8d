"""Runs functions as requests on an OpenVINO compiled model."""

import contextlib
import copy
import functools
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitserve_engines.errors import DeviceError, InputError
from jitserve_engines.runtime import carriers, failures
from jitserve_engines.runtime.compiled import CompiledFunction
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Run
from jitserve_engines.runtime.memory import ScratchMeter, release_heap
from jitserve_engines.runtime.openvino.checks import EXACT_INTEGERS
from jitserve_engines.runtime.openvino.graph import PreparedGraph, prepare
from jitserve_engines.runtime.openvino.library import compile_graph
from jitserve_engines.runtime.ort import OrtEngine
from jitserve_engines.runtime.wide import Wide
from jitserve_engines.signature import Array

_SOURCE_LINES = re.compile(r"(Exception from|Check '.*?' failed at) \S+:\d+:", re.DOTALL)
_REFERRED = (
    "OpenVINO could not answer a call to function '%s' exactly, so onnxruntime did. "
    "Later such calls are not logged."
)

_log = logging.getLogger(__name__)


class OpenVinoEngine:
    """Clones are requests on one compiled model.

    A call that OpenVINO refuses, or that fails the graph's checks, goes to onnxruntime as the
    referee. So callers get the same errors, and the same large integers, from both back ends.
    """

    provider = "OpenVINO"

    def __init__(self, compiled: CompiledFunction, device: Device) -> None:
        self.compiled = compiled
        self.inputs = compiled.inputs
        self.outputs = compiled.outputs
        self.device = device.name
        self.place = device
        try:
            graph = prepare(compiled)
        except Exception as error:  # The ONNX libraries raise all kinds.
            raise _unusable(compiled.name, error) from error
        compile_with = functools.partial(_Requests, compiled.name, graph, device.cores)
        self._narrow = compile_with(streams=device.cores)
        self._wide = Wide(lambda: compile_with(streams=1), device.cores, weight_bytes=0)
        self._referee: OrtEngine | None = OrtEngine(compiled, device)
        self._referred = threading.Event()
        self._scratch = ScratchMeter()
        self._carries = carriers.needed(compiled)

    @property
    def scratch_bytes(self) -> int:
        return self._scratch.bytes

    def run(self, inputs: Sequence[Array], run: Run | None = None) -> list[Array]:
        run = run or Run(all_cores=False)
        size = sum(array.nbytes for array in inputs)
        before = self._scratch.start(size)
        try:
            if all(_is_ordinary(array) for array in inputs):
                outputs = self._infer(inputs, size, run)
                if outputs is not None:
                    return outputs
            if self._referee is None:
                raise InputError("OpenVINO cannot answer this call.")
            outputs = self._referee.run(inputs, run)
            if not self._referred.is_set():
                self._referred.set()
                _log.warning(_REFERRED, self.compiled.name)
            return outputs
        finally:
            self._scratch.stop(before)

    def clone(self) -> "OpenVinoEngine":
        return copy.copy(self)

    def without_referee(self) -> "OpenVinoEngine":
        """A clone that gives only OpenVINO's own answers, so that they can be checked."""
        clone = self.clone()
        clone._referee = None
        return clone

    def drop_scratch(self) -> None:
        for holder in (self._narrow, self._wide.opened, self._referee):
            if holder is not None:
                holder.drop_scratch()
        self._scratch.reset()
        release_heap()

    def _infer(self, inputs: Sequence[Array], size: int, run: Run) -> list[Array] | None:
        carried = carriers.carry_in(self.inputs, inputs) if self._carries else inputs
        may_widen = run.all_cores and self._wide.possible
        wide = self._wide.get() if may_widen and size >= self._wide.pays_from else None
        start = time.perf_counter()
        outputs = (wide or self._narrow).infer(carried, run)
        if may_widen and wide is None:
            self._wide.observe(size, time.perf_counter() - start)
        if run.cancelled:
            raise failures.cancelled()
        if outputs is None or not outputs.pop() or not all(map(_is_exact, outputs)):
            return None
        return carriers.carry_out(self.outputs, outputs)


class _Requests:
    """A compiled model and its idle requests. Each stream runs one request at a time."""

    def __init__(self, function: str, graph: PreparedGraph, threads: int, streams: int) -> None:
        self._graph = graph  # It owns the mapped weights.
        try:
            self._model = compile_graph(graph.serialized, graph.weights, streams, threads)
            self._positions = _input_positions(self._model, graph.input_names)
        except Exception as error:
            raise _unusable(function, error) from error
        self._idle: deque[Any] = deque()

    def infer(self, inputs: Sequence[Array], run: Run) -> list[Array] | None:
        """The outputs, or None if OpenVINO fails or is stopped."""
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._model.create_infer_request()
        try:
            request.start_async([inputs[position] for position in self._positions])
            run.on_cancel(request.cancel)
            request.wait()
            outputs = [tensor.data.copy() for tensor in request.output_tensors]
        except (RuntimeError, MemoryError):
            return None
        finally:
            run.on_cancel(lambda: None)
        if not run.cancelled:
            self._idle.append(request)
        return outputs

    def drop_scratch(self) -> None:
        self._idle.clear()
        with contextlib.suppress(RuntimeError):  # It refuses while a request runs.
            self._model.release_memory()


def _input_positions(model: Any, names: Sequence[str]) -> list[int]:
    """OpenVINO leaves out unused inputs, and renames one that is passed straight through."""
    if len(model.inputs) == len(names):
        return list(range(len(names)))
    positions = {name: position for position, name in enumerate(names)}
    return [positions[min(port.get_names() & positions.keys())] for port in model.inputs]


def _is_ordinary(array: Array) -> bool:
    """OpenVINO's kernels treat empty tensors, NaN and infinity in their own ways."""
    if array.size == 0:
        return False
    return _is_exact(array) if array.dtype.kind in "biu" else bool(np.isfinite(array).all())


def _is_exact(array: Array) -> bool:
    if array.dtype.kind not in "iu" or array.size == 0:
        return True
    return int(array.min()) > -EXACT_INTEGERS and int(array.max()) < EXACT_INTEGERS


def _unusable(function: str, error: Exception) -> DeviceError:
    reason = failures.plain(_SOURCE_LINES.sub("", str(error)))
    return DeviceError(
        f"OpenVINO cannot run function '{function}': {reason}. "
        "Use the device 'cpu', or 'auto', which chooses for each function."
    )
