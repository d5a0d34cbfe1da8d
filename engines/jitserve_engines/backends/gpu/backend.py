"""The devices `cuda:N` and `tensorrt:N`."""

import itertools
import os
from collections.abc import Iterator

import onnxruntime

from jitserve_engines.backends.backend import Attempt, Backend, DeviceStatus
from jitserve_engines.backends.gpu import installation, names
from jitserve_engines.backends.gpu.opening import open_on_gpu
from jitserve_engines.backends.gpu.providers import GPU_PROVIDERS
from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.storage.compiled import CompiledFunction

_RUNS_AT_ONCE = 2  # One run's copies overlap with the other's kernels.
_MEMORY_LIMIT = "JITSERVE_GPU_MEMORY_MB"


class _GpuBackend(Backend):
    numbered = True

    def device(self, index: int | None, highest: int) -> Device:
        index = index or 0
        name = f"{self.name}:{index}"
        if GPU_PROVIDERS[self.name] not in onnxruntime.get_available_providers():
            raise DeviceError(f"device '{name}' needs {installation.missing_gpu_build(self.name)}")
        return Device(
            name,
            self.name,
            _RUNS_AT_ONCE,
            index,
            memory_limit=_memory_limit(),
            on_host=False,
            on_calling_thread=False,
        )

    def open(self, function: CompiledFunction, device: Device) -> Engine:
        return open_on_gpu(function, device)

    def describe(self, device: Device, provider: str) -> str:
        return f"{provider} on GPU {device.index}"

    def survey(self, attempt: Attempt) -> Iterator[DeviceStatus]:
        for index in itertools.count():
            status = attempt(f"{self.name}:{index}")
            if status.usable or index == 0:
                yield status
            if not status.usable:
                return


class CudaBackend(_GpuBackend):
    name = names.CUDA
    aliases = names.CUDA_ALIASES


class TensorRtBackend(_GpuBackend):
    name = names.TENSORRT


def _memory_limit() -> int | None:
    megabytes = os.environ.get(_MEMORY_LIMIT, "")
    if megabytes and not (megabytes.isdecimal() and int(megabytes)):
        raise DeviceError(f"{_MEMORY_LIMIT} is '{megabytes}', expected a positive whole number.")
    return int(megabytes) << 20 if megabytes else None
