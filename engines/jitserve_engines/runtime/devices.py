"""Device names, what they stand for, and whether they can be used here."""

import contextlib
import importlib.util
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnxruntime

from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime import cores, installation

GPU_PROVIDERS = {"cuda": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}

_NAME = re.compile(r"(cpu|cuda|tensorrt)(?::([0-9]{1,4}))?|(openvino|auto)")
_GPU_WORKERS = 2  # One run's copies overlap with the other's kernels.
_MEMORY_LIMIT = "JITSERVE_GPU_MEMORY_MB"


@dataclass(frozen=True)
class Device:
    """A place to compute. Get one from `parse_devices`."""

    name: str
    kind: str
    """`cpu`, `cuda`, `tensorrt`, `openvino` or `auto`."""
    cores: int
    """How many runs can make progress at once, and how many threads a lone run may use."""
    index: int = 0
    cpus: tuple[int, ...] = ()
    """The cores that belong to it alone; empty if its threads are not pinned."""
    memory_limit: int | None = None
    """The most bytes of GPU memory that one function may hold."""

    @property
    def is_gpu(self) -> bool:
        return self.kind in GPU_PROVIDERS

    def pin_thread(self) -> None:
        """Keep the calling thread on this device's own cores, if it has any."""
        if self.cpus:
            _set_affinity(self.cpus)

    @contextlib.contextmanager
    def pinned(self) -> Iterator[None]:
        """Pin the calling thread for a while. Threads that it starts meanwhile stay pinned."""
        before = os.sched_getaffinity(0) if self.cpus else set()
        if before == set(self.cpus):
            yield
            return
        self.pin_thread()
        try:
            yield
        finally:
            _set_affinity(tuple(before))

    def __str__(self) -> str:
        return self.name


def parse_devices(names: Sequence[str]) -> list[Device]:
    """Resolve names together: `cpu:0` to `cpu:K` divide the cores, K being the highest named.

    A name may itself be a list with commas. Raises `DeviceError` for an unknown or unusable one.
    """
    listed = [names] if isinstance(names, str) else names
    parsed = [_parse(name) for entry in listed for name in entry.split(",")]
    if not parsed:
        raise DeviceError("no device was named. Name at least one, such as 'cpu'.")
    shares = 1 + max((index or 0 for kind, index in parsed if kind == "cpu"), default=0)
    return [_device(kind, index, shares) for kind, index in dict.fromkeys(parsed)]


def as_device(device: str | Device) -> Device:
    if isinstance(device, Device):
        return device
    devices = parse_devices([str(device)])
    if len(devices) > 1:
        raise DeviceError(f"got the devices '{device}', but a layer lives on one. Name one.")
    return devices[0]


def has_openvino() -> bool:
    return importlib.util.find_spec("openvino") is not None


def _parse(name: str) -> tuple[str, int | None]:
    match = _NAME.fullmatch(re.sub("^gpu", "cuda", name.strip().lower()))  # Paddle says `gpu`.
    if match is None:
        raise DeviceError(
            f"there is no device '{name}'. Use cpu, cpu:N, cuda:N, tensorrt:N, openvino or auto."
        )
    kind = match[1] or match[3]
    return kind, int(match[2]) if match[2] else (0 if kind in GPU_PROVIDERS else None)


def _device(kind: str, index: int | None, shares: int) -> Device:
    if index is None:
        if kind == "openvino" and not has_openvino():
            raise DeviceError(
                "device 'openvino' needs OpenVINO. "
                "In jitserve's clone, run: pip install '.[openvino]'"
            )
        return Device(kind, kind, cores.usable_cores())
    return _cpu_share(index, shares) if kind == "cpu" else _gpu(kind, index)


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


def _gpu(kind: str, index: int) -> Device:
    name = f"{kind}:{index}"
    if GPU_PROVIDERS[kind] not in onnxruntime.get_available_providers():
        raise DeviceError(f"device '{name}' needs {installation.missing_gpu_build(kind)}")
    megabytes = os.environ.get(_MEMORY_LIMIT, "")
    if megabytes and not (megabytes.isdecimal() and int(megabytes)):
        raise DeviceError(f"{_MEMORY_LIMIT} is '{megabytes}', expected a positive whole number.")
    limit = int(megabytes) << 20 if megabytes else None
    return Device(name, kind, _GPU_WORKERS, index, memory_limit=limit)


def _set_affinity(cpus: tuple[int, ...]) -> None:
    with contextlib.suppress(OSError):  # The container's cores were changed meanwhile.
        os.sched_setaffinity(0, cpus)
