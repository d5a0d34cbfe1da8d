"""Accepts a worker's share of the connections.

Left to the kernel, the worker that wakes first would take a whole burst, and keep it for as long
as those clients keep their connections.
"""

import asyncio
import contextlib
import math
import select
import socket
import ssl
from functools import partial
from time import monotonic

from jitserve.scheduling.shared import RETRY_SECONDS, Table
from jitserve.system.background import start_task
from jitserve.transports.transport import Transport

_ACCEPTS_A_TURN = 64
_WORTH_MOVING = 4


class Acceptor:
    """The worker with the fewest connections goes next. One that does not is not waited for."""

    def __init__(
        self,
        listener: socket.socket,
        transport: Transport,
        tls: ssl.SSLContext | None,
        table: Table,
    ) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._transport = transport
        self._tls = tls
        self._peers = table.peers
        self._loop = asyncio.get_running_loop()
        cells = table.gauges(1)  # One more than its connections, or 0 if it accepts none.
        self._own, self._counts = cells.own, cells.column(0)
        self._connections: set[object] = set()
        self._is_on = self._is_reading = False
        self._paused_at = 0.0
        self._lead = 0  # How far it may get ahead of workers that seem stuck.

    def start(self) -> None:
        self._is_on = True
        self._count()
        self._resume()

    def stop(self) -> None:
        self._pause()
        self._is_on = False
        self._count()
        self._listener.close()

    def rebalance(self) -> None:
        """A new worker has come, so ask the clients beyond this one's share to connect again."""
        counts = [count - 1 for count in self._counts if count]
        surplus = len(self._connections) - math.ceil(sum(counts) / max(1, len(counts)))
        if surplus >= _WORTH_MOVING:
            self._transport.ask_to_reconnect(surplus)

    def _accept(self) -> None:
        for turn in range(_ACCEPTS_A_TURN):
            if (other := self._who_goes_first()) is not None:
                if turn == 0:  # Only then is a connection known to be waiting.
                    self._pause()
                    self._peers.wake(other)
                    self._peers.wait(self._end_pause)
                return
            try:
                connection, _ = self._listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # No descriptor is free, so let the connection wait.
                self._pause()
                self._peers.wait(self._resume)
                return
            self._take(connection)

    def _who_goes_first(self) -> int | None:
        others = [(count, n) for n in self._peers.others if (count := self._counts[n])]
        if not others:
            return None
        fewest, other = min(others)
        if self._own[0] <= fewest + fewest // 8:
            self._lead = 0
        return other if self._own[0] > fewest + fewest // 8 + self._lead else None

    def _end_pause(self) -> None:
        is_long = not self._is_reading and monotonic() - self._paused_at > RETRY_SECONDS / 2
        if is_long and self._is_on and self._has_waiting():
            self._lead = 2 * self._lead + 4
        self._resume()

    def _has_waiting(self) -> bool:
        poll = select.poll()
        poll.register(self._listener, select.POLLIN)
        return bool(poll.poll(0))

    def _pause(self) -> None:
        if self._is_reading:
            self._is_reading, self._paused_at = False, monotonic()
            self._loop.remove_reader(self._listener.fileno())

    def _resume(self) -> None:
        if self._is_on and not self._is_reading:
            self._is_reading = True
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _take(self, connection: socket.socket) -> None:
        self._connections.add(token := object())
        self._count()
        start_task(self._connect(connection, token))

    async def _connect(self, connection: socket.socket, token: object) -> None:
        protocol = partial(self._transport.connection, partial(self._forget, token))
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(protocol, connection, ssl=self._tls)
        except OSError:  # The client has left, or does not speak TLS.
            self._forget(token)
            with contextlib.suppress(OSError):
                connection.close()

    def _forget(self, token: object) -> None:
        self._connections.discard(token)
        self._count()
        self._resume()

    def _count(self) -> None:
        self._own[0] = 1 + len(self._connections) if self._is_on else 0
