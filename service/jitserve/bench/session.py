"""Runs a load test: each step is a warm-up, then a measurement between two server statistics."""

import asyncio
import contextlib
import dataclasses
import gc
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jitserve.bench import verdict
from jitserve.bench.connection import Endpoint, OpenSocket
from jitserve.bench.loops import ClosedLoop, Loop, OpenLoop
from jitserve.bench.progress import Progress
from jitserve.bench.results import LoadLevel, Results, Step
from jitserve.bench.target import Statistics, Target
from jitserve.system.open_files import allow_many_connections

MOST_PLANNED = 50_000_000
"""Requests in one open-loop step. Each takes 12 bytes of memory."""

_TOO_BUSY = 0.9
_WORTH_A_WARNING = 0.01
_FEWEST_FOR_A_SEARCH = 5


@dataclass(frozen=True)
class Plan:
    loads: Sequence[LoadLevel]
    duration: float
    warmup: float
    timeout: float
    max_connections: int = 256
    poisson: bool = False
    p99_limit_ms: float | None = None
    """If given, a search follows `loads`. It starts at `first_rate`, or their best throughput."""
    first_rate: float | None = None
    thresholds: verdict.Thresholds = dataclasses.field(default_factory=verdict.Thresholds)


class Session:
    """Fills `results`. SIGINT and SIGTERM end it early, with what it has measured so far."""

    def __init__(
        self, target: Target, open_socket: OpenSocket, plan: Plan, results: Results
    ) -> None:
        self._target = target
        self._endpoint = Endpoint(
            target.address.raw_host.decode(), target.port, target.tls, open_socket
        )
        self._plan = plan
        self._results = results
        self._progress = Progress(sys.stderr)
        self._loop: Loop | None = None

    def run(self) -> None:
        allow_many_connections()
        gc.freeze()  # A full collection would show as the server's latency.
        try:
            with asyncio.Runner(loop_factory=_loop_factory()) as runner:
                runner.run(self._run())
        finally:
            gc.unfreeze()
        self._results.failures = verdict.failures(self._results, self._plan.thresholds)

    async def _run(self) -> None:
        with contextlib.suppress(NotImplementedError, ValueError):  # On Windows, or in a thread.
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, self._interrupt)
        for load in self._plan.loads:
            if step := await self._step(load):
                self._keep(step)
        if self._plan.p99_limit_ms is not None:
            await self._search(self._plan.p99_limit_ms)

    def _interrupt(self) -> None:
        self._results.interrupted = True
        if self._loop is not None:
            self._loop.interrupt()

    def _keep(self, step: Step) -> None:
        self._results.steps.append(step)
        self._progress.finish(step)

    async def _search(self, limit: float) -> None:
        plan, results = self._plan, self._results
        results.p99_limit_ms = limit
        first = plan.first_rate or max((step.throughput for step in results.steps), default=0)
        bounds = (
            _FEWEST_FOR_A_SEARCH / plan.duration,
            MOST_PLANNED / max(plan.duration, plan.warmup),
        )
        tries: list[Step] = []
        while first and (rate := verdict.next_rate(tries, first, *bounds)):
            step = await self._step(LoadLevel(rate=rate))
            if step is None:
                return
            if results.interrupted:  # A part of a step proves nothing.
                self._keep(step)
                return
            held = verdict.holds(step, limit, plan.thresholds.max_error_rate)
            tries.append(dataclasses.replace(step, held=held))
            self._keep(tries[-1])
            if held:
                results.highest_rate = rate

    async def _step(self, load: LoadLevel) -> Step | None:
        """None if the test was interrupted before the measurement began."""
        loop = self._loop = self._new_loop(load)
        try:
            if self._plan.warmup:
                await self._phase(loop, f"{load}, warming up", self._plan.warmup)
            before = None if self._results.interrupted else await self._statistics()
            busy_before = _busy_seconds()
            if not await self._phase(loop, str(load), self._plan.duration):
                return None
            step = _measured(load, loop, _busy_seconds() - busy_before)
        finally:
            loop.close()
        return _with_server_times(step, before, before and await self._statistics())

    async def _statistics(self) -> Statistics | None:
        return await asyncio.to_thread(self._target.statistics)

    async def _phase(self, loop: Loop, label: str, seconds: float) -> bool:
        if self._results.interrupted:
            return False
        self._progress.begin(label, seconds)
        await loop.run(seconds, lambda: self._progress.update(loop.recorder))
        self._progress.clear()
        return True

    def _new_loop(self, load: LoadLevel) -> Loop:
        plan = self._plan
        if load.rate is None:
            return ClosedLoop(self._endpoint, plan.timeout, load.concurrency or 1)
        return OpenLoop(self._endpoint, plan.timeout, load.rate, plan.max_connections, plan.poisson)


def _measured(load: LoadLevel, loop: Loop, busy_seconds: float) -> Step:
    recorder = loop.recorder
    busy = min(1.0, busy_seconds / (time.perf_counter() - recorder.started_at))
    seconds = max(loop.sends_until - recorder.started_at, 1e-6)
    latency, successes = recorder.latency(), recorder.successes
    requests = successes + recorder.errors.total()
    # Replies that came after sending ended count, and so does the time that they took. In an open
    # loop, even a server that keeps up ends one latency late.
    answered_for = recorder.last_success_at - recorder.started_at
    if load.rate is not None and latency is not None:
        answered_for -= latency.min / 1e3
    return Step(
        concurrency=load.concurrency,
        rate=load.rate,
        seconds=round(seconds, 6),
        requests=requests,
        successes=successes,
        throughput=round(successes / max(seconds, answered_for), 3),
        latency_ms=latency,
        errors=dict(recorder.errors.most_common()),
        error_examples=recorder.examples,
        generator_busy=round(busy, 3),
        warnings=list(bottlenecks(busy, loop.late_sends, loop.cap_waits, requests)),
        timeline=recorder.timeline(seconds),
        first_event_ms=recorder.first_event(),
        between_events_ms=recorder.between_events(),
    )


def bottlenecks(busy: float, late_sends: int, cap_waits: int, requests: int) -> Iterator[str]:
    """The ways in which the generator, and not the server, may have set a step's figures."""
    noticeable = _WORTH_A_WARNING * requests
    advice = "so it may be the bottleneck. Give it a core of its own, or run several."
    if busy >= _TOO_BUSY:
        yield f"the load generator was busy over {_TOO_BUSY:.0%} of the time, {advice}"
    elif late_sends > noticeable:
        yield f"the load generator sent over {_WORTH_A_WARNING:.0%} of its requests late, {advice}"
    if cap_waits > noticeable:
        yield (
            "requests waited in the load generator, as every connection was busy. "
            "Their latency includes the wait. --max-connections allows more."
        )


def _with_server_times(step: Step, before: Statistics | None, after: Statistics | None) -> Step:
    """Only if the server counted these requests. Behind a proxy, two replicas may have answered."""
    if before is None or after is None:
        return step
    count = after.count - before.count
    queue, compute = after.queue_ns - before.queue_ns, after.compute_ns - before.compute_ns
    if not 0 < 0.9 * step.successes <= count <= 1.1 * step.requests or min(queue, compute) < 0:
        return step
    return dataclasses.replace(
        step,
        server_queue_ms=round(queue / count / 1e6, 4),
        server_compute_ms=round(compute / count / 1e6, 4),
    )


def _busy_seconds() -> float:
    """This thread's CPU time, and on Linux also the time for which it waited for a core."""
    try:
        waited = int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    except (OSError, ValueError, IndexError):
        waited = 0.0
    return time.thread_time() + waited


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop] | None:
    if sys.platform == "win32":
        return None
    import uvloop

    return uvloop.new_event_loop
