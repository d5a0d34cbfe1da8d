"""What a back end is. A new one is a folder here, and a line in `registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from jitserve_engines.runtime import cores
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.storage.compiled import CompiledFunction


@dataclass(frozen=True)
class DeviceStatus:
    name: str
    usable: bool
    detail: str
    """What the device is, or why it cannot be used."""


Attempt: TypeAlias = Callable[[str], DeviceStatus]
"""Runs a small graph on the device of that name."""


class Backend(ABC):
    """Makes engines for a device, and owns that device's errors and checks. It has no state.

    The defaults suit one device on the host's cores. Every start imports every back end, so each
    imports its library, and onnx, only once it needs them.
    """

    name: str
    aliases: tuple[str, ...] = ()
    numbered = False
    """Whether it also takes `name:N`."""

    @property
    def usage(self) -> str:
        """Its devices' names, for a message."""
        return f"{self.name}:N" if self.numbered else self.name

    def device(self, index: int | None, highest: int) -> Device:
        """The device `name` or `name:index`. `highest` is the highest index named along with it.

        Raises `DeviceError`, with the cure, if it cannot be used here.
        """
        return Device(self.name, self.name, cores.usable_cores(), on_calling_thread=False)

    @abstractmethod
    def open(self, function: CompiledFunction, device: Device) -> Engine:
        """An engine that gives the answers and errors of `cpu`.

        `layer.to` can move one that keeps `function` as `compiled` and `device` as `place`.
        Raises `LoadError` or `DeviceError`.
        """

    def describe(self, device: Device, provider: str) -> str:
        """What a working device is, for `jitserve devices`."""
        return f"{provider} on {device.cores} core{'s' * (device.cores > 1)}"

    def survey(self, attempt: Attempt) -> Iterator[DeviceStatus]:
        """Its rows of `jitserve devices`."""
        yield attempt(self.name)
