"""Runs a server from its first load to its last reply."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from jitserve.api.connection import Connection
from jitserve.api.gateway import Gateway
from jitserve.app import make_api, make_app, make_gateway, warm
from jitserve.repository.manager import Repository
from jitserve.repository.scan import Root
from jitserve.repository.watch import watch
from jitserve.settings import Settings
from jitserve_engines.errors import Error, LoadError
from jitserve_engines.runtime.devices import parse_devices
from jitserve_engines.runtime.memory import limit_idle_heap

log = logging.getLogger(__name__)

_BACKLOG = 4096
_DESCRIPTORS = 65536
_LAST_REPLIES_SECONDS = 1
_SWITCH_SECONDS = 0.0005
_YOUNG_OBJECTS = 10_000  # With the default, each batch of requests would set off a collection.


def serve(
    roots: list[Root], settings: Settings, announce: Callable[[str, Repository], None]
) -> None:
    """Return after a signal to stop. Raises `Error` if there is nothing to serve.

    It listens while models load, so that probes can tell a slow start from a dead process.
    """
    parse_devices(settings.devices)
    server = _Server(make_gateway(roots, settings), announce)
    _allow_many_connections()
    limit_idle_heap()
    listener = _listen(settings.host, settings.port)
    # A thread that loads or encodes otherwise keeps the event loop waiting 5 ms at a time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # Collections need not walk all that the imports made.
    gc.set_threshold(_YOUNG_OBJECTS)
    server.run([listener])
    if server.failure is not None:
        raise server.failure


class _Server(uvicorn.Server):
    def __init__(self, gateway: Gateway, announce: Callable[[str, Repository], None]) -> None:
        self._api = make_api(gateway)
        super().__init__(_configure(gateway, make_app(gateway, self._api)))
        self.failure: BaseException | None = None
        self._gateway = gateway
        self._announce = announce
        self._models: asyncio.Task[None] | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await warm(self._api)
        await super().startup(sockets)
        assert sockets
        url = _url(sockets[0], secure=self.config.is_ssl)
        log.info("listening on %s", url)
        self._models = asyncio.create_task(self._keep_models(url))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._models is not None:
            self._models.cancel()
        last_moment = self.config.timeout_lame_duck + self._gateway.settings.grace
        asyncio.get_running_loop().call_later(last_moment, self._gateway.refuse_unfinished)
        log.info("stopping, within %g s", last_moment + _LAST_REPLIES_SECONDS)
        await super().shutdown(sockets)
        self._gateway.refuse_unfinished()
        self._gateway.offload.close()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, it does not raise the signal again later, so the exit code is 0."""
        if sig == signal.SIGINT:  # A person at a terminal has no balancer to wait for.
            self.force_exit = self.should_exit
            self.config.timeout_lame_duck = 0
        self._gateway.repository.stopping = self.should_exit = True

    async def _keep_models(self, url: str) -> None:
        repository, watching = self._gateway.repository, self._gateway.settings.watch
        try:
            await repository.start()
            if not watching and not any(repository.versions()):
                raise _nothing_to_serve(repository)
            self._announce(url, repository)
        except Exception as error:
            self.failure = error
            self.handle_exit(signal.SIGINT, None)
            return
        if watching:
            await watch(repository)


def _configure(gateway: Gateway, app: ASGIApp) -> uvicorn.Config:
    settings = gateway.settings
    if settings.tls_key is not None and settings.tls_cert is None:
        raise LoadError("--tls-key is given without --tls-cert. Give both.")
    config = uvicorn.Config(
        app,
        http=partial(Connection, gateway=gateway),  # type: ignore[arg-type]
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        workers=1,
        backlog=_BACKLOG,
        timeout_lame_duck=settings.drain_delay,  # type: ignore[arg-type]
        timeout_graceful_shutdown=settings.grace + _LAST_REPLIES_SECONDS,  # type: ignore[arg-type]
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise LoadError(f"cannot use the certificate {settings.tls_cert}: {error}.") from error
    return config


def _allow_many_connections() -> None:
    """At the usual soft limit of 1,024, overload would reset connections instead of giving 503s."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    if 0 <= soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        both = host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server((host, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        raise Error(
            f"cannot listen on {host} port {port}: {error}. Choose another --host or --port."
        ) from error


def _url(listener: socket.socket, secure: bool) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http{'s' * secure}://{f'[{host}]' if ':' in host else host}:{port}"


def _nothing_to_serve(repository: Repository) -> LoadError:
    if repository.models or repository.unreadable:
        return LoadError("no model could be loaded; the causes are above.")
    if repository.left_out:
        return LoadError("found only Python functions. To serve them, add --allow-python.")
    paths = ", ".join(str(root.path) for root in repository.roots)
    return LoadError(
        f"found no model in {paths}. Expected what paddle.jit.save wrote or an .onnx file, "
        "there or in a folder for each model. To wait for models, add --watch."
    )
