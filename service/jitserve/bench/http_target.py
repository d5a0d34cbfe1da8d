"""A target that is reached over HTTP."""

import contextlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx

from jitserve.bench.http_socket import HttpSocket
from jitserve.bench.script import Script
from jitserve.bench.target import Prepared, Subject, Target
from jitserve.client.addresses import Verify, model_path, server_url
from jitserve.client.bodies import binary_request, json_request
from jitserve.client.requests import Answer, error_of, exchange, reaching
from jitserve.wire import events
from jitserve.wire.steps import Step
from jitserve_engines.errors import DeadlineError, Error, UnavailableError
from jitserve_engines.tensors.signature import Array


class HttpTarget(Target):
    def __init__(
        self, url: str, model: str, version: str | None, headers: Mapping[str, str], verify: Verify
    ) -> None:
        super().__init__(server_url(url), model, headers, verify)
        self._path = model_path("v2", model, version)
        # No proxy from the environment, since the load goes through none.
        self._http = httpx.Client(
            base_url=self.url, headers=self.headers, verify=self.tls or False, trust_env=False
        )

    def close(self) -> None:
        self._http.close()

    def ask(self, subject: Subject, wait_seconds: float) -> Any:
        paths = {
            "server": "/v2",
            "metadata": self._path,
            "config": f"{self._path}/config",
            "statistics": f"{self._path}/stats",
        }
        answer = self._exchange(paths[subject], wait_seconds)
        if answer.status != 200:
            raise error_of(answer)
        return json.loads(answer.body)

    def prepare(
        self, inputs: Mapping[str, Array], form: str, length: int, wait_seconds: float
    ) -> Prepared:
        if form == "auto":
            form = "binary" if self.server()[1] else "json"

        def encode(step: Step | None) -> tuple[bytes, dict[str, str]]:
            body, own = (binary_request if form == "binary" else json_request)(inputs, step=step)
            return body, own | ({"accept": events.MEDIA_TYPE} if self.reads_streams else {})

        def end_sequences() -> None:
            for step in script.last_steps():
                body, headers = encode(step)
                self._exchange(f"{self._path}/infer", wait_seconds, body, headers)

        script = Script(lambda step: self._message(*encode(step)), b"%d".__mod__, length)
        body, headers = encode(script.trial)
        refusal = self._refusal(body, headers, wait_seconds)
        return Prepared(partial(HttpSocket, script), form, len(body), refusal, end_sequences)

    def _refusal(
        self, body: bytes, headers: Mapping[str, str], wait_seconds: float
    ) -> Error | None:
        with contextlib.suppress(DeadlineError, UnavailableError):
            answer = self._exchange(f"{self._path}/infer", wait_seconds, body, headers)
            if 300 <= answer.status < 500 and answer.status not in (408, 429):
                return error_of(answer)
        return None

    def _message(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        """An inference request as it goes over the wire."""
        path = self.address.raw_path.decode().rstrip("/") + self._path
        fields = {"host": self.address.netloc.decode(), **headers, **self.headers}
        fields["content-length"] = str(len(body))
        lines = [f"POST {path}/infer HTTP/1.1", *(f"{k}: {v}" for k, v in fields.items())]
        return "\r\n".join([*lines, "", ""]).encode() + body

    def _exchange(
        self,
        path: str,
        wait_seconds: float,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Answer:
        method = "GET" if body is None else "POST"
        # An idle connection of ours would hold a worker of a server that has one for each.
        fields = {**(headers or {}), **self.headers, "connection": "close"}
        request = self._http.build_request(
            method, path, content=body, headers=fields, timeout=wait_seconds
        )
        with reaching(self.url):
            answer = exchange(self._http, request, wait_seconds)
        if answer.stream is not None:  # That it begins is enough.
            answer.stream.close()
        return answer
