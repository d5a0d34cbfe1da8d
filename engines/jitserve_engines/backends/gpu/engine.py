"""Runs a call on TensorRT or CUDA, and lets the CPU say whose fault a failure is."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from jitserve_engines.backends.gpu import errors
from jitserve_engines.backends.gpu.engine_cache import EngineCache
from jitserve_engines.backends.gpu.profiles import Profile
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.backends.onnxruntime.workspace import Execute
from jitserve_engines.errors import DeviceError, Error, InputError, TooLargeError
from jitserve_engines.runtime.engine import Run
from jitserve_engines.tensors.signature import Array

_STOOD_IN = (
    "On device '%s', %s answered a call to function '%s', because: %s "
    "Later such calls are not logged."
)

_log = logging.getLogger(__name__)


class ProviderEngine(OrtEngine):
    """One session of CUDA or TensorRT. It retries nothing, since `GpuEngine` does."""

    def _retry(
        self, refusal: InputError, inputs: Sequence[Array], run: Run, execute: Execute
    ) -> list[Array]:
        raise refusal

    def _run_error(self, error: Exception, inputs: Sequence[Array]) -> Error:
        return errors.run_error(error, self.inputs, inputs, self.device)

    def _arenas(self) -> str:
        return f"cpu:0;gpu:{self.place.index}"


@dataclass(frozen=True)
class TensorRt:
    engine: OrtEngine
    profile: Profile
    """Other shapes would make it build a new engine during the call."""
    files: EngineCache


class GpuEngine:
    """Clones share their sessions.

    NVIDIA's libraries fail alike on bad input, on good input that they lack a kernel for, and on
    a broken GPU. So a failed call runs again on the reference. If that refuses it, the caller gets
    the error of `cpu`, and no bad input can take a GPU out of service.
    """

    def __init__(self, cuda: OrtEngine, tensorrt: TensorRt | None, reference: OrtEngine) -> None:
        self.compiled, self.inputs, self.outputs = reference.compiled, cuda.inputs, cuda.outputs
        self.device, self.place = cuda.device, cuda.place
        self.provider = (cuda if tensorrt is None else tensorrt.engine).provider
        self._cuda = cuda
        self._tensorrt = tensorrt
        self._reference: OrtEngine | None = reference
        self._engines = [cuda, reference] + ([tensorrt.engine] if tensorrt else [])
        self._stood_in: set[str] = set()

    @property
    def scratch_bytes(self) -> int:
        return sum(engine.scratch_bytes for engine in self._engines)

    def run(self, inputs: Sequence[Array], run: Run | None = None) -> list[Array]:
        if self._tensorrt is None or not self._tensorrt.profile.holds(self.inputs, inputs):
            return self._run_on_cuda(inputs, run)
        try:
            return self._tensorrt.engine.run(inputs, run)
        except (InputError, DeviceError) as error:
            if self._reference is None:
                raise
            outputs = self._run_on_cuda(inputs, run)
            self._note("CUDA", error)
            return outputs

    def clone(self) -> "GpuEngine":
        return copy.copy(self)

    def without_fallback(self) -> "GpuEngine":
        """A clone for which nothing stands in, so that its own answers can be checked."""
        clone = self.clone()
        clone._reference = None
        return clone

    def drop_scratch(self) -> None:
        for engine in self._engines:
            engine.drop_scratch()

    def _run_on_cuda(self, inputs: Sequence[Array], run: Run | None) -> list[Array]:
        try:
            return self._cuda.run(inputs, run)
        except (InputError, DeviceError) as error:
            if self._reference is None or isinstance(error, TooLargeError):
                raise
            outputs = self._reference.run(inputs, run)
            if isinstance(error, DeviceError):
                raise
            self._note("the CPU", error)
            return outputs

    def _note(self, stand_in: str, error: Exception) -> None:
        if stand_in not in self._stood_in:
            self._stood_in.add(stand_in)
            _log.warning(_STOOD_IN, self.device, stand_in, self.compiled.name, error)
