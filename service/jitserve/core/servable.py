"""Something that can be called: a saved function, a Python function, or any other."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from jitserve.scheduling.call import Call
from jitserve.scheduling.lane import Batching
from jitserve.scheduling.pool import Pool
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.shared import Table
from jitserve.scheduling.statistics import CallStatistics
from jitserve.wire.signature import Signature
from jitserve_engines.tensors.signature import Array


class Servable(ABC):
    """It may be made on any thread, and then belongs to the event loop."""

    precision: str | None = None
    example: Mapping[str, Array] | None = None
    """Inputs that it is known to accept."""
    tag = ""
    """That of its `Work`."""
    quarantine: str | None = None
    """Why it takes no calls, if it has kept crashing."""

    def __init__(
        self,
        signature: Signature,
        queue: CallQueue,
        pools: Sequence[Pool],
        batching: Batching,
        timeout: float,
        table: Table,
    ) -> None:
        self.name = signature.name
        self.label = queue.name
        """`model.function`"""
        self.signature = signature
        self.queue = queue
        self.pools = pools
        self.batching = batching
        self.timeout = timeout
        self.devices = ",".join(pool.device for pool in pools)
        labels = dict.fromkeys([*(pool.device for pool in pools), self.devices])
        self.counted_at = table.next_counter
        self.statistics = {label: CallStatistics(table) for label in labels}
        """By the device that ran a request, or by `devices` if none did."""

    @abstractmethod
    def submit(self, call: Call, alone: bool) -> None:
        """Take a call whose `inputs` fit the signature, or raise `UnavailableError`.

        `alone` says that no other request is open. The call may finish before this returns.
        """

    @abstractmethod
    def cancel(self, call: Call) -> None:
        """For a call that has not finished. Its `done` will not be called."""

    @abstractmethod
    def close(self) -> None:
        """No call is under way, and none will come."""

    @property
    def is_running(self) -> bool:
        """Whether this worker still runs a call, even one that nobody waits for."""
        return any(pool.slots.held for pool in self.pools)

    def check_room(self) -> None:
        """Raise `UnavailableError` if it could take no call now."""
        self.queue.check_room()

    def count_outputs(self, change: int) -> None:  # noqa: B027
        """So many more bytes of its results wait to be encoded. It may slow down meanwhile."""

    async def drop_scratch(self, counted: bool) -> None:  # noqa: B027
        """Give back its working memory."""
