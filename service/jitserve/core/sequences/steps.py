"""Takes a step through its turn: to its sequence's version, with its state, and on to the next.

The state is replaced only once the step has been answered, so any other outcome leaves it alone.
"""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, Protocol, TypeVar

from jitserve.core.access import Access
from jitserve.core.catalog import Catalog
from jitserve.core.request import Request
from jitserve.core.sequences import state
from jitserve.core.sequences.lines import Lines, Place
from jitserve.core.sequences.records import Before, Records
from jitserve.core.served import ServedVersion
from jitserve.scheduling.sequence_table import KEY_BYTES, Status
from jitserve.settings import Settings
from jitserve.system.background import in_daemon_thread
from jitserve.wire.datatypes import Buffer
from jitserve.wire.quoting import quote
from jitserve.wire.signature import Signature
from jitserve.wire.steps import Step
from jitserve_engines.errors import InputError, NotFoundError, UnavailableError
from jitserve_engines.runtime import ledger
from jitserve_engines.tensors.signature import Array

log = logging.getLogger(__name__)

T = TypeVar("T")

_INLINE_BYTES = ledger.TRIFLE_BYTES // 2  # A larger state is copied on a thread.
_FATES = {
    Status.UNKNOWN: "is unknown: it was not started on this server, or is long over",
    Status.ENDED: "has ended",
    Status.EXPIRED: "has expired, after {idle:g} s without a step",
    Status.LOST: "was lost in a crash",
}


class Host(Protocol):
    """The dispatcher."""

    def admit(self, request: Request, size: int) -> None: ...

    def submit(self, request: Request, function_name: str) -> None: ...

    def fail(self, request: Request, error: BaseException) -> None: ...


@dataclass(slots=True, eq=False)
class _Turn:
    key: bytes
    place: Place
    before: Before | None = None
    """Set once it has begun."""
    state: Mapping[str, Array] | None = None
    next_state: Sequence[Buffer] = ()


class Sequences:
    """Use it only on the event loop."""

    def __init__(
        self, settings: Settings, access: Access, catalog: Catalog, lines: Lines, records: Records
    ) -> None:
        self.lines = lines
        self.records = records
        self._shared = records.shared
        self._idle_seconds = settings.sequence_idle
        self._access = access
        self._catalog = catalog
        self._turns: dict[Request, _Turn] = {}

    def make_ready(self, request: Request, host: Host) -> bool:
        """Whether a step can run now. If not, it is submitted again when it has got further."""
        step, name = _step(request), _signature(request).name
        resume = partial(_or_fail, request, host, partial(host.submit, request, name))
        decoded_for = _signature(request).of_steps
        if (turn := self._turns.get(request) or self._line_up(request, resume)) is None:
            self._follow_sibling(request)
        elif turn.place.on_turn is not None:
            return False
        elif turn.before is None:
            self._begin(request, turn, host)
        if turn is not None and step.is_bare:
            self._end_without_a_run(request, turn)
            return False
        is_dormant = _version(request).dormancy is not None  # It follows no sequence after all.
        if is_dormant or not decoded_for.is_called_like(_signature(request).of_steps):
            assert request.decode_again is not None
            request.decode_again()
            return False
        if step.misfit is not None:
            raise step.misfit
        if turn is not None:
            if turn.state is None and not self._fetch_state(request, turn, host, resume):
                return False
            request.inputs, turn.state = {**request.inputs, **(turn.state or {})}, {}
        request.decode_again = None
        return True

    def take_state(self, request: Request) -> None:
        """Take it out of the outputs of a step that has run. Raises `Error` if it has no room."""
        if (turn := self._turns.get(request)) is not None:
            signature, ends = _signature(request), _step(request).ends
            request.outputs, arrays = state.split_outputs(signature, request.outputs)
            turn.next_state = () if ends else state.pack(signature, arrays)
            self.records.prepare(turn.place.record, sum(map(len, turn.next_state)), ends)

    def finish(self, request: Request, is_answered: bool) -> None:
        request.decode_again = _step(request).misfit = None  # Both lead back to the request.
        if (turn := self._turns.pop(request, None)) is None:
            return
        record = turn.place.record
        if is_answered and _step(request).ends:
            self.records.close(record, Status.ENDED)
        elif is_answered:
            assert turn.before is not None
            write = partial(self._shared.write, record, turn.next_state, turn.before.nbytes)
            saved = partial(self._saved, turn.place, _position(request))
            _copy(int(self._shared.nbytes[record]), write, saved)
            return
        elif turn.before is not None:
            self.records.restore(record, turn.before)
        self._leave(turn.place)

    def _line_up(self, request: Request, resume: Callable[[], None]) -> _Turn | None:
        """None if its function has no state, neither now nor in its sequence's version."""
        step, signature = _step(request), _signature(request)
        key = self._key(request, signature.name)
        record = self._shared.find(key)
        if not signature.state and (record is None or not self._shared.is_live(record)):
            return None
        if record is None:
            if not step.starts:
                raise self._gone(request, Status.UNKNOWN)
            record = self.records.record_for(key)
        self.records.touch(record)
        turn = self._turns[request] = _Turn(key, self.lines.join(record, request.nbytes, resume))
        return turn

    def _begin(self, request: Request, turn: _Turn, host: Host) -> None:
        record, step, name = turn.place.record, _step(request), _signature(request).name
        if self._shared.key(record) != turn.key:
            raise UnavailableError("too many sequences are starting at once. Try again shortly.")
        turn.before = self.records.look(record)
        if step.starts:
            own = self._version_of_sibling(request)
            if own is not None and own.functions[name].signature.state:
                _move(request, own)
            else:
                self._admit_start(request, host)
            self.records.start(record, _version(request).load_id, _position(request))
            return
        if turn.before.status != Status.OPEN:
            raise self._gone(request, turn.before.status)
        if (version := self._catalog.loaded(int(self._shared.load[record]))) is None:
            turn.before = Before(Status.LOST, 0)
            self.records.close(record, Status.LOST)
            raise self._gone(request, Status.LOST)
        self._shared.next_load[record] = version.load_id
        _move(request, version)

    def _end_without_a_run(self, request: Request, turn: _Turn) -> None:
        assert request.function is not None and request.reply is not None
        self.records.prepare(turn.place.record, 0, ends=True)
        request.queued_at = now = monotonic()
        request.run = request.function.devices, now, now
        request.reply(request)

    def _admit_start(self, request: Request, host: Host) -> None:
        name = _signature(request).name
        if not self._catalog.serves(_version(request)):  # The supervisor may be freeing it.
            host.admit(request, 0)
        if request.refusal is not None:
            raise request.refusal
        if _version(request).dormancy is not None:
            raise UnavailableError("the model has just left memory. Try again shortly.")
        request.function = _version(request).function(name)

    def _follow_sibling(self, request: Request) -> None:
        """For a function without state."""
        if (own := self._version_of_sibling(request)) is not None:
            _move(request, own)
        elif request.refusal is not None:
            raise request.refusal

    def _version_of_sibling(self, request: Request) -> ServedVersion | None:
        """That on which another function of its model has a sequence with the same id."""
        name = _signature(request).name
        for sibling in self._catalog.stateful_functions(_version(request).model) - {name}:
            record = self._shared.find(self._key(request, sibling))
            if record is not None and self._shared.is_live(record):
                own = self._catalog.loaded(int(self._shared.next_load[record]))
                if own is not None and name in own.functions:
                    return own
        return None

    def _fetch_state(
        self, request: Request, turn: _Turn, host: Host, resume: Callable[[], None]
    ) -> bool:
        """Whether it is there already."""
        assert turn.before is not None
        signature, nbytes = _signature(request), turn.before.nbytes
        if _step(request).starts:
            nbytes, fetch = signature.first_state_bytes, partial(state.first_state, signature)
        else:
            fetch = partial(state.unpack, signature, partial(self._shared.read, turn.place.record))
        if nbytes <= _INLINE_BYTES:
            turn.state = fetch()
            return True

        def fetch_within_budget() -> dict[str, Array]:
            with ledger.reserve(nbytes, "the sequence's state"):
                return fetch()

        def fetched(result: Callable[[], dict[str, Array]]) -> None:
            _or_fail(request, host, lambda: setattr(turn, "state", result()))
            resume()

        _copy(nbytes, fetch_within_budget, fetched)
        return False

    def _saved(self, place: Place, function: int, result: Callable[[], None]) -> None:
        try:
            result()
            self.records.commit(place.record, function)
        except OSError as error:
            log.error("a sequence is lost, because its state cannot be written: %s", error)
            self.records.close(place.record, Status.LOST)
        finally:
            self._leave(place)

    def _leave(self, place: Place) -> None:
        self.records.touch(place.record)
        self.lines.leave(place)

    def _key(self, request: Request, function: str) -> bytes:
        """With the caller's API key in it, so that each has its own ids and sees no others."""
        caller = self._access.identity((request.headers or {}).get(b"authorization"))
        name = ascii((caller, _version(request).model, function, _step(request).id))
        return hashlib.blake2b(name.encode(), digest_size=KEY_BYTES).digest()

    def _gone(self, request: Request, status: Status) -> NotFoundError:
        assert request.function is not None
        fate = _FATES[status].format(idle=self._idle_seconds)
        return NotFoundError(
            f"sequence {quote(_step(request).id)} of '{request.function.label}' {fate}. "
            "Send its first step with 'sequence_start'."
        )


def _move(request: Request, version: ServedVersion) -> None:
    named = request.target.version
    if named is not None and named.isdecimal() and (named.lstrip("0") or "0") != version.name:
        raise InputError(
            f"sequence {quote(_step(request).id)} is on version {version.name}, and this step "
            f"names version {quote(named)}. Name the same one, or none."
        )
    _version(request).leases -= 1
    version.leases += 1
    request.version, request.function = version, version.functions[_signature(request).name]


def _copy(nbytes: int, work: Callable[[], T], then: Callable[[Callable[[], T]], None]) -> None:
    """`then` gets what returns the result of `work`, or raises its error."""
    if nbytes <= _INLINE_BYTES:
        then(work)
    else:
        copying = asyncio.ensure_future(in_daemon_thread(work))
        copying.add_done_callback(asyncio.Task.exception)  # `then` may have no use for it.
        copying.add_done_callback(lambda done: then(done.result))


def _or_fail(request: Request, host: Host, work: Callable[[], Any]) -> None:
    if request.reply is not None:  # Unless it has ended meanwhile.
        try:
            work()
        except Exception as error:
            host.fail(request, error)


def _step(request: Request) -> Step:
    assert request.step is not None
    return request.step


def _version(request: Request) -> ServedVersion:
    assert request.version is not None
    return request.version


def _signature(request: Request) -> Signature:
    assert request.function is not None
    return request.function.signature


def _position(request: Request) -> int:
    return list(_version(request).functions).index(_signature(request).name)
