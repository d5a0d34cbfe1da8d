"""One call of a Python function, as seen from where its code runs."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from jitserve.core.errors import CallError
from jitserve.functions.errors import InnerInputError, blame
from jitserve.wire.signature import Signature
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.feeding import Arguments, split_seed
from jitserve_engines.tensors.signature import Attribute

Outputs = list[list[Any]]
"""Those of each of several calls."""


class Home(NamedTuple):
    """The version that a function belongs to."""

    model: str
    version: str
    folder: Path
    version_folder: Path
    attributes: Sequence[Attribute] = ()


class Order(NamedTuple):
    """What a function is asked to do."""

    inputs: Mapping[str, Any]
    request_id: str
    expires_at: float
    given: frozenset[str] | None
    """For an inner call: the inputs that came unchanged from the request's sender."""
    blocks_a_loop: bool
    list_bytes: int | None = None
    """If it yields and its caller takes no stream: how large the list may be."""


class Peer(NamedTuple):
    """A function that can be called."""

    label: str
    signature: Signature
    package: str | None = None
    """The name that its code is imported under, if that is a user's."""
    task_steps: object = None
    """Of its version. They never leave the worker."""


class Bound(NamedTuple):
    """An inner call whose inputs fit its function."""

    inputs: dict[str, Any]
    seed: int | None
    given: frozenset[str]


class Opening(NamedTuple):
    """An inner call that is read as a stream."""

    name: str
    call: Bound
    blocks_a_loop: bool


_stream_numbers = itertools.count()


class Frame(ABC):
    """Any thread may use it."""

    def __init__(self, home: Home, order: Order) -> None:
        self.home = home
        self.order = order
        self.given: list[Any] = []
        """The values that came from the request's sender."""
        self.has_ended = False
        self.on_end: Callable[[], None] | None = None
        self._peers: dict[str, Future[Peer]] = {}

    def begin(self) -> None:  # noqa: B027
        """The function's code is about to run."""

    def end(self) -> None:
        """Nobody waits for its result."""
        self.has_ended = True
        if (on_end := self.on_end) is not None:
            on_end()

    def find(self, name: str, waits: bool) -> Future[Peer]:
        """`waits` says that this thread will block on the future."""
        known = self._peers.get(name)
        if known is None or not known.done() or known.cancelled() or known.exception():
            known = self._peers[name] = self._find(name, waits)
        return known

    def start_calls(
        self, name: str, peer: Peer, calls: Sequence[Arguments], waits: bool
    ) -> Future[Outputs]:
        """`peer` is what `name` was found to be."""
        bound = [self._bind(peer, arguments) for arguments in calls]
        return self._start_calls(name, peer, bound, waits, waits and _is_on_a_loop())

    def open_stream(
        self, name: str, peer: Peer, arguments: Arguments, waits: bool
    ) -> tuple[int, Future[Outputs]]:
        """The stream's number, and the first `pull`."""
        if peer.signature.yields is None:
            raise CallError(f"a function reads '{peer.label}' as a stream, but it does not yield.")
        opening = Opening(name, self._bind(peer, arguments), waits and _is_on_a_loop())
        number = next(_stream_numbers)
        return number, self.pull(number, peer, opening, waits)

    @abstractmethod
    def pull(
        self, stream: int, peer: Peer, opening: Opening | None, waits: bool
    ) -> Future[Outputs]:
        """The stream's next value as one call's outputs, or no outputs after its last."""

    @abstractmethod
    def close_stream(self, stream: int) -> None: ...

    @abstractmethod
    def send_value(self, value: Any, waits: bool) -> Future[None]:
        """For one that the function has yielded. The future is done when it may go on."""

    @abstractmethod
    def _find(self, name: str, waits: bool) -> Future[Peer]: ...

    @abstractmethod
    def _start_calls(
        self, name: str, peer: Peer, calls: list[Bound], waits: bool, blocks_a_loop: bool
    ) -> Future[Outputs]: ...

    def _bind(self, peer: Peer, arguments: Arguments) -> Bound:
        signature = peer.signature
        try:
            named, seed = split_seed(signature.inputs, arguments[1])
            inputs = signature.bind(arguments[0], named)
        except InputError as error:
            raise InnerInputError(f"calling '{peer.label}': {error}") from None
        given = frozenset(n for n, value in inputs.items() if any(value is g for g in self.given))
        for name, value in inputs.items():
            if (parameter := signature.by_name[name]).kind == "tensor":
                try:
                    inputs[name] = fit(parameter.spec, value)
                except InputError as error:
                    refusal = InputError(f"calling '{peer.label}': {error}")
                    raise blame(refusal, name in given) from None
        return Bound(inputs, seed, given)


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
