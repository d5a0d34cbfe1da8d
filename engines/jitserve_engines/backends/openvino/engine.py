"""An engine that lets OpenVINO answer only the calls for which it can be trusted."""

import copy
import functools
import logging
import threading
import time
from collections.abc import Sequence

from jitserve_engines.backends import failures
from jitserve_engines.backends.multithreading import MultithreadedSession
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.backends.openvino.limits import is_ordinary, same_answers
from jitserve_engines.backends.openvino.prepared import PreparedGraph
from jitserve_engines.backends.openvino.requests import MEMORY_FACTOR, Requests
from jitserve_engines.backends.openvino.trust import Standing, Trust, is_varied
from jitserve_engines.errors import InputError
from jitserve_engines.runtime import ledger, marshalling
from jitserve_engines.runtime.engine import Run
from jitserve_engines.runtime.memory import release_heap
from jitserve_engines.tensors.signature import Array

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
        compile_with = functools.partial(Requests, graph, weights, device.cores)
        self._single_threaded = compile_with(streams=device.cores)

        def compile_again() -> Requests:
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

    def _compiled_models(self) -> list[Requests]:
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
        return None if need is None else ledger.reserve_if_free(MEMORY_FACTOR * need)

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


def _is_usable(output: Array) -> bool:
    """The graph's own checks cover the values of floats."""
    return output.size > 0 if output.dtype.kind == "f" else is_ordinary(output)
