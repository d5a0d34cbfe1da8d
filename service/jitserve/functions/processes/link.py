"""A Python process's ends of the sockets to its worker."""

import contextlib
import itertools
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from typing import Any

from jitserve.functions.processes.arena import ArenaReader, ArenaWriter
from jitserve.functions.processes.messages import READ_BYTES, Kind, Message, Packed, Parser
from jitserve.functions.processes.values import Failure

Read = Callable[[Any], Any]
"""Makes an answer into what was asked for."""


class Line:
    """One thread reads `messages`. Any thread may send."""

    def __init__(self, stream: socket.socket, incoming: ArenaReader, outgoing: ArenaWriter) -> None:
        self.incoming, self.outgoing = incoming, outgoing
        self._stream = stream
        self._writing = threading.Lock()
        self.messages = self._receive()
        """Until the worker hangs up."""

    def send(self, kind: Kind, call: int = 0, value: Any = None, question: int = 0) -> None:
        """Raises what pickle does for a value that cannot travel."""
        packed = Packed.of(value)
        sizes = [each.nbytes for each in packed.large]
        blocks = self.outgoing.reserve(sizes) if sizes else []
        for block, data in zip(blocks, packed.large, strict=True):
            self.outgoing.fill(block, 0, data)
        with self._writing:
            self._stream.sendall(packed.frame(kind, call, question, blocks))

    def ask(self, kind: Kind, call: int, value: Any, read: Read) -> Future[Any]:
        """For the thread that reads. The future is done when this returns."""
        self.send(kind, call, value)
        future: Future[Any] = Future()
        _answer(future, next(self.messages), read)
        return future

    def _receive(self) -> Iterator[Message]:
        parser = Parser(self.incoming)
        with contextlib.suppress(ConnectionError):
            while data := self._stream.recv(READ_BYTES):
                yield from parser.feed(data)


class MainLine(Line):
    """Any thread may ask through it, and does not wait."""

    def __init__(self, stream: socket.socket, incoming: ArenaReader, outgoing: ArenaWriter) -> None:
        super().__init__(stream, incoming, outgoing)
        self._numbers = itertools.count(1)
        self._questions: dict[int, tuple[Future[Any], Read]] = {}

    def ask(self, kind: Kind, call: int, value: Any, read: Read) -> Future[Any]:
        """Cancelling the future tells the worker."""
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
        if (question := self._questions.get(message.question)) is not None:
            with contextlib.suppress(InvalidStateError):  # It was cancelled just now.
                _answer(question[0], message, question[1])


def _answer(future: Future[Any], message: Message, read: Read) -> None:
    try:
        if isinstance(answer := message.value.load(may_import=True), Failure):
            future.set_exception(answer.error())
        else:
            future.set_result(read(answer))
    except Exception as error:
        future.set_exception(error)
