"""The back ends, and the device that a name stands for."""

import re
from collections.abc import Sequence

from jitserve_engines.backends.auto import AutoBackend
from jitserve_engines.backends.backend import Backend
from jitserve_engines.backends.gpu.backend import CudaBackend, TensorRtBackend
from jitserve_engines.backends.onnxruntime.backend import CpuBackend
from jitserve_engines.backends.openvino.backend import OpenVinoBackend
from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime.devices import Device

BACKENDS: list[Backend] = [
    CpuBackend(),
    OpenVinoBackend(),
    AutoBackend(),
    CudaBackend(),
    TensorRtBackend(),
]

_NAME = re.compile(r"([^:]+)(?::([0-9]{1,4}))?")


def parse_devices(names: Sequence[str]) -> list[Device]:
    """Resolve names together, since a back end may divide what it has among those that are named.

    A name may itself be a list with commas. Raises `DeviceError` for an unknown or unusable one.
    """
    listed = [names] if isinstance(names, str) else names
    parsed = [_parse(name) for entry in listed for name in entry.split(",")]
    if not parsed:
        raise DeviceError("no device was named. Name at least one, such as 'cpu'.")
    devices = (
        backend.device(index, highest=max(n or 0 for each, n in parsed if each is backend))
        for backend, index in parsed
    )
    return list(dict.fromkeys(devices))


def as_device(device: str | Device) -> Device:
    if isinstance(device, Device):
        return device
    devices = parse_devices([str(device)])
    if len(devices) > 1:
        raise DeviceError(f"got the devices '{device}', but a layer lives on one. Name one.")
    return devices[0]


def backend_of(device: Device) -> Backend:
    return _parse(device.backend)[0]


def _parse(name: str) -> tuple[Backend, int | None]:
    if match := _NAME.fullmatch(name.strip().lower()):
        word, index = match.groups()
        for backend in BACKENDS:
            if word in (backend.name, *backend.aliases) and (backend.numbered or index is None):
                return backend, None if index is None else int(index)
    *others, last = (backend.usage for backend in BACKENDS)
    raise DeviceError(f"there is no device '{name}'. Use {', '.join(others)} or {last}.")
