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

from jitserve import __version__
from jitserve.api.exchange import Exchange

_EXPORT_SECONDS = 2  # Also the longest that an absent collector can delay an exit.


class Tracing:
    def __init__(self, collector: str) -> None:
        service = Resource.create({"service.name": "jitserve", "service.version": __version__})
        provider = TracerProvider(resource=service.merge(OTELResourceDetector().detect()))
        endpoint = collector.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        exporter = OTLPSpanExporter(endpoint, timeout=_EXPORT_SECONDS)
        provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = provider.get_tracer("jitserve", __version__)
        self._propagator = TraceContextTextMapPropagator()

    def __call__(self, exchange: Exchange) -> None:
        offset = time.time() - time.monotonic()

        def nanoseconds(moment: float) -> int:
            return int((moment + offset) * 1e9)

        carrier = {
            name: exchange.headers[name.encode()].decode("latin-1")
            for name in ("traceparent", "tracestate")
            if name.encode() in exchange.headers
        }
        request = self._tracer.start_span(
            "infer" if exchange.function is None else exchange.function.lane.name,
            self._propagator.extract(carrier),
            trace.SpanKind.SERVER,
            _attributes(exchange),
            start_time=nanoseconds(exchange.started_at),
        )
        if exchange.status >= 500:
            request.set_status(trace.StatusCode.ERROR)
        inside = trace.set_span_in_context(request)
        for name, start, end in (
            ("queue", exchange.queued_at, exchange.run_started_at),
            ("compute", exchange.run_started_at, exchange.run_ended_at),
        ):
            if start and request.is_recording():
                span = self._tracer.start_span(name, inside, start_time=nanoseconds(start))
                span.end(nanoseconds(end or exchange.ended_at))
        request.end(nanoseconds(exchange.ended_at))


def _attributes(exchange: Exchange) -> dict[str, str | int]:
    known = {
        "http.request.method": "POST",
        "http.response.status_code": exchange.status,
        "jitserve.request_id": exchange.id.decode(),
        "jitserve.model": exchange.version.model if exchange.version else None,
        "jitserve.version": exchange.version.name if exchange.version else None,
        "jitserve.function": exchange.function.name if exchange.function else None,
        "jitserve.device": exchange.device,
    }
    return {key: value for key, value in known.items() if isinstance(value, str | int)}
