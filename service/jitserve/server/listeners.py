"""The listening sockets. The supervisor holds them, so connections wait for a new worker."""

import errno
import importlib.util
import socket
import ssl

from jitserve.settings import Settings
from jitserve.transports import TRANSPORTS
from jitserve_engines.advice import install_advice
from jitserve_engines.errors import Error, LoadError

_BACKLOG = 4096


def listen(settings: Settings) -> dict[str, socket.socket]:
    """A socket for each transport that is on, by its name. Raises `Error`."""
    listeners = {}
    for transport in TRANSPORTS:
        if (port := transport.port(settings)) is None:
            continue
        flag = f"--{transport.port_setting.replace('_', '-')}"
        if transport.needs and importlib.util.find_spec(transport.needs[0]) is None:
            extra = transport.needs[1]
            raise Error(f"{flag} needs the extra '{extra}'. {install_advice(extra)}")
        listeners[transport.name] = _listen(settings.host, port, flag)
    return listeners


def address_of(listener: socket.socket) -> str:
    """As a client on this machine would write it."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{f'[{host}]' if ':' in host else host}:{port}"


def tls_context(settings: Settings, alpn: str) -> ssl.SSLContext | None:
    """Raises `LoadError` if the certificate cannot be used."""
    if settings.tls_cert is None:
        if settings.tls_key is not None:
            raise LoadError("--tls-key is given without --tls-cert. Give both.")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols([alpn])
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key)
    except OSError as error:
        raise LoadError(f"cannot use the certificate {settings.tls_cert}: {error}.") from error
    return context


def _listen(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        both = host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=both
        )
    except OSError as error:
        cause = f"{error}. Choose another --host or {flag}"
        if error.errno == errno.EADDRINUSE:
            cause = f"it is already in use. Stop the program that has it, or choose another {flag}"
        raise Error(f"cannot listen on {host} port {port}: {cause}.") from error
