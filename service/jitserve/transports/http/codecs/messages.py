"""What goes into and comes out of every codec."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from jitserve.transports.http.open_body import OpenBody
from jitserve.wire.datatypes import Buffer
from jitserve.wire.signature import Parameter, Signature
from jitserve.wire.steps import Step
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.feeding import checked_seed

Headers: TypeAlias = tuple[tuple[bytes, bytes], ...]
Query: TypeAlias = Mapping[str, Sequence[bytes]]

JSON: Headers = ((b"content-type", b"application/json"),)


@dataclass(slots=True)
class Reply:
    status: int
    body: Buffer
    headers: Headers = JSON
    open_body: OpenBody | None = None
    """Stands in for `body`, if that is yet to be made."""
    may_wait: bool = False
    """Whether to send it with the rest of its batch, which follows at once."""


@dataclass(slots=True)
class Envelope:
    """A request's body, and what its route and headers say about it."""

    body: Buffer
    json_length: int | None
    """How much of the body is JSON, if bytes follow."""
    signatures: Mapping[str, Signature]
    function: str
    content_type: bytes = b""
    query: Query | None = None
    document: dict[str, Any] | None = None
    """Its JSON, if that is parsed already."""

    @property
    def json_bytes(self) -> int:
        return len(self.body) if self.json_length is None else self.json_length

    def decode_with(self, decoder: "Decoder", body: Buffer) -> "Decoded":
        """For a body that travels apart from its envelope."""
        return decoder(replace(self, body=body))


@dataclass(slots=True)
class Decoded:
    """A valid call, which remembers how its caller wants the answer."""

    function: str
    inputs: Mapping[str, Any]
    outputs: Sequence[tuple[Parameter, int]]
    """The chosen outputs, and their positions among the results."""
    timeout: float | None
    seed: int | None
    priority: int = field(default=0, kw_only=True)
    step: Step | None = field(default=None, kw_only=True)

    @property
    def is_all_binary(self) -> bool:
        return False

    @property
    def is_slow_to_encode(self) -> bool:
        """Even if the results are small."""
        return False

    def encode(self, model: str, version: str, results: Sequence[Any]) -> Reply:
        raise NotImplementedError


Decoder: TypeAlias = Callable[[Envelope], Decoded]


def decode_step(
    signature: Signature, step: Step, decode: Callable[[Signature], Decoded]
) -> Decoded:
    call = step.decoded(signature, decode) or Decoded(signature.name, {}, (), None, None)
    call.step = step
    return call


def one_seed(query: Query | None, *given: Any) -> int | None:
    """A request may have its seed in several places, if they agree."""
    texts = (text.decode("latin-1") for text in (query or {}).get("seed", ()))
    numbers = (int(text) if text.isdecimal() and len(text) <= 30 else text for text in texts)
    seeds = {checked_seed(seed) for seed in (*given, *numbers) if seed is not None}
    if len(seeds) > 1:
        raise InputError("the request has two different values for 'seed'. Give it once.")
    return seeds.pop() if seeds else None
