"""OpenTelemetry traces of inference requests. Needs the `otel` extra.

Spans are made from a request's timestamps once it has ended, so the request path has none of this.
"""

import time

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from jitserve.core.request import Request
from jitserve.version import __version__

_EXPORT_SECONDS = 2  # Also the longest that an absent collector can delay an exit.
_OUR_FAILURES = ("overloaded", "timeout", "error")


class Tracing:
    def __init__(self, collector: str) -> None:
        service = Resource.create({"service.name": "jitserve", "service.version": __version__})
        provider = TracerProvider(resource=service.merge(OTELResourceDetector().detect()))
        endpoint = collector.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        exporter = OTLPSpanExporter(endpoint, timeout=_EXPORT_SECONDS)
        provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = provider.get_tracer("jitserve", __version__)
        self._propagator = TraceContextTextMapPropagator()

    def __call__(self, request: Request) -> None:
        offset = time.time() - time.monotonic()

        def nanoseconds(moment: float) -> int:
            return int((moment + offset) * 1e9)

        headers = request.headers or {}
        carrier = {
            name: headers[name.encode()].decode("latin-1")
            for name in ("traceparent", "tracestate")
            if name.encode() in headers
        }
        whole = self._tracer.start_span(
            "infer" if request.function is None else request.function.label,
            self._propagator.extract(carrier),
            trace.SpanKind.SERVER,
            _attributes(request),
            start_time=nanoseconds(request.started_at),
        )
        if request.outcome in _OUR_FAILURES:
            whole.set_status(trace.StatusCode.ERROR)
        inside = trace.set_span_in_context(whole)
        _, run_started_at, run_ended_at = request.run or ("", 0.0, 0.0)
        for name, start, end in (
            ("queue", request.queued_at, run_started_at),
            ("compute", run_started_at, run_ended_at),
        ):
            if start and whole.is_recording():
                span = self._tracer.start_span(name, inside, start_time=nanoseconds(start))
                span.end(nanoseconds(end or request.ended_at))
        whole.end(nanoseconds(request.ended_at))


def _attributes(request: Request) -> dict[str, str | int]:
    assert request.origin is not None
    known = {
        **request.origin.span_attributes,
        request.origin.status_attribute: request.status,
        "jitserve.request_id": request.id,
        "jitserve.model": request.version.model if request.version else None,
        "jitserve.version": request.version.name if request.version else None,
        "jitserve.function": request.function.name if request.function else None,
        "jitserve.device": request.run[0] if request.run else None,
    }
    return {key: value for key, value in known.items() if isinstance(value, str | int)}
