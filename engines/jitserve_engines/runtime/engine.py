"""The interface between a back end and those who call it."""

from collections.abc import Callable, Sequence
from typing import Protocol

from jitserve_engines.tensors.signature import Array, TensorSpec


class Run:
    """The switches of one run. Make a new one for each; `cancel` may come from any thread."""

    __slots__ = ("_stop", "all_cores", "cancelled", "memory", "seed", "trial", "waits")

    def __init__(
        self,
        all_cores: bool = True,
        seed: int | None = None,
        trial: bool = False,
        waits: bool = True,
    ) -> None:
        self.all_cores = all_cores
        """Whether the run may use every core of its device, or only the calling thread."""
        self.seed = seed
        """From 0 to 2^64 - 1. It makes random draws repeatable; without it they are new."""
        self.trial = trial
        """Whether its inputs are invented, so that a refusal is not worth a second try."""
        self.waits = waits
        """Whether it waits for memory that is not free, rather than raise `ShortageError`."""
        self.memory = 0
        """Bytes that an earlier try has shown it to need."""
        self.cancelled = False
        self._stop: Callable[[], None] | None = None

    def cancel(self) -> None:
        """Make the run raise `DeadlineError` as soon as the back end can stop."""
        self.cancelled = True
        if self._stop is not None:
            self._stop()

    def on_cancel(self, stop: Callable[[], None]) -> None:
        """For back ends: say how this run is stopped. `stop` may be called twice."""
        self._stop = stop
        if self.cancelled:
            stop()


class Engine(Protocol):
    """Runs one function on one device. Thread-safe; clones exist so that runs can overlap."""

    @property
    def inputs(self) -> tuple[TensorSpec, ...]: ...

    @property
    def outputs(self) -> tuple[TensorSpec, ...]: ...

    @property
    def device(self) -> str:
        """The device's name, such as `cpu` or `cuda:0`."""

    @property
    def provider(self) -> str:
        """What really computes, such as `CPUExecutionProvider`."""

    @property
    def scratch_bytes(self) -> int:
        """The working memory that runs have left, as measured. Clones share one figure."""

    def run(self, inputs: Sequence[Array], run: Run | None = None) -> list[Array]:
        """Compute all outputs from arrays that already match `inputs` in dtype and shape.

        Without `run`, it stays on the calling thread and cannot be cancelled, which costs least.
        Raises `InputError` for values or sizes that the function refuses, `TooLargeError` or
        `ShortageError` for memory that the ledger refuses, `DeadlineError` when cancelled and
        `DeviceError` when the device fails.
        """

    def clone(self) -> "Engine":
        """Another engine on the same weights. Cheap: it never copies them."""

    def drop_scratch(self) -> None:
        """Give back the working memory that earlier runs left. Safe while others run."""
