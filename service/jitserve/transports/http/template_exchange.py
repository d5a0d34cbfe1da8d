"""A V2 request that may have a known template, which spares it most steps of the full codec."""

from dataclasses import replace
from time import monotonic

from jitserve.core.request import Request
from jitserve.scheduling.batch import Batch
from jitserve.transports.http.codecs import templates
from jitserve.transports.http.codecs.messages import JSON, Reply
from jitserve.transports.http.codecs.v2 import Inference, decode_inference
from jitserve.transports.http.exchange import Exchange
from jitserve.wire.datatypes import Buffer


class TemplateExchange(Exchange):
    """For a route without a query."""

    _shared: Inference
    _id: str | None

    def _decode_at_once(self, body: Buffer) -> None:
        request, length = self._request, self._json_length
        assert request.version is not None
        if request.function is None or request.version.dormancy is not None:
            super()._decode_at_once(body)
            return
        request.received_at, signature = monotonic(), request.function.signature
        if (known := templates.recall(signature, body, length)) is None:
            call = decode_inference(self._envelope(body))
            templates.remember(signature, body, length, call)
            self._submit(call)
            return
        template, request.inputs, self._id = known
        shared = self._shared = template.call
        if shared.timeout is not None:
            request.timeout = min(request.timeout, shared.timeout)
        request.nbytes, request.reply = len(body), self._reply_by_template
        self._dispatcher.submit(request, shared.function)

    def _reply_by_template(self, request: Request) -> None:
        try:
            if request.error is None and self._send_if_short(request):
                return
        except Exception as error:
            self.fail(error)
            return
        self._decoded = replace(self._shared, id=self._id)
        self._reply(request)

    def _send_if_short(self, request: Request) -> bool:
        version, ran = request.version, request.execution
        assert version is not None
        model, results = request.target.model, request.outputs
        if (text := self._shared.encode_if_short(self._id, model, version.name, results)) is None:
            return False
        may_wait = type(ran) is Batch and ran.calls[-1] is not request
        self._succeed(Reply(200, text, JSON, None, may_wait))
        return True
