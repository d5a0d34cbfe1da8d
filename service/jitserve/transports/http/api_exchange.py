"""One request to another product's route."""

import asyncio
from functools import partial

from jitserve.core.errors import report
from jitserve.core.target import Target
from jitserve.transports.http.apis.call import ApiCall, Failure, ModelCall, Translation
from jitserve.transports.http.apis.files import File, files_to_fetch
from jitserve.transports.http.codecs.messages import Decoded, Reply
from jitserve.transports.http.exchange import Exchange
from jitserve.transports.http.fetching import fetch
from jitserve.transports.http.statuses import headers_for, status_of
from jitserve.wire.json_writing import dumps


class ApiExchange(Exchange):
    """It differs in three ways: the body may name the model, files may have to be fetched, and
    errors have that product's form."""

    _call: ApiCall | None = None
    _fetching: "asyncio.Task[None] | None" = None

    @property
    def _api(self) -> type[ApiCall]:
        assert self._route.api is not None
        return self._route.api

    def _admit(self, size: int) -> None:
        if issubclass(self._api, ModelCall):
            self._dispatcher.check_key(self._headers.get(b"authorization"))
            self._dispatcher.check_size(size)
        else:
            self._admit_to(self._route.target, size)

    def _admit_to(self, target: Target, size: int) -> None:
        request = self._request
        request.target = target
        self._dispatcher.admit(request, size)
        assert request.version is not None
        request.target = target._replace(model=request.version.model)

    def _submit(self, decoded: Decoded) -> None:
        assert isinstance(decoded, Translation)
        request, call = self._request, decoded.call
        self._call = call
        if isinstance(call, ModelCall):
            self._admit_to(self._route.target._replace(model=call.chosen_model), request.nbytes)
        if request.version is not None and request.version.dormancy is not None:
            self._wait_for_load()
        elif files := list(files_to_fetch(call)):
            if request.upload_bytes is None:
                self._dispatcher.start_upload(request, 0)
                self._dispatcher.start_decoding(request)  # Fetching has its own limit on time.
            self._fetching = asyncio.create_task(self._fetch(files, decoded))
        else:
            self._submit_complete(decoded)

    async def _fetch(self, files: list[File], decoded: Translation) -> None:
        dispatcher, request = self._dispatcher, self._request
        count = partial(dispatcher.count_upload, request)
        try:
            for file in files:
                file.content = await fetch(str(file.url), dispatcher.settings, count)
                request.nbytes += len(file.content)
            self._fetching = None
            self._submit_complete(decoded)
        except Exception as error:
            self._fetching = None
            dispatcher.fail(request, error)

    def _submit_complete(self, decoded: Translation) -> None:
        given = decoded.call.inputs().items()
        decoded.inputs = {name: value for name, value in given if value is not None}
        super()._submit(decoded)

    def _refusal(self, error: BaseException) -> Reply:
        failure = Failure(status_of(error), report(error, self._request.id), error, self._call)
        status, document = self._api.refusal(failure)
        return Reply(status, dumps(document), headers_for(status))

    def _stop_work(self) -> None:
        super()._stop_work()
        if self._fetching is not None:
            self._fetching.cancel()
