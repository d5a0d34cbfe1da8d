"""Transports turn bytes into a `Request` and a result into bytes, and do nothing else.

To add one, write a `Transport` and give it a row in `TRANSPORTS`. The server listens on its port,
spreads its connections over the workers, and adds TLS.
"""

from dataclasses import dataclass

from jitserve.settings import Settings


@dataclass(frozen=True)
class Registration:
    name: str
    """As people write it."""
    home: str
    """`module:class`. Only workers import it."""
    port_setting: str
    """The field of `Settings` that has its port, or None to leave it off."""
    alpn: str
    needs: tuple[str, str] | None = None
    """A module that must be installed, and the extra that has it."""

    def port(self, settings: Settings) -> int | None:
        port: int | None = getattr(settings, self.port_setting)
        return port


TRANSPORTS = (
    Registration("HTTP", "jitserve.transports.http.server:HttpTransport", "port", "http/1.1"),
    Registration(
        "gRPC",
        "jitserve.transports.grpc.server:GrpcTransport",
        "grpc_port",
        "h2",
        ("hpack", "grpc"),
    ),
)
