"""Lets threads share an `httpx.Client`."""

import ssl
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import httpx

_MOST_IDLE = 20  # A client that is not used again would never close its connection.


class LendingTransport(httpx.BaseTransport):
    """Lends each request a client of its own, until its response is closed.

    A pool that threads share may close a connection that one of them has just begun to use.
    Only a whole client follows the environment's proxy settings.
    """

    def __init__(self, tls: ssl.SSLContext, trust_env: bool = True) -> None:
        self._new_client = partial(httpx.Client, verify=tls, trust_env=trust_env)
        self._all = {self._new_client()}
        self._idle = deque(self._all)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        try:
            client = self._idle.pop()
        except IndexError:
            self._all.add(client := self._new_client())
        give_back = partial(self._give_back, client)
        try:
            response = client.send(request, stream=True)
        except BaseException:
            give_back()
            raise
        assert isinstance(response.stream, httpx.SyncByteStream)
        response.stream = _Lent(response.stream, give_back)
        return response

    def close(self) -> None:
        for client in list(self._all):
            client.close()

    def _give_back(self, client: httpx.Client) -> None:
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(client)
        else:
            self._all.discard(client)
            client.close()


class _Lent(httpx.SyncByteStream):
    def __init__(self, stream: httpx.SyncByteStream, give_back: Callable[[], None]) -> None:
        self._stream, self._give_back = stream, give_back

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._stream)

    def close(self) -> None:
        self._stream.close()
        self._give_back()
