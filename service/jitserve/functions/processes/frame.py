"""A call in a Python process, whose context is answered by the worker."""

import functools
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from jitserve.functions.errors import ended
from jitserve.functions.frame import Bound, Frame, Opening, Order, Outputs, Peer
from jitserve.functions.processes.link import Line, MainLine
from jitserve.functions.processes.messages import Kind, Setup
from jitserve.functions.processes.progress import Progress
from jitserve.functions.processes.values import Flat, flatten, restore, seal, unseal

_known_peer: Callable[[bytes], Peer] = functools.lru_cache(256)(pickle.loads)
_own_peers: dict[str, Future[Peer]] = {}  # The functions of its own version never change.


class RemoteFrame(Frame):
    """It is made on the thread that runs it, which reads `line`."""

    def __init__(
        self,
        setup: Setup,
        number: int,
        order: Order,
        caller: str | None,
        line: Line,
        progress: Progress,
        main: MainLine,
    ) -> None:
        """`caller` is the package of the function that made the call, if that is a user's."""
        super().__init__(setup.home, order)
        self.thread = threading.get_ident()
        self._package = setup.package
        self._caller = caller
        self._number = number
        self._line = line
        self._progress = progress
        self._main = main
        self._claim = threading.Lock()  # For whichever comes first: `begin` or `withdraw`.

    def begin(self) -> None:
        has_ended = self.has_ended or self._progress.has_ended(self._number)
        if has_ended or not self._claim.acquire(blocking=False):
            raise ended()
        self._progress.begin(self._number, threading.get_ident())

    def withdraw(self) -> None:
        if self._claim.acquire(blocking=False):
            self._line.send(Kind.WITHDRAWN, self._number)

    def send_value(self, value: Any, waits: bool) -> Future[None]:
        flat = flatten(seal(value, self._package, self._caller))
        return self._way(waits).ask(Kind.YIELD, self._number, flat, lambda _: None)

    def pull(
        self, stream: int, peer: Peer, opening: Opening | None, waits: bool
    ) -> Future[Outputs]:
        flat = opening and opening._replace(call=self._flattened(opening.call, peer))
        return self._way(waits).ask(Kind.PULL, self._number, (stream, flat), _outputs)

    def close_stream(self, stream: int) -> None:
        if not self.has_ended:
            self._main.send(Kind.CLOSE, self._number, stream)

    def _find(self, name: str, waits: bool) -> Future[Peer]:
        def read(answer: tuple[bytes, bool]) -> Peer:
            peer, is_lasting = _known_peer(answer[0]), answer[1]
            if is_lasting:
                found = Future[Peer]()
                found.set_result(peer)
                _own_peers[name] = found
            return peer

        return _own_peers.get(name) or self._way(waits).ask(Kind.FIND, self._number, name, read)

    def _start_calls(
        self, name: str, peer: Peer, calls: list[Bound], waits: bool, blocks_a_loop: bool
    ) -> Future[Outputs]:
        question = name, [self._flattened(each, peer) for each in calls], blocks_a_loop
        return self._way(waits).ask(Kind.INNER_CALLS, self._number, question, _outputs)

    def _flattened(self, call: Bound, peer: Peer) -> Any:
        own, other = self._package, peer.package
        inputs, *rest = call
        return {key: flatten(seal(value, own, other)) for key, value in inputs.items()}, *rest

    def _way(self, waits: bool) -> Line:
        """A thread that waits anyway reads its own answer, which saves waking another."""
        is_reader = threading.get_ident() == self.thread and not self.has_ended
        return self._line if waits and is_reader else self._main


def _outputs(answer: list[list[Flat]]) -> Outputs:
    return [[unseal(restore(value)) for value in each] for each in answer]
