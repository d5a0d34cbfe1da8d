"""Fetches a file that a caller names by URL, from the hosts that the operator allows."""

import asyncio
from collections.abc import Callable
from functools import cache
from ssl import SSLContext
from typing import TYPE_CHECKING

from jitserve.settings import Settings
from jitserve.wire.quoting import quote
from jitserve_engines.errors import InputError

if TYPE_CHECKING:
    import httpx

_MOST_REDIRECTS = 5
_PORTS = {"http": 80, "https": 443}


async def fetch(address: str, settings: Settings, count: Callable[[int], None]) -> bytes:
    """Raises `InputError`. `count` is told of all bytes as they arrive, and may raise too."""
    tls = await asyncio.to_thread(_tls_context)
    import httpx  # Most servers never need it. The line above has loaded it, off the event loop.

    try:
        url = httpx.URL(address)
        _check_allowed(url, settings)
        # Without compression, what is counted is what is held.
        client = httpx.AsyncClient(
            verify=tls, timeout=None, headers={"accept-encoding": "identity"}
        )
        async with asyncio.timeout(settings.upload_timeout), client:
            return await _follow(client, url, settings, count)
    except InputError:
        raise
    except TimeoutError:
        problem = f"it did not arrive within {settings.upload_timeout:.3g} s"
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        problem = str(error).rstrip(".") or type(error).__name__
    raise _unfetched(problem)


async def _follow(
    client: "httpx.AsyncClient", url: "httpx.URL", settings: Settings, count: Callable[[int], None]
) -> bytes:
    for _ in range(1 + _MOST_REDIRECTS):
        async with client.stream("GET", url) as reply:
            if reply.next_request is None:
                return await _content(reply, count)
            if reply.next_request.url.host != url.host:
                raise _unfetched("it redirects to another host")
            url = reply.next_request.url
            _check_allowed(url, settings)
    raise _unfetched(f"it redirects more than {_MOST_REDIRECTS} times")


async def _content(reply: "httpx.Response", count: Callable[[int], None]) -> bytes:
    if reply.status_code != 200:
        raise _unfetched(f"its server answered {reply.status_code}")
    chunks = []
    async for chunk in reply.aiter_raw():
        count(len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)


def _check_allowed(url: "httpx.URL", settings: Settings) -> None:
    if url.scheme not in _PORTS:
        raise _unfetched(f"its scheme is {quote(url.scheme)}, expected http or https")
    host = f"[{url.host}]" if ":" in url.host else url.host
    port = _PORTS[url.scheme] if url.port is None else url.port
    if not 0 < port < 1 << 16:
        raise _unfetched(f"there is no port {port}")
    if {host, f"{host}:{port}"}.isdisjoint(settings.url_hosts):
        raise InputError(
            f"the file is a URL on {quote(f'{host}:{port}')}, from which this server does not "
            "fetch. Send the file in base64, or start the server with --url-hosts."
        )


def _unfetched(why: str) -> InputError:
    return InputError(f"the file's URL cannot be fetched: {why}.")


@cache
def _tls_context() -> SSLContext:
    import httpx

    return httpx.create_ssl_context()
