"""The two ways to send: a closed loop waits for replies, and an open loop keeps to a plan."""

import asyncio
import contextlib
import math
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from time import perf_counter

import numpy as np

from jitserve.bench.connection import Connection, Endpoint, Failure
from jitserve.bench.recorder import Recorder

_SWEEP = 0.02
_RECONNECT_PAUSE = 0.05
_INTERRUPT_GRACE = 1.0
_SHORTEST_NAP = 0.0005
_LATE = 0.005

_UNFINISHED = Failure("unfinished", "the test was interrupted before the reply")


class Loop:
    """`run` may be called again, so that a measurement finds the warm-up's connections open."""

    recorder: Recorder
    sends_until = 0.0
    cap_waits = 0
    """Requests that waited because `--max-connections` were busy."""
    late_sends = 0
    """Requests that had a connection, and which the generator itself sent late."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._timed_out = Failure("timeout", f"no reply within {timeout:g} s")
        self._connections: list[Connection] = []
        self._gives_up_at = math.inf

    async def run(self, seconds: float, on_sweep: Callable[[], None]) -> None:
        """Send for `seconds`, then wait until each request has succeeded or counts as an error."""
        self.cap_waits = self.late_sends = 0
        self._prepare(seconds)
        self.recorder = Recorder(seconds)
        self.sends_until = self.recorder.started_at + seconds
        self._start()
        try:
            while perf_counter() < self.sends_until or self._is_waiting():
                await asyncio.sleep(_SWEEP)
                self._sweep(perf_counter())
                on_sweep()
        finally:
            self._stop()

    def interrupt(self) -> None:
        now = perf_counter()
        self.sends_until = min(self.sends_until, now)
        self._gives_up_at = min(self._gives_up_at, now + _INTERRUPT_GRACE)

    def close(self) -> None:
        for connection in self._connections:
            connection.drop()

    def _prepare(self, seconds: float) -> None:
        """Whatever takes time, before the clock starts."""

    def _start(self) -> None:
        raise NotImplementedError

    def _stop(self) -> None:
        pass

    def _reuse(self, connection: Connection, now: float, failure: Failure | None) -> None:
        raise NotImplementedError

    def _add_connection(self) -> Connection:
        self._connections.append(Connection(self._endpoint, self._ended, len(self._connections)))
        return self._connections[-1]

    def _is_waiting(self) -> bool:
        return any(connection.since is not None for connection in self._connections)

    def _sweep(self, now: float) -> None:
        for connection in self._connections:
            if connection.since is not None and now - connection.since > self._timeout:
                connection.fail(self._timed_out)
            elif now > self._gives_up_at:
                connection.fail(_UNFINISHED)

    def _ended(self, connection: Connection, failure: Failure | None) -> None:
        now = perf_counter()
        assert connection.since is not None
        since, connection.since = connection.since, None
        latency = now - since
        connection.streak = 0 if failure else connection.streak + 1
        if failure is None and latency <= self._timeout:
            self.recorder.succeed(now, latency)
            if connection.event_times:
                self.recorder.add_events(since, connection.event_times)
        else:
            self.recorder.fail(now, failure or self._timed_out)
        self._reuse(connection, now, failure)


class ClosedLoop(Loop):
    """Each connection sends its next request when it has the last one's reply."""

    def __init__(self, endpoint: Endpoint, timeout: float, concurrency: int) -> None:
        super().__init__(endpoint, timeout)
        for _ in range(concurrency):
            self._add_connection()

    def _start(self) -> None:
        for connection in self._connections:
            self._send(connection)

    def _reuse(self, connection: Connection, now: float, failure: Failure | None) -> None:
        if failure is not None and connection.socket is None:
            # Connecting in a tight loop to a server that is down would use up the ports.
            asyncio.get_running_loop().call_later(_RECONNECT_PAUSE, self._send, connection)
        elif now < self.sends_until:
            connection.send(now)

    def _send(self, connection: Connection) -> None:
        if connection.since is None and (now := perf_counter()) < self.sends_until:
            connection.send(now)


class OpenLoop(Loop):
    """Requests are due at planned moments, and count from those however late they are sent.

    Otherwise a stalled server would hold back the very requests that show its stall.
    """

    def __init__(
        self, endpoint: Endpoint, timeout: float, rate: float, most_connections: int, poisson: bool
    ) -> None:
        super().__init__(endpoint, timeout)
        self._rate = rate
        self._most_connections = most_connections
        self._poisson = poisson
        self._idle: list[Connection] = []
        self._plan = memoryview(np.empty(0).data)
        """Seconds from the start, ascending. Those from `_next` to `_end` are still to be sent."""
        self._next = self._end = 0
        self._full_at = -math.inf
        self._stopped = threading.Event()

    def interrupt(self) -> None:
        super().interrupt()
        if self._end:
            due = bisect_right(self._plan, self.sends_until - self.recorder.started_at)
            self._end = max(self._next, min(self._end, due))

    def _prepare(self, seconds: float) -> None:
        count = max(1, round(self._rate * seconds))
        if self._poisson:  # Given their number, Poisson arrivals are spread uniformly.
            plan = np.sort(np.random.default_rng(0).uniform(0, seconds, count))
        else:
            plan = np.arange(count) / self._rate
        self._plan, self._next, self._end = plan.data, 0, count
        self._full_at = -math.inf

    def _start(self) -> None:
        self._stopped = threading.Event()
        arguments = asyncio.get_running_loop(), self._plan, self.recorder.started_at, self._stopped
        threading.Thread(target=self._pace, args=arguments, daemon=True).start()
        self._send_due(perf_counter())

    def _stop(self) -> None:
        self._stopped.set()

    def _pace(
        self,
        loop: asyncio.AbstractEventLoop,
        plan: memoryview,
        started_at: float,
        stopped: threading.Event,
    ) -> None:
        """Wakes the event loop, whose own timers would add up to a millisecond to each latency."""
        index = 0
        with contextlib.suppress(RuntimeError):  # The event loop has closed.
            while index < len(plan):
                if stopped.wait(max(started_at + plan[index] - perf_counter(), _SHORTEST_NAP)):
                    return
                index = bisect_right(plan, perf_counter() - started_at, index)
                loop.call_soon_threadsafe(lambda: self._send_due(perf_counter()))

    def _is_waiting(self) -> bool:
        return self._next < self._end or super()._is_waiting()

    def _sweep(self, now: float) -> None:
        if now > self._gives_up_at:
            self._skip_to(self._end, now, _UNFINISHED)
        super()._sweep(now)
        self._send_due(now)

    def _reuse(self, connection: Connection, now: float, failure: Failure | None) -> None:
        self._idle.append(connection)
        self._send_due(now)

    def _send_due(self, now: float) -> None:
        plan, started_at = self._plan, self.recorder.started_at
        elapsed = now - started_at
        while self._next < self._end and (planned := plan[self._next]) <= elapsed:
            if elapsed - planned > self._timeout:
                alive = bisect_left(plan, elapsed - self._timeout, self._next + 1, self._end)
                self.cap_waits += (alive - self._next) * (planned <= self._full_at)
                self._skip_to(alive, now, self._timed_out)
                continue
            if not self._idle and len(self._connections) >= self._most_connections:
                self._full_at = elapsed
                return
            if planned <= self._full_at:
                self.cap_waits += 1
            elif elapsed - planned > _LATE:
                self.late_sends += 1
            self._next += 1
            (self._idle.pop() if self._idle else self._add_connection()).send(started_at + planned)

    def _skip_to(self, index: int, now: float, failure: Failure) -> None:
        if index > self._next:
            self.recorder.fail(now, failure, index - self._next)
            self._next = index
