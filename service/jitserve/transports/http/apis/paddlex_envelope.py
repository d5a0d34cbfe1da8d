"""What all routes of PaddleX's basic serving share."""

from typing import Any, ClassVar
from uuid import uuid4

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from jitserve.transports.http.apis.call import ApiCall, Failure

_STATUSES = {400: 422}


class PaddleXCall(ApiCall):
    """Fields are named in Python's way here, and in camel case in the body."""

    model_config = ConfigDict(alias_generator=to_camel)

    product: ClassVar[str] = "PaddleX"

    log_id: str | None = None
    visualize: bool | None = None

    @property
    def draws(self) -> bool:
        return self.visualize is not False

    def result(self, result: Any) -> dict[str, Any]:
        """The envelope's `result`, from the function's."""
        raise NotImplementedError

    def answer(self, model: str, result: Any) -> Any:
        return envelope(0, "Success", self.log_id) | {"result": self.result(result)}

    @classmethod
    def refusal(cls, failure: Failure) -> tuple[int, Any]:
        status = _STATUSES.get(failure.status, failure.status)
        log_id = failure.call.log_id if isinstance(failure.call, PaddleXCall) else None
        return status, envelope(status, failure.message, log_id)


def envelope(code: int, message: str, log_id: str | None = None) -> dict[str, Any]:
    return {"logId": log_id or str(uuid4()), "errorCode": code, "errorMsg": message}
