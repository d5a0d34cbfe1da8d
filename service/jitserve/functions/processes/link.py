"""A Python process's end of the channel to its worker, and the calls that come through it."""

import contextlib
import functools
import itertools
import pickle
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from typing import IO, Any

from jitserve.functions.errors import ended
from jitserve.functions.frame import Bound, Frame, Order, Outputs, Peer
from jitserve.functions.processes.arena import ArenaReader, ArenaWriter
from jitserve.functions.processes.messages import Kind, Message, Packed, Parser, Setup
from jitserve.functions.processes.values import Failure, seal, unseal

_READ_BYTES = 1 << 16
_known_peer: Callable[[bytes], Peer] = functools.lru_cache(256)(pickle.loads)


class Link:
    """One thread reads `messages`. Any thread may use the rest."""

    def __init__(self, stream: socket.socket, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.own_peers: dict[str, Future[Peer]] = {}
        """The functions of its own version, which never change."""
        self._stream = stream
        self._parser = Parser(ArenaReader(incoming))
        self._arena = ArenaWriter(outgoing)
        self._reserving, self._writing = threading.Lock(), threading.Lock()
        self._numbers = itertools.count(1)
        self._questions: dict[int, tuple[Future[Any], Callable[[Any], Any]]] = {}

    def messages(self) -> Iterator[Message]:
        """Until the worker hangs up."""
        with contextlib.suppress(ConnectionError):
            while data := self._stream.recv(_READ_BYTES):
                yield from self._parser.feed(data)

    def send(self, kind: Kind, call: int = 0, value: Any = None, question: int = 0) -> None:
        """Raises what pickle does for a value that cannot travel."""
        packed, blocks = Packed.of(value), []
        if packed.large:
            with self._reserving:
                blocks = self._arena.reserve([each.nbytes for each in packed.large])
            for block, data in zip(blocks, packed.large, strict=True):
                self._arena.fill(block, 0, data)
        frame = packed.frame(kind, call, question, blocks)
        with self._writing, contextlib.suppress(ConnectionError):  # This process is ending.
            self._stream.sendall(frame)

    def ask(self, kind: Kind, call: int, value: Any, read: Callable[[Any], Any]) -> Future[Any]:
        """The future gets what `read` makes of the answer. Cancelling it tells the worker."""
        number, future = next(self._numbers), Future[Any]()

        def forget(_: Future[Any]) -> None:
            del self._questions[number]
            if future.cancelled():
                self.send(Kind.CANCEL, call, question=number)

        self._questions[number] = future, read
        future.add_done_callback(forget)
        try:
            self.send(kind, call, value, number)
        except Exception as error:
            future.set_exception(error)
        return future

    def take_answer(self, message: Message) -> None:
        if (question := self._questions.get(message.question)) is None:
            return
        future, read = question
        with contextlib.suppress(InvalidStateError):  # It was cancelled just now.
            try:
                if isinstance(answer := message.value.load(may_import=True), Failure):
                    future.set_exception(answer.error())
                else:
                    future.set_result(read(answer))
            except Exception as error:
                future.set_exception(error)

    def trim(self) -> None:
        with self._reserving:
            self._arena.trim()


class RemoteFrame(Frame):
    def __init__(self, link: Link, setup: Setup, number: int, order: Order) -> None:
        super().__init__(setup.home, order)
        self.thread: int | None = None
        """The one that runs it, while one does."""
        self._link = link
        self._package = setup.package
        self._number = number
        self._claim = threading.Lock()  # For whichever comes first: `begin` or `withdraw`.

    def begin(self) -> None:
        if self.has_ended or not self._claim.acquire(blocking=False):
            raise ended()
        self._link.send(Kind.BEGUN, self._number, threading.get_ident())

    def withdraw(self) -> None:
        if self._claim.acquire(blocking=False):
            self._link.send(Kind.WITHDRAWN, self._number)

    def _find(self, name: str) -> Future[Peer]:
        def read(answer: tuple[bytes, bool]) -> Peer:
            peer, is_lasting = _known_peer(answer[0]), answer[1]
            if is_lasting:
                found = Future[Peer]()
                found.set_result(peer)
                self._link.own_peers[name] = found
            return peer

        return self._link.own_peers.get(name) or self._link.ask(Kind.FIND, self._number, name, read)

    def _start_calls(
        self, name: str, peer: Peer, calls: list[Bound], blocks_a_loop: bool
    ) -> Future[Outputs]:
        for call in calls:
            for key, value in call.inputs.items():
                call.inputs[key] = seal(value, self._package, peer.package)
        question = name, calls, blocks_a_loop
        return self._link.ask(Kind.INNER_CALLS, self._number, question, _unsealed)


def _unsealed(outputs: Outputs) -> Outputs:
    return [[unseal(value) for value in each] for each in outputs]
