"""The only place that applies keys, limits, routing, deadlines and metrics to a request.

A transport calls `admit`, reads and decodes the inputs, and calls `submit`. It gets the request
back through `reply`, encodes the outputs, and calls `finish`. If a step raises, it calls `fail`.
A stream is one such request, whose values reach the transport through `take_value` before that.
These are plain calls, because a task for each request would cost as much as a small model's run.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import monotonic

from jitserve.core.access import Access
from jitserve.core.catalog import Catalog
from jitserve.core.control import Control, OnDisk
from jitserve.core.crashes import Crash
from jitserve.core.deadlines import Deadlines
from jitserve.core.demands import Need
from jitserve.core.errors import SlowUploadError, outcome_of
from jitserve.core.guard import Guard
from jitserve.core.request import Request
from jitserve.core.sequences.steps import Sequences
from jitserve.core.served import ServedVersion
from jitserve.core.shadows import Shadows
from jitserve.core.uploads import Uploads
from jitserve.core.waiting_room import Wait, WaitingRoom
from jitserve.scheduling.barrier import Barrier
from jitserve.scheduling.call import Call
from jitserve.scheduling.memory import Memory
from jitserve.scheduling.running import Note, Work
from jitserve.scheduling.shared import Table
from jitserve.settings import Settings
from jitserve_engines.errors import DeadlineError, NotFoundError, TooLargeError, UnavailableError

_SMALL_BODY_BYTES = 16 << 10  # Refusing it would save less than its connection takes.

Observer = Callable[[Request], None]
"""Is shown every request from outside, once it has ended."""


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        access: Access,
        catalog: Catalog,
        control: Control,
        table: Table,
        memory: Memory,
        sequences: Sequences,
        observers: Sequence[Observer] = (),
    ) -> None:
        self.settings = settings
        self.catalog = catalog
        self.memory = memory
        self.sequences = sequences
        self.barrier = Barrier(table)
        """Wait for it before reading statistics."""
        self.waiting_room = WaitingRoom(settings, catalog, control.report_demand)
        self._access = access
        self._control = control
        self._observers = observers
        self._deadlines = Deadlines(self._expire)
        self._uploads = Uploads(
            settings.max_uploads, settings.max_upload_bytes, catalog, table, self.fail
        )
        self._guard = Guard(control.report_verdict)
        self._shadows = Shadows(
            self._submit_shadow, self.finish, self.fail, memory, self.waiting_room
        )
        self._shadow_deadlines = Deadlines(self._expire)  # Apart, since a caller is still alone.

    @property
    def needs_keys(self) -> bool:
        return self._access.is_guarded

    def check_key(self, authorization: bytes | None, reads_only: bool = False) -> None:
        """For what is no call of a function, such as metadata."""
        self._access.check(authorization, reads_only)

    async def on_disk(self) -> Mapping[str, OnDisk]:
        return await self._control.on_disk()

    def control(self, authorization: bytes | None) -> Control:
        """The way to change what is served, for an admin key."""
        self._access.check_admin(authorization)
        return self._control

    def report_crash(self, cause: str, calls: Sequence[Call]) -> None:
        """A process that this worker has started died by its own fault, while it ran `calls`."""
        notes = [Note(Work.from_tag(call.tag), [call.id], call.depth) for call in calls]
        self._control.report_crash(Crash.of(cause, True, notes))

    def admit(self, request: Request, size: int) -> None:
        """Refuse what can be refused before `size` bytes are read, and lease a version."""
        if self._access.is_guarded:
            self._access.check(request.headers.get(b"authorization") if request.headers else None)
        try:
            version, function = self.catalog.resolve(request.target, request.headers)
            request.refusal = None
        except NotFoundError as error:  # Only its body can show that it is a step.
            if (held := self.catalog.resolve_held(request.target)) is None:
                raise
            (version, function), request.refusal = held, error.with_traceback(None)
        if request.upload_bytes is not None:  # Its target came with its body.
            self._uploads.close(request)
        if request.version is not None:  # Its body names another target than its start did.
            request.version.leases -= 1
        request.version, request.function = version, function
        version.leases += 1
        self.check_size(size)
        budget = self.memory.budget
        budget.has_had_calls = True
        if budget.is_full and size > _SMALL_BODY_BYTES:
            raise budget.refusal(size, "the call")
        if function is not None and not function.queue.has_room():
            function.check_room()

    def check_size(self, size: int) -> None:
        """A transport calls it itself for a body whose target is not known until it has arrived."""
        if size > self.settings.max_body:
            raise TooLargeError(
                f"the body has {size} bytes or more, and the limit is {self.settings.max_body}. "
                "Send fewer rows, send tensors as bytes, or raise --max-body."
            )

    def start_upload(self, request: Request, announced: int) -> None:
        """Its body is not there yet, or takes a while to decode."""
        self._uploads.open(request, announced)
        seconds = self.settings.upload_timeout
        function = request.function
        self._deadlines.watch(request, min(seconds, function.timeout) if function else seconds)

    def count_upload(self, request: Request, more: int) -> None:
        assert request.upload_bytes is not None
        self.check_size(request.upload_bytes + more)
        self.memory.admit_bytes(request.upload_bytes, more)
        self._uploads.grow(request, more)

    def start_decoding(self, request: Request) -> None:
        """Its body has arrived, so the limit on the time for that no longer applies."""
        self._uploads.note_arrival(request)
        self._deadlines.watch(request, (request.function or self.settings).timeout)

    def needs_load_first(self, request: Request) -> bool:
        """Whether it must `wait_for_load` before it is decoded.

        Not if it may turn out to be a step: its sequence may keep another version in memory, and
        so leave no room for this one.
        """
        version = request.version
        if version is None or version.dormancy is None:
            return False
        may_be_a_step = version.is_opened and self.catalog.stateful_functions(version.model)
        return request.step is not None or not may_be_a_step

    def wait_for_load(self, request: Request, resume: Callable[[], None]) -> Wait:
        """For one whose body has arrived, and whose version is dormant.

        It is admitted again before `resume`. Its transport cancels the wait if it ends first.
        """
        version, function = request.version, request.function
        assert version is not None and version.dormancy is not None
        if request.upload_bytes is not None:
            self._uploads.close(request)
        seconds = function.timeout if function else version.dormancy.timeout_for(request.target)
        self._deadlines.watch(request, seconds)
        go_on, fail = partial(self._admit_again, request, resume), partial(self.fail, request)
        return self.waiting_room.add(Wait(version, Need.CALL, go_on, fail, request.nbytes))

    def submit(self, request: Request, function_name: str) -> None:
        """Queue an admitted request, which now has its `inputs`."""
        assert request.version is not None
        function = request.function = request.version.functions[function_name]
        if request.upload_bytes is not None:
            self._uploads.close(request)
        self._deadlines.watch(request, function.timeout)
        if monotonic() >= request.expires_at:
            raise self._lateness(request)
        done = self._computed
        if request.step is not None:
            if not self.sequences.make_ready(request, self):
                return
            function, done = request.function, self._step_computed
        elif request.refusal is not None:
            raise request.refusal
        if function.quarantine is not None:
            raise UnavailableError(function.quarantine)
        if self.memory.is_resting:
            self.memory.rouse()
        request.done, request.tag = done, function.tag
        function.submit(request, len(self._deadlines.watched) == 1)

    def submit_inner(self, request: Request, has_siblings: bool) -> bool:
        """Queue a function's own call, unless there is no room now.

        It comes with its version and function. The request that caused it has shown the key, and
        is the one that has a deadline.
        """
        assert request.version is not None and request.function is not None
        request.version.leases += 1
        request.received_at, request.tag = request.started_at, request.function.tag
        request.is_shadow |= request.parent is not None and request.parent.call.is_shadow
        if request.function.quarantine is not None:  # Waiting would not help.
            self.fail(request, UnavailableError(request.function.quarantine))
            return True
        request.done = self._computed
        request.is_bulk = has_siblings or (
            request.parent is not None and request.parent.call.is_bulk
        )
        try:
            request.function.submit(request, not has_siblings and len(self._deadlines.watched) == 1)
        except UnavailableError:
            request.version.leases -= 1
            return False
        return True

    def start_encoding(self, request: Request, nbytes: int) -> None:
        """Its outputs take a while to encode, and count against its function meanwhile."""
        assert request.function is not None
        request.function.count_outputs(nbytes - request.output_bytes)  # A stream has many.
        request.output_bytes = nbytes

    def finish(self, request: Request) -> None:
        """Its outputs are encoded. They may have been sent too, in this same step of the loop."""
        self._close(request, "ok")
        if self._observers:
            self._observe(request)

    def fail(self, request: Request, error: BaseException) -> None:
        if (reply := request.reply) is not None:
            self._close(request, outcome_of(error))
            request.error = error
            reply(request)
            self._observe(request)
        error.__traceback__ = None  # Its frames hold the request's tensors, in a cycle.

    def cancel(self, request: Request, is_late: bool = False) -> None:
        """Nobody waits for it any more. `is_late` if its caller left because of the deadline."""
        if request.reply is not None:
            is_late = is_late or monotonic() >= request.expires_at
            self._close(request, "timeout" if is_late else "cancelled")
            self._observe(request)

    def refuse_unfinished(self) -> None:
        for request in list(self._deadlines.watched):
            self.fail(request, UnavailableError("the server stopped before this call had ended."))

    def _admit_again(
        self, request: Request, resume: Callable[[], None], loaded: ServedVersion | None
    ) -> None:
        """It keeps the version that was chosen for it, if that still serves."""
        target = request.target
        request.target = target._replace(version=loaded.name) if loaded else target
        try:
            self.admit(request, 0)
        finally:
            request.target = target
        resume()

    def _submit_shadow(self, request: Request) -> None:
        """The call that it is a copy of has shown the key, and passed the limits."""
        assert request.function is not None
        model = self.catalog.models.get(request.target.model)
        if model is None or model.shadow is not request.version:
            raise UnavailableError("the version is no longer a shadow.")
        self._shadow_deadlines.watch(request, request.function.timeout)
        if not self.submit_inner(request, has_siblings=False):
            self._shadow_deadlines.watched.discard(request)
            raise UnavailableError("the shadow has no room.")

    def _computed(self, request: Request) -> None:
        if (ran := request.execution) is not None:
            request.run = ran.device, ran.started_at, ran.ended_at
        if request.error is not None:
            self.fail(request, request.error)
        elif request.reply is not None:
            request.reply(request)

    def _step_computed(self, request: Request) -> None:
        try:
            if monotonic() >= request.expires_at:  # Its caller will take it for failed.
                raise self._lateness(request)
            if request.error is None:
                self.sequences.take_state(request)
        except Exception as error:
            request.error = error
        self._computed(request)

    def _expire(self, request: Request) -> None:
        self.fail(request, self._lateness(request))

    def _lateness(self, request: Request) -> Exception:
        waited = request.expires_at - request.started_at
        if not request.received_at and waited >= self.settings.upload_timeout - 1e-6:
            return SlowUploadError(f"the body did not arrive within {waited:.3g} s.")
        state = "running" if request.execution and request.execution.started_at else "waiting"
        if request.version is not None and request.version.dormancy is not None:
            state = f"waiting for model '{request.version.model}' to load"
        return DeadlineError(f"the call's deadline of {waited:.3g} s passed while {state}.")

    def _close(self, request: Request, outcome: str) -> None:
        request.reply, request.outcome, request.ended_at = None, outcome, monotonic()
        self._deadlines.watched.discard(request)
        function = request.function
        if request.upload_bytes is not None:
            self._uploads.close(request)
        if function is not None and request.done is not None and request.queued_at:
            function.cancel(request)
        if function is not None and request.output_bytes:
            function.count_outputs(-request.output_bytes)
        if request.step is not None:
            self.sequences.finish(request, is_answered=outcome == "ok")
        if request.version is not None:
            request.version.leases -= 1
            if request.is_shadow:
                self._shadow_deadlines.watched.discard(request)
                return
            _count(request, outcome)
            if request.version.is_watched:
                self._show_to_rollout(request, request.version)
        request.take_value = None  # It leads back to the request.

    def _show_to_rollout(self, request: Request, version: ServedVersion) -> None:
        """Calls between a version's own functions are only parts of another."""
        model, number = self.catalog.models.get(version.model), int(version.name)
        if model is None or model.versions.get(number) is not version or _is_within(request):
            return
        routing, shadow = model.routing, model.shadow
        if routing.guard and request.target.version is None and routing.shares.get(number):
            self._guard.note(request, model, routing.guard)
        # A step needs its state, and a stream has left no outputs to compare.
        can_repeat = request.outcome == "ok" and request.step is None and not request.take_value
        if can_repeat and shadow is not None and shadow is not version:
            self._shadows.offer(request, shadow, routing.tolerance)

    def _observe(self, request: Request) -> None:
        if request.origin is not None:
            for observe in self._observers:
                observe(request)


def _is_within(request: Request) -> bool:
    caller = request.parent and request.parent.call
    return isinstance(caller, Request) and caller.version is request.version


def _count(request: Request, outcome: str) -> None:
    function, target, run = request.function, request.target, request.run
    if function is None and request.version and not (target.function or target.is_dotted):
        function = request.version.functions.get("forward")  # Its body was to name one.
    if function is None:
        return
    statistics = function.statistics[run[0] if run else function.devices]
    if outcome != "ok" or run is None:
        statistics.add_failure(outcome, request.started_at, request.ended_at)
        return
    statistics.add_success(
        request.rows or 1,
        request.started_at,
        request.received_at,
        request.queued_at,
        run[1],
        run[2],
        request.ended_at,
    )
