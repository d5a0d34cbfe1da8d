"""The devices `cpu` and `cpu:N`."""

import dataclasses
import os
from collections.abc import Iterator

from jitserve_engines.backends.backend import Attempt, Backend, DeviceStatus
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime import cores
from jitserve_engines.runtime.devices import Device, host_cpu
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.storage.compiled import CompiledFunction


class CpuBackend(Backend):
    name = "cpu"
    numbered = True

    @property
    def usage(self) -> str:
        return "cpu, cpu:N"

    def device(self, index: int | None, highest: int) -> Device:
        """`cpu:0` to `cpu:highest` divide the cores."""
        return host_cpu() if index is None else _cpu_share(index, highest + 1)

    def open(self, function: CompiledFunction, device: Device) -> Engine:
        return OrtEngine(function, device)

    def describe(self, device: Device, provider: str) -> str:
        if not device.cpus:
            return super().describe(device, provider)
        highest = len(cores.allowed_cpus()) - 1
        return f"{provider} on a pinned share of the cores, for N from 0 to {highest}"

    def survey(self, attempt: Attempt) -> Iterator[DeviceStatus]:
        yield attempt("cpu")
        yield dataclasses.replace(attempt("cpu:0"), name="cpu:N")


def _cpu_share(index: int, shares: int) -> Device:
    allowed = cores.allowed_cpus()
    if shares > len(allowed):
        raise DeviceError(
            f"device 'cpu:{shares - 1}' needs {shares} cores, but this process may use "
            f"{len(allowed)}. The highest is cpu:{len(allowed) - 1}."
        )
    if not hasattr(os, "sched_setaffinity"):
        raise DeviceError(f"device 'cpu:{index}' pins threads, which needs Linux. Use 'cpu'.")
    cpus = cores.partition(allowed, shares)[index]
    threads = max(1, cores.usable_cores() * len(cpus) // len(allowed))
    return Device(f"cpu:{index}", "cpu", threads, index, cpus)
