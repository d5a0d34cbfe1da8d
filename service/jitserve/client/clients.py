"""`Client` and `AsyncClient`, which carry out a `RemoteModel`'s steps on httpx."""

import asyncio
import contextlib
import copy
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Generator, Iterator, Mapping
from typing import Any, Generic, Self, TypeVar

import httpx

from jitserve.client.addresses import Verify, checked_headers, server_url, shown, tls_context
from jitserve.client.lending import LendingTransport
from jitserve.client.remote import RemoteModel
from jitserve.client.requests import (
    Answer,
    HttpRequest,
    Pause,
    Steps,
    T,
    aexchange,
    exchange,
    reaching,
)
from jitserve.client.sequence import RemoteSequence
from jitserve.wire.signature import Signature
from jitserve_engines.errors import Error
from jitserve_engines.tensors.feeding import as_arguments
from jitserve_engines.tensors.signature import AttributeValue, TensorSpec, describe_function

Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)


class _BaseClient(Generic[Http]):
    def __init__(
        self,
        url: str,
        model: str,
        *,
        version: str | int | None = None,
        api_key: str | None = None,
        timeout: float | None = 60.0,
        retries: int = 3,
        headers: Mapping[str, str] | None = None,
        verify: Verify = True,
    ) -> None:
        """Nothing is sent until the model is used. `timeout` covers a call with all its retries."""
        address = server_url(url)
        self.url = shown(address)
        self.model = model
        self._remote = RemoteModel(model, version, timeout, retries)
        # Reading the trusted certificates is slow, and plain HTTP has no use for them.
        tls = tls_context(verify if address.scheme == "https" else False)
        self._http: Http = self._open(address, checked_headers(headers, api_key), tls)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for '{self.model}' at {self.url}>"

    def _open(self, address: httpx.URL, headers: dict[str, str], tls: ssl.SSLContext) -> Http:
        raise NotImplementedError

    def _in_sequence(self, name: int | str | None) -> tuple[Self, RemoteSequence]:
        """A client that shares this one's connections."""
        client = copy.copy(self)
        remote = client._remote = RemoteSequence(self._remote, name)
        return client, remote

    def _build(self, request: HttpRequest) -> httpx.Request:
        if self._http.is_closed:
            raise Error(f"the client for '{self.model}' is closed. Make a new one.")
        return self._http.build_request(
            request.method,
            request.path,
            content=request.body,
            headers=request.headers,
            timeout=request.wait_seconds,
        )


class Client(_BaseClient[httpx.Client]):
    """A served model with the interface of a `Layer`. Any number of threads may share it.

    It raises the errors that a layer does, and `UnavailableError` if the server cannot be reached.
    """

    @property
    def function_names(self) -> list[str]:
        return self._run(self._remote.function_names())

    def function(self, name: str) -> "RemoteFunction":
        self._run(self._remote.signature(name))
        return RemoteFunction(self, name)

    def forward(self, /, *positional: Any, **named: Any) -> list[Any]:
        return RemoteFunction(self, "forward")(*positional, **named)

    __call__ = forward

    @property
    def attributes(self) -> dict[str, AttributeValue]:
        """As they are now: each read asks the server."""
        return self._run(self._remote.attributes())

    def attribute(self, name: str) -> AttributeValue:
        """The value of an attribute, named with or without Paddle's `ClassName.` prefix."""
        return self._run(self._remote.attribute(name))

    @contextlib.contextmanager
    def sequence(self, id: int | str | None = None) -> Iterator[Self]:
        """The same model, whose calls within the block are the steps of one sequence.

        The server keeps their state, so they neither give nor get it. The id is random by default.
        """
        client, remote = self._in_sequence(id)
        try:
            yield client
        finally:
            with contextlib.suppress(Error):  # It then expires.
                self._run(remote.end())

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(
        self, address: httpx.URL, headers: dict[str, str], tls: ssl.SSLContext
    ) -> httpx.Client:
        return httpx.Client(base_url=address, headers=headers, transport=LendingTransport(tls))

    def _run(self, steps: Steps[T]) -> T:
        answer = None
        while True:
            try:
                step = steps.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            if isinstance(step, Pause):
                time.sleep(step.seconds)
            else:
                answer = self._send(step)

    def _send(self, request: HttpRequest) -> Answer:
        with reaching(self.url):
            return exchange(self._http, self._build(request), request.wait_seconds)


class AsyncClient(_BaseClient[httpx.AsyncClient]):
    """`Client` for asyncio, with `await` before all that asks the server. Tasks may share it."""

    @property
    def function_names(self) -> Awaitable[list[str]]:
        return self._run(self._remote.function_names())

    def function(self, name: str) -> "AsyncFunction":
        """Call it at once, or await it first to check its name and read its signature."""
        return AsyncFunction(self, name)

    async def forward(self, /, *positional: Any, **named: Any) -> list[Any]:
        return await self.function("forward")(*positional, **named)

    __call__ = forward

    @property
    def attributes(self) -> Awaitable[dict[str, AttributeValue]]:
        return self._run(self._remote.attributes())

    async def attribute(self, name: str) -> AttributeValue:
        return await self._run(self._remote.attribute(name))

    @contextlib.asynccontextmanager
    async def sequence(self, id: int | str | None = None) -> AsyncIterator[Self]:
        client, remote = self._in_sequence(id)
        try:
            yield client
        finally:
            with contextlib.suppress(Error):
                await self._run(remote.end())

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _open(
        self, address: httpx.URL, headers: dict[str, str], tls: ssl.SSLContext
    ) -> httpx.AsyncClient:
        return httpx.AsyncClient(base_url=address, headers=headers, verify=tls)

    async def _run(self, steps: Steps[T]) -> T:
        answer = None
        while True:
            try:
                step = steps.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            if isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
            else:
                answer = await self._send(step)

    async def _send(self, request: HttpRequest) -> Answer:
        with reaching(self.url):
            return await aexchange(self._http, self._build(request), request.wait_seconds)


class _BaseFunction:
    name: str

    @property
    def signature(self) -> Signature:
        """Its tensors, and a Python function's parameters."""
        return self._signature()

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self._signature().inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._signature().outputs

    def _signature(self) -> Signature:
        raise NotImplementedError

    def _shown(self, signature: Signature | None) -> str:
        if signature is None:
            return f"{self.name}(...)"
        return describe_function(self.name, signature.parameters, signature.results)


class RemoteFunction(_BaseFunction):
    """One function of a served model. It follows the model through reloads."""

    def __init__(self, client: Client, name: str) -> None:
        self.name = name
        self._client = client

    def __call__(self, /, *positional: Any, **named: Any) -> list[Any]:
        """Compute the outputs, in saved order, from inputs given by position or by name.

        They are arrays, but for a Python function, whose one result is a plain value.
        `seed=` is as for `run`, unless an input has that name.
        """
        return list(self.by_name(*positional, **named).values())

    def by_name(self, /, *positional: Any, **named: Any) -> dict[str, Any]:
        """The same call, with the outputs' names."""
        return self._client._run(self._client._remote.call(self.name, positional, named))

    def run(self, inputs: Any = (), *, seed: int | None = None) -> list[Any]:
        """Call it on `inputs`, a list or a dict. `seed` makes random draws repeatable."""
        steps = self._client._remote.call(self.name, *as_arguments(inputs), seed)
        return list(self._client._run(steps).values())

    def stream(self, /, *positional: Any, **named: Any) -> Generator[Any, None, None]:
        """The values of a function that yields, each as it is made.

        The call starts at the first `next`, and closing the iterator stops it. An error in
        mid-stream raises as it would in a call, and a stream that is cut raises `UnavailableError`.
        """
        return self._stream(positional, named, None)

    def run_stream(
        self, inputs: Any = (), *, seed: int | None = None
    ) -> Generator[Any, None, None]:
        """`stream`, with the arguments of `run`."""
        return self._stream(*as_arguments(inputs), seed)

    def _stream(self, positional: Any, named: Any, seed: int | None) -> Generator[Any, None, None]:
        client = self._client
        steps = client._remote.open_stream(self.name, positional, named, seed)
        yield from client._run(steps).read(client.url)

    def __repr__(self) -> str:
        return self._shown(self._client._remote.known_signature(self.name))

    def _signature(self) -> Signature:
        return self._client._run(self._client._remote.signature(self.name))


class AsyncFunction(_BaseFunction):
    """`RemoteFunction` for asyncio. `inputs` and `outputs` are known once it has been awaited."""

    def __init__(self, client: AsyncClient, name: str) -> None:
        self.name = name
        self._client = client
        self._awaited: Signature | None = None

    async def __call__(self, /, *positional: Any, **named: Any) -> list[Any]:
        return list((await self.by_name(*positional, **named)).values())

    async def by_name(self, /, *positional: Any, **named: Any) -> dict[str, Any]:
        return await self._client._run(self._client._remote.call(self.name, positional, named))

    async def run(self, inputs: Any = (), *, seed: int | None = None) -> list[Any]:
        steps = self._client._remote.call(self.name, *as_arguments(inputs), seed)
        return list((await self._client._run(steps)).values())

    def stream(self, /, *positional: Any, **named: Any) -> AsyncGenerator[Any, None]:
        return self._stream(positional, named, None)

    def run_stream(self, inputs: Any = (), *, seed: int | None = None) -> AsyncGenerator[Any, None]:
        return self._stream(*as_arguments(inputs), seed)

    async def _stream(
        self, positional: Any, named: Any, seed: int | None
    ) -> AsyncGenerator[Any, None]:
        client = self._client
        opened = await client._run(client._remote.open_stream(self.name, positional, named, seed))
        async with contextlib.aclosing(opened.aread(client.url)) as values:
            async for value in values:
                yield value

    def __await__(self) -> Generator[Any, None, Self]:
        steps = self._client._remote.signature(self.name)
        self._awaited = yield from self._client._run(steps).__await__()
        return self

    def __repr__(self) -> str:
        return self._shown(self._client._remote.known_signature(self.name) or self._awaited)

    def _signature(self) -> Signature:
        if signature := self._client._remote.known_signature(self.name) or self._awaited:
            return signature
        raise Error(f"the signature is not known yet. Use `await client.function({self.name!r})`.")
