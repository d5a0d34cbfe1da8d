"""The model under test, and the few requests to its server that are not load."""

import base64
import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx

from jitserve import __version__
from jitserve.client.addresses import Verify, model_path, server_url, shown, tls_context
from jitserve.client.requests import Answer, error_of, exchange, reaching, understanding
from jitserve.wire.datatypes import DTYPES
from jitserve.wire.signature import Signature
from jitserve_engines.errors import DeadlineError, Error, UnavailableError
from jitserve_engines.signature import DYNAMIC, TensorSpec

_PATIENCE = 10.0
_STATISTICS_PATIENCE = 2.0


@dataclass(frozen=True)
class Statistics:
    """A server's running totals over its successful requests."""

    count: int
    queue_ns: int
    compute_ns: int


class Target:
    """Only the model's metadata must exist. Whatever else a server lacks is done without."""

    def __init__(
        self, url: str, model: str, version: str | None, headers: Mapping[str, str], verify: Verify
    ) -> None:
        self.address = server_url(url)
        self.url = shown(self.address)
        self.model = model
        self.tls = tls_context(verify) if self.address.scheme == "https" else None
        self.port = self.address.port or (443 if self.tls else 80)
        self._path = model_path("v2", model, version)
        self._headers = {"user-agent": f"jitserve/{__version__}", **headers}
        if self.address.userinfo:
            secret = f"{self.address.username}:{self.address.password}".encode()
            self._headers.setdefault("authorization", f"Basic {base64.b64encode(secret).decode()}")
        # No proxy from the environment, since the load goes through none.
        self._http = httpx.Client(
            base_url=self.url, headers=self._headers, verify=self.tls or False, trust_env=False
        )

    def close(self) -> None:
        self._http.close()

    def signature(self) -> Signature:
        answer = self._ask(self._path)
        if answer.status != 200:
            raise error_of(answer)
        with understanding("a model's V2 metadata"):
            inputs = tuple(map(_spec, json.loads(answer.body).get("inputs") or ()))
        return Signature.of_tensors(self.model, inputs, ())

    def optional_inputs(self) -> set[str]:
        """Those that Triton's configuration extension marks, such as parameters with defaults."""
        with contextlib.suppress(Error), understanding("a model's configuration"):
            inputs = json.loads(self._ask(f"{self._path}/config").body)["input"]
            return {each["name"] for each in inputs if each.get("optional")}
        return set()

    def server(self) -> tuple[str | None, bool]:
        """The server's name and version, and whether it says that it takes tensors as bytes."""
        with contextlib.suppress(Error), understanding("a server's metadata"):
            metadata = json.loads(self._ask("/v2").body)
            name = f"{metadata.get('name', '')} {metadata.get('version', '')}".strip()
            return name or None, "binary_tensor_data" in metadata.get("extensions", ())
        return None, False

    def statistics(self) -> Statistics | None:
        """Triton's extension, summed over the model's versions."""
        with contextlib.suppress(Error), understanding("statistics"):
            answer = self._ask(f"{self._path}/stats", patience=_STATISTICS_PATIENCE)
            parts = [each["inference_stats"] for each in json.loads(answer.body)["model_stats"]]
            return Statistics(
                sum(int(part["success"]["count"]) for part in parts),
                sum(int(part["queue"]["ns"]) for part in parts),
                sum(int(part["compute_infer"]["ns"]) for part in parts),
            )
        return None

    def refusal(self, body: bytes, headers: Mapping[str, str], patience: float) -> Error | None:
        """Try the request once. Only an answer that blames the request rules a test out."""
        with contextlib.suppress(DeadlineError, UnavailableError):
            answer = self._ask(f"{self._path}/infer", body, headers, patience)
            if 300 <= answer.status < 500 and answer.status not in (408, 429):
                return error_of(answer)
        return None

    def message(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        """An inference request as it goes over the wire."""
        path = self.address.raw_path.decode().rstrip("/") + self._path
        fields = {"host": self.address.netloc.decode(), **headers, **self._headers}
        fields["content-length"] = str(len(body))
        lines = [f"POST {path}/infer HTTP/1.1", *(f"{k}: {v}" for k, v in fields.items())]
        return "\r\n".join([*lines, "", ""]).encode() + body

    def _ask(
        self,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        patience: float = _PATIENCE,
    ) -> Answer:
        method = "GET" if body is None else "POST"
        # An idle connection of ours would hold a worker of a server that has one for each.
        fields = {**(headers or {}), **self._headers, "connection": "close"}
        request = self._http.build_request(
            method, path, content=body, headers=fields, timeout=patience
        )
        with reaching(self.url):
            return exchange(self._http, request, patience)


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
