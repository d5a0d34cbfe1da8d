"""One call, with no transport in it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import cast

from jitserve.core.servable import Servable
from jitserve.core.served import ServedVersion
from jitserve.core.target import Target
from jitserve.scheduling.call import Call
from jitserve.wire.steps import Step


@dataclass(frozen=True, slots=True)
class Origin:
    """How a request arrived, for the log and for traces."""

    method: str
    path: str
    span_attributes: Mapping[str, str]
    """Under OpenTelemetry's names for its protocol."""
    status_attribute: str
    """The name there for the request's `status`."""


@dataclass(slots=True, eq=False)
class Request(Call):
    """Its maker fills `id`, `inputs`, `seed` and the first group here; the dispatcher the rest."""

    target: Target
    reply: "Callable[[Request], None] | None"
    """Called once, when it has `outputs` or an `error`, unless its caller has left."""
    started_at: float
    origin: Origin | None = None
    """None for an inner call."""
    headers: Mapping[bytes, bytes] | None = None
    """With lower-case names. The key and the trace context are among them."""
    timeout: float = math.inf
    """The caller's own limit, in seconds from `started_at`."""
    received_at: float = 0.0
    """When all of its bytes had arrived."""
    status: int | str = 0
    """What the transport answered, in its own terms."""
    step: Step | None = None
    """Its place in a sequence. Its inputs then go by its signature's `of_steps`."""
    decode_again: Callable[[], None] | None = None
    """For a step whose sequence's version has another signature: decode and submit it anew."""

    version: ServedVersion | None = None
    function: Servable | None = None
    refusal: Exception | None = None
    """What it gets unless it is a step, because its target is kept only for sequences."""
    upload_bytes: int | None = None
    """What it holds of the limits on uploads, while it does."""
    output_bytes: int = 0
    outcome: str | None = None
    """Set once it has ended."""
    ended_at: float = 0.0
    run: "tuple[str, float, float] | None" = None
    """The device that ran it, and when that started and ended."""

    @property
    def outer_headers(self) -> Mapping[bytes, bytes] | None:
        """Those of the call from outside that caused it."""
        return cast(Request, self.request).headers
