"""The server's settings. Each is a flag of `jitserve serve` and a `JITSERVE_*` variable."""

import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from jitserve_engines.errors import Error

MIB = 1 << 20
DEFAULT_PORT = 8000
_KEY_SETTINGS = ("api_keys", "api_keys_file", "admin_keys", "admin_keys_file")


def split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (
        match := re.fullmatch(
            r"(\d+(?:\.\d+(?=\s*[kmgt]))?)\s*(?:([kmgt])i?)?b?", value.strip().lower()
        )
    ):
        raise ValueError("expected a number of bytes, or a size such as 64MiB")
    return int(Decimal(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def _bare_host(text: str) -> str:
    """People also write one as the start of a URL."""
    if not (match := re.fullmatch(r"(?:https?://)?([\w.-]+|\[[\w:.]+\])(:\d+)?/?", text.lower())):
        raise ValueError("expected a host such as files.example.com, perhaps with a port")
    return match[1] + (match[2] or "")


Names = Annotated[list[str], NoDecode, BeforeValidator(split_commas)]
Hosts = Annotated[
    list[Annotated[str, AfterValidator(_bare_host)]], NoDecode, BeforeValidator(split_commas)
]
Size = Annotated[int, BeforeValidator(_parse_size)]


class SourceSettings(BaseSettings):
    """Those that every command follows when it fetches models."""

    model_config = SettingsConfigDict(
        env_prefix="JITSERVE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    allow_python: bool = Field(
        False, description="Import each model's functions.py, which runs with the server's rights."
    )
    max_download: Size = Field(
        16384 * MIB, gt=0, description="The largest file to download, and archive once unpacked."
    )

    @classmethod
    def read(cls, **flags: Any) -> Self:
        """A flag that is None leaves its variable in force. Raises `Error`."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            raise Error(
                f"a flag or JITSERVE_* variable is wrong: {describe_mistakes(error)}."
            ) from None


class Settings(SourceSettings):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(DEFAULT_PORT, ge=0, le=65535, description="The port; 0 picks a free one.")
    grpc_port: int | None = Field(
        None, ge=0, le=65535, description="Also serve gRPC, on this port; 0 picks a free one."
    )
    workers: int | None = Field(
        None, ge=1, le=256, description="Serving processes; else chosen from the cores."
    )
    devices: Names = Field(["cpu"], min_length=1, description="Where to compute, with commas.")
    engines: int | None = Field(
        None, ge=1, le=1024, description="Clones for each function and device; else one a core."
    )
    watch: bool = Field(False, description="Pick up new, changed and removed models.")

    timeout: float = Field(60, gt=0, description="Seconds that a call may take at most.")
    upload_timeout: float = Field(30, gt=0, description="Seconds that a body may take to arrive.")
    idle_timeout: float = Field(75, gt=0, description="Seconds to keep an idle connection.")
    load_timeout: float = Field(600, gt=0, description="Seconds that a version may take to load.")
    max_body: Size = Field(64 * MIB, gt=0, description="The largest body, also decompressed.")
    max_queue: int = Field(512, ge=1, description="Calls that may wait for one function.")
    max_queue_bytes: Size = Field(
        256 * MIB, gt=0, description="Bytes of tensors that may wait for one function."
    )
    max_uploads: int = Field(1024, ge=1, description="Bodies being read for one model.")
    max_upload_bytes: Size = Field(
        256 * MIB, gt=0, description="Bytes of bodies being read for one model."
    )
    drain_delay: float = Field(
        1, ge=0, description="Seconds to go on serving, though not ready, after SIGTERM."
    )
    grace: float = Field(20, ge=0, description="Seconds to finish accepted calls after that.")

    max_memory: Size | None = Field(
        None,
        ge=64 * MIB,
        description="Memory for all processes together; else the container's or the machine's.",
    )
    model_memory: Size | None = Field(
        None,
        gt=0,
        description="Load models at their first call, and evict the least recently used beyond it.",
    )
    scratch_idle: float = Field(
        10, ge=0, description="Drop an engine's scratch memory after so many idle seconds; 0 never."
    )
    scratch_runs: int = Field(0, ge=0, description="Drop it every so many runs; 0 never.")
    scratch_bytes: Size = Field(1024 * MIB, ge=0, description="Drop it above this size; 0 never.")

    sequence_idle: float = Field(
        60, gt=0, le=10**8, description="Seconds without a step after which a sequence expires."
    )
    max_sequences: int = Field(1024, ge=1, le=100_000, description="Sequences that may be open.")
    max_sequence_bytes: Size | None = Field(
        None, gt=0, description="Bytes of all their states; else a quarter of the memory."
    )

    api_keys: SecretStr | None = Field(None, description="Keys that callers need, with commas.")
    api_keys_file: Path | None = Field(None, description="A file of keys that callers need.")
    admin_keys: SecretStr | None = Field(None, description="Keys for routes that change state.")
    admin_keys_file: Path | None = Field(None, description="A file of keys for admin routes.")
    tls_cert: Path | None = Field(None, description="A PEM certificate chain; turns TLS on.")
    tls_key: Path | None = Field(None, description="Its private key, if in another file.")
    url_hosts: Hosts = Field([], description="Hosts, or HOST:PORT, that files may be fetched from.")
    cors_origins: Names = Field([], description="Origins that browsers may call from, or *.")

    log_format: Literal["text", "json"] = Field("text", description="text or json.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="debug, info, warning or error."
    )
    access_log: bool = Field(False, description="Log every request.")
    traces: str | None = Field(None, description="The URL of an OTLP/HTTP collector to trace to.")

    @field_validator("port", "grpc_port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: Any, info: ValidationInfo) -> Any:
        """Kubernetes sets JITSERVE_PORT=tcp://... in pods when a Service is named jitserve, and
        JITSERVE_GRPC_PORT when one is named jitserve-grpc."""
        if isinstance(port, str) and "://" in port:
            return cls.model_fields[str(info.field_name)].default
        return port

    @model_validator(mode="before")
    @classmethod
    def _keep_empty_keys(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Any other empty variable means the default. For keys, that would be to serve everyone."""
        empty = {name.lower() for name, value in os.environ.items() if not value}
        return {name: "" for name in _KEY_SETTINGS if f"jitserve_{name}" in empty} | given


def describe_mistakes(error: ValidationError) -> str:
    """Pydantic's findings on one line, each with its key and what was given."""
    findings = []
    for item in error.errors():
        key = ".".join(str(part) for part in item["loc"])
        if item["type"] == "extra_forbidden":
            findings.append(f"unknown key '{key}'")
        else:
            message = item["msg"].removeprefix("Value error, ")
            subject = f"'{key}' is {item['input']!r}: " if key else ""
            findings.append(f"{subject}{message[0].lower()}{message[1:]}")
    return "; ".join(findings)
