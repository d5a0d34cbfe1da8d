"""A call that a Python process runs, and the worker's answers to what it asks."""

import itertools
import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from jitserve.core.servable import Servable
from jitserve.functions.errors import ended
from jitserve.functions.frame import Bound, Opening, Outputs, Peer
from jitserve.functions.inner_calls import Finished, InnerCalls
from jitserve.functions.invocation import Invocation
from jitserve.functions.leases import Callee
from jitserve.functions.processes.channel import Channel
from jitserve.functions.processes.messages import Kind, Message
from jitserve.functions.processes.progress import Progress
from jitserve.functions.processes.values import Failure, flatten, restore
from jitserve.functions.runner import Done
from jitserve.functions.servable import PythonFunction

GRACE_SECONDS = 1.0
"""For code to end by itself once it is told to."""

Reply = Callable[[Any, BaseException | None], None]

_numbers = itertools.count(1)
_peers: WeakKeyDictionary[Servable, bytes] = WeakKeyDictionary()


@dataclass(eq=False)
class Profile:
    """What is known of how a function's calls run."""

    is_async: bool
    cpu_seconds: float = 0.0
    """What a call takes, lately. Async ones stay on one event loop, and so count for nothing."""
    seconds: float = 0.0
    """How long a call lasts, lately."""

    def note(self, cpu_seconds: float, seconds: float) -> None:
        """A call has ended by itself."""
        self.seconds = max(seconds, (self.seconds + seconds) / 2)
        if not self.is_async:
            self.cpu_seconds = (self.cpu_seconds + cpu_seconds) / 2

    def note_so_far(self, cpu_seconds: float) -> None:
        """A call that is still running has taken so much."""
        if not self.is_async:
            self.cpu_seconds = max(self.cpu_seconds, cpu_seconds)


class Job:
    """Use it only on the event loop."""

    def __init__(self, invocation: Invocation, profile: Profile, done: Done) -> None:
        self.number = next(_numbers)
        self.invocation = invocation
        self.profile = profile
        self.done = done
        self.progress: Progress | None = None
        """Of the line that it was last sent on."""
        self.tries = 0
        self.ended_at = math.inf
        self._questions: dict[int, InnerCalls] = {}

    def __str__(self) -> str:
        return f"'{self.invocation.function.label}' (request {self.invocation.call.id})"

    @property
    def thread(self) -> int | None:
        """The one that its code began on."""
        return None if self.progress is None else self.progress.thread_of(self.number)

    @property
    def has_begun(self) -> bool:
        """Until it has, another process can run it instead."""
        return self.thread is not None

    @property
    def is_wanted(self) -> bool:
        return not self.invocation.has_ended

    @property
    def grace(self) -> float:
        """Under overload, sound calls begin just before their deadline. They are not hung, so they
        get back the time that they waited, up to twice what such a call lasts."""
        waited = self.invocation.started_at - self.invocation.call.queued_at
        return GRACE_SECONDS + min(waited, 2 * self.profile.seconds)

    @property
    def has_had_its_grace(self) -> bool:
        return monotonic() > self.ended_at + self.grace

    @property
    def is_overdue(self) -> bool:
        """A call whose caller left may go on until its deadline, unless others need its slot."""
        is_late = monotonic() > self.invocation.call.expires_at + self.grace
        return self.has_had_its_grace and (is_late or self.invocation.function.queue.depth > 0)

    def send(self, channel: Channel) -> None:
        invocation = self.invocation
        caller = invocation.caller and _package_of(invocation.caller.function)
        inputs, *rest = invocation.order
        flat = {name: flatten(value) for name, value in inputs.items()}
        channel.send(Kind.CALL, self.number, (invocation.function.name, caller, flat, *rest))

    def answer(self, message: Message, channel: Channel) -> None:
        """Take a question of its code."""
        reply = partial(self._reply, channel, message.question)
        try:
            value = message.value.load(may_import=False)
            match message.kind:
                case Kind.INNER_CALLS:
                    self._start_calls(message.question, _flattening(reply), *value)
                case Kind.FIND:
                    self._find(value, reply)
                case Kind.YIELD:
                    self.invocation.pass_on(restore(value), reply)
                case Kind.PULL:
                    self._pull(_flattening(reply), *value)
        except Exception as error:
            reply(None, error)

    def cancel(self, question: int) -> None:
        if (calls := self._questions.get(question)) is not None:
            calls.stop(ended())

    def _find(self, name: str, reply: Reply) -> None:
        """The answer is the function, and whether the name will always mean that one."""
        is_own = self.invocation.own_function(name) is not None

        def found(callee: Callee) -> None:
            # A model's name means one thing to a function of that name, and another to the rest.
            reply((_pickled_peer(callee.function), is_own and name != callee.version.model), None)

        self.invocation.look_up(name, found, partial(reply, None))

    def _start_calls(
        self, question: int, done: Finished, name: str, flat: list[Any], blocks_a_loop: bool
    ) -> None:
        calls = self.invocation.inner_calls(name, map(_restored, flat), blocks_a_loop, done)
        self._questions[question] = calls
        calls.start()

    def _pull(self, done: Finished, stream: int, opening: Opening | None) -> None:
        restored = opening and opening._replace(call=_restored(opening.call))
        self.invocation.pull(stream, restored, done)

    def _reply(
        self, channel: Channel, question: int, value: Any, error: BaseException | None
    ) -> None:
        self._questions.pop(question, None)
        try:
            channel.send(Kind.ANSWER, self.number, Failure.of(error) if error else value, question)
        except Exception as failure:
            channel.send(Kind.ANSWER, self.number, Failure.of(failure), question)


def _flattening(reply: Reply) -> Finished:
    def done(outputs: Outputs, error: BaseException | None) -> None:
        reply([[flatten(value) for value in each] for each in outputs], error)

    return done


def _restored(call: Any) -> Bound:
    inputs, *rest = call
    return Bound({key: restore(value) for key, value in inputs.items()}, *rest)


def _pickled_peer(function: Servable) -> bytes:
    """Always the same bytes, by which the process knows it again."""
    if function not in _peers:
        peer = Peer(function.label, function.signature, _package_of(function))
        _peers[function] = pickle.dumps(peer)
    return _peers[function]


def _package_of(function: Servable) -> str | None:
    return function.package if isinstance(function, PythonFunction) else None
