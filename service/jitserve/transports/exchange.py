"""What one inference call does on any transport, from its decoded inputs to its reply."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from jitserve.core.dispatcher import Dispatcher
from jitserve.core.request import Request
from jitserve.core.waiting_room import Wait
from jitserve.scheduling.memory_queue import MemoryWait
from jitserve.transports.fair_executor import Done, Job
from jitserve.transports.offload import Offload
from jitserve.wire.signature import Parameter
from jitserve.wire.steps import Step
from jitserve.wire.values import count_bytes
from jitserve_engines.errors import ShortageError
from jitserve_engines.runtime import ledger

Start = Callable[[Done], Job]
"""Gives a job to the `Offload`."""

_SMALL_REPLY_BYTES = 64 << 10


class ValidCall(Protocol):
    function: str
    inputs: Mapping[str, Any]
    outputs: Sequence[tuple[Parameter, int]]
    timeout: float | None
    seed: int | None
    priority: int
    step: Step | None


D = TypeVar("D", bound=ValidCall)


class BaseExchange(Generic[D]):
    """A subclass sets the attributes itself, since a call to `__init__` would cost each request."""

    _dispatcher: Dispatcher
    _offload: Offload
    _request: Request
    _decoded: D
    _body: object
    """What has arrived, until all has."""
    _source: Any = None
    """What is being decoded, in the form that `_decode_again` takes."""
    _job: Job | MemoryWait | Wait | None = None
    _is_stream = False

    def fail(self, error: BaseException) -> None:
        self._dispatcher.fail(self._request, error)

    def _submit(self, decoded: D) -> None:
        request = self._request
        assert request.version is not None
        if request.version.dormancy is not None and (decoded.step is None or decoded.step.starts):
            self._wait_for_load(decoded.timeout)
            return
        self._decoded = decoded
        request.inputs, request.seed = decoded.inputs, decoded.seed
        request.priority = decoded.priority
        if decoded.timeout is not None and decoded.timeout < request.timeout:
            request.timeout = decoded.timeout
        if decoded.step is not None:
            request.step = decoded.step
            request.decode_again = partial(self._decode_again, self._source)
        self._source = None
        if (value := request.version.signatures[decoded.function].yields) and self._takes_stream():
            self._is_stream = True
            decoded.outputs, request.take_value = [(value, 0)], self._take_value
        self._dispatcher.submit(request, decoded.function)

    def _takes_stream(self) -> bool:
        """Whether its caller wants the values of a function that yields one by one."""
        return False

    def _encode(self, step: Callable[[Any], None]) -> None:
        """`step` gets the request's outputs as a reply, unless the request fails."""
        raise NotImplementedError

    def _send_value(self, resume: Callable[[], None], reply: Any) -> None:
        """It calls `resume` once the caller has room for more."""
        raise NotImplementedError

    def _take_value(self, value: Any, resume: Callable[[], None]) -> None:
        self._request.outputs = [value]
        self._encode(partial(self._send_value, resume))

    def _decode_again(self, source: Any) -> None:
        """For the version that the request has now. It ends in `_submit`."""
        raise NotImplementedError

    def _wait_for_load(self, stated_timeout: float | None = None) -> None:
        """Its version is dormant, so its `_source` is decoded once that has loaded."""
        request = self._request
        request.timeout = min(request.timeout, stated_timeout or request.timeout)
        self._job = self._dispatcher.wait_for_load(
            request, partial(self._decode_again, self._source)
        )

    def _check_room_to_copy(self) -> None:
        """For a reply that is made on the event loop. Its client may never read it."""
        budget = self._dispatcher.memory.budget
        if budget.is_tight:
            nbytes = sum(map(count_bytes, self._request.outputs))
            if nbytes > _SMALL_REPLY_BYTES:
                raise budget.refusal(nbytes, "the reply")

    def _encode_on_thread(
        self, encode: Callable[[], Any], weigh: Callable[[Any], int], step: Callable[[Any], None]
    ) -> None:
        """`weigh` takes the results, and says how much memory `encode` needs."""
        request = self._request
        assert request.version is not None
        results = request.outputs

        def work() -> Any:
            with ledger.reserve(weigh(results), "the reply", wait=False):
                return encode()

        self._dispatcher.start_encoding(request, sum(map(count_bytes, results)))
        model, nbytes = request.version.model, request.output_bytes
        self._offload_job(partial(self._offload.encode, model, nbytes, work), step)

    def _offload_job(self, start: Start, step: Callable[[Any], None]) -> None:
        """`step` gets its result. A job that finds no memory starts again when there is some."""
        self._job = start(partial(self._resume, start, step))

    def _resume(self, start: Start, step: Callable[[Any], None], work: "Future[Any]") -> None:
        self._job = None
        try:
            if isinstance(shortage := work.exception(), ShortageError):
                self._wait_for_memory(shortage, partial(self._offload_job, start, step))
            else:
                step(work.result())
        except Exception as error:
            self.fail(error)

    def _wait_for_memory(self, shortage: ShortageError, retry: Callable[[], None]) -> None:
        memory, request = self._dispatcher.memory, self._request
        held = request.nbytes + request.output_bytes
        if request.output_bytes > ledger.TRIFLE_BYTES and memory.is_clogged:
            raise memory.budget.refusal(held + shortage.nbytes, "the reply")
        self._job = memory.queue.add(request, shortage, held, retry, self.fail)

    def _stop_work(self) -> None:
        self._body = self._source = None
        if self._job is not None:
            self._job.cancel()
