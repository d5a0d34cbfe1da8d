"""Runs requests on an OpenVINO compiled model."""

import contextlib
import functools
import re
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from jitserve_engines.backends import failures
from jitserve_engines.backends.openvino.library import compile_graph
from jitserve_engines.backends.openvino.prepared import Incompatible, PreparedGraph
from jitserve_engines.runtime.memory import ScratchMeter
from jitserve_engines.tensors.signature import Array

MEMORY_FACTOR = 3  # It reuses less than onnxruntime does, and its outputs are copied.
_SOURCE_LINES = re.compile(r"(Exception from|Check '.*?' failed at) \S+:\d+:", re.DOTALL)


class Requests:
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
        self._least_bytes = max(self._least_bytes, reserved // MEMORY_FACTOR)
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


def _input_positions(model: Any, names: Sequence[str]) -> list[int]:
    """OpenVINO leaves out unused inputs, and renames one that is passed straight through."""
    if len(model.inputs) == len(names):
        return list(range(len(names)))
    positions = {name: position for position, name in enumerate(names)}
    return [positions[min(port.get_names() & positions.keys())] for port in model.inputs]
