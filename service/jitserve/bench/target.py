"""The model under test, and the few requests to its server that are not load."""

import base64
import contextlib
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import httpx

from jitserve.bench.connection import OpenSocket
from jitserve.client.addresses import Verify, shown, tls_context
from jitserve.client.requests import understanding
from jitserve.version import __version__
from jitserve.wire.datatypes import DTYPES
from jitserve.wire.signature import Signature
from jitserve_engines.errors import Error
from jitserve_engines.tensors.signature import DYNAMIC, Array, TensorSpec

Subject = Literal["server", "metadata", "config", "statistics"]

_WAIT_SECONDS = 10.0
_STATISTICS_WAIT_SECONDS = 2.0


@dataclass(frozen=True)
class Statistics:
    """A server's running totals over its successful requests."""

    count: int
    queue_ns: int
    compute_ns: int


@dataclass(frozen=True)
class Prepared:
    """The request that a test sends."""

    open_socket: OpenSocket
    format: str
    size: int
    refusal: Error | None
    """From trying it once. Only an answer that blames the request rules a test out."""
    end_sequences: Callable[[], None]


class Target(ABC):
    """Only the model's metadata must exist. Whatever else a server lacks is done without."""

    def __init__(
        self, address: httpx.URL, model: str, headers: Mapping[str, str], verify: Verify
    ) -> None:
        self.address = address
        self.url = shown(address)
        self.model = model
        self.reads_streams = False
        """Whether the requests that it prepares ask for their replies as streams."""
        self.tls: ssl.SSLContext | None = None
        if address.scheme in ("https", "grpcs"):
            self.tls = tls_context(verify)
        self.port = address.port or (443 if self.tls else 80)
        self.headers = {"user-agent": f"jitserve/{__version__}", **headers}
        if address.userinfo:
            secret = f"{address.username}:{address.password}".encode()
            self.headers.setdefault("authorization", f"Basic {base64.b64encode(secret).decode()}")

    @abstractmethod
    def ask(self, subject: Subject, wait_seconds: float) -> Any:
        """The answer as the protocol has it in JSON. Raises `Error`."""

    @abstractmethod
    def prepare(
        self, inputs: Mapping[str, Array], form: str, length: int, wait_seconds: float
    ) -> Prepared:
        """`length` is the number of steps in a sequence, or 0 for requests that are in none."""

    def close(self) -> None:  # noqa: B027
        pass

    def signature(self) -> Signature:
        with understanding("a model's V2 metadata"):
            inputs = tuple(map(_spec, self.ask("metadata", _WAIT_SECONDS).get("inputs") or ()))
        return Signature.of_tensors(self.model, inputs, ())

    def optional_inputs(self) -> set[str]:
        """Those that Triton's configuration extension marks, such as parameters with defaults."""
        with contextlib.suppress(Error), understanding("a model's configuration"):
            inputs = self.ask("config", _WAIT_SECONDS)["input"]
            return {each["name"] for each in inputs if each.get("optional")}
        return set()

    def has_state(self) -> bool:
        """Whether Triton's configuration extension says that it is called in sequences."""
        with contextlib.suppress(Error), understanding("a model's configuration"):
            return "sequence_batching" in self.ask("config", _WAIT_SECONDS)
        return False

    def is_decoupled(self) -> bool:
        """Whether that extension says that a request may have many replies."""
        with contextlib.suppress(Error), understanding("a model's configuration"):
            config = self.ask("config", _WAIT_SECONDS)
            return bool(config["model_transaction_policy"]["decoupled"])
        return False

    def server(self) -> tuple[str | None, bool]:
        """The server's name and version, and whether it says that it takes tensors as bytes."""
        with contextlib.suppress(Error), understanding("a server's metadata"):
            metadata = self.ask("server", _WAIT_SECONDS)
            name = f"{metadata.get('name', '')} {metadata.get('version', '')}".strip()
            return name or None, "binary_tensor_data" in metadata.get("extensions", ())
        return None, False

    def statistics(self) -> Statistics | None:
        """Triton's extension, summed over the model's versions."""
        with contextlib.suppress(Error), understanding("statistics"):
            answer = self.ask("statistics", _STATISTICS_WAIT_SECONDS)
            parts = [each["inference_stats"] for each in answer["model_stats"]]
            return Statistics(
                sum(int(part["success"]["count"]) for part in parts),
                sum(int(part["queue"]["ns"]) for part in parts),
                sum(int(part["compute_infer"]["ns"]) for part in parts),
            )
        return None


def _spec(tensor: Mapping[str, Any]) -> TensorSpec:
    if tensor["datatype"] not in DTYPES:
        raise Error(
            f"input {tensor['name']!r} has the datatype {tensor['datatype']!r}, "
            f"expected one of {', '.join(DTYPES)}."
        )
    shape = tuple(max(int(size), DYNAMIC) for size in tensor["shape"])
    # The protocol cannot say that a rank is unknown, so servers write [-1]. They check it.
    known = None if shape == (DYNAMIC,) else shape
    return TensorSpec(str(tensor["name"]), DTYPES[tensor["datatype"]], known)
