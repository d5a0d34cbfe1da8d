"""The one table from error to gRPC status."""

from jitserve.core.errors import SlowUploadError, report, row_for
from jitserve.wire.grpc.calls import Code
from jitserve_engines import errors


class UnimplementedError(errors.InputError):
    """A method or a compression that this server does not have."""


_CODES: dict[type[BaseException], Code] = {
    errors.TooLargeError: Code.RESOURCE_EXHAUSTED,
    MemoryError: Code.RESOURCE_EXHAUSTED,
    errors.InputError: Code.INVALID_ARGUMENT,
    errors.LoadError: Code.INVALID_ARGUMENT,
    UnimplementedError: Code.UNIMPLEMENTED,
    errors.UnauthorizedError: Code.UNAUTHENTICATED,
    errors.ForbiddenError: Code.PERMISSION_DENIED,
    errors.NotFoundError: Code.NOT_FOUND,
    errors.UnavailableError: Code.UNAVAILABLE,
    errors.DeviceError: Code.UNAVAILABLE,
    SlowUploadError: Code.DEADLINE_EXCEEDED,
    errors.DeadlineError: Code.DEADLINE_EXCEEDED,
}


def status_for(error: BaseException, request_id: str) -> tuple[Code, str]:
    return row_for(error, _CODES, Code.INTERNAL), report(error, request_id)
