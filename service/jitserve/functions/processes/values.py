"""How values and errors travel, also those whose classes only a user's process has."""

import pickle
import sys
import traceback
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from jitserve.core.errors import CallError
from jitserve.functions.errors import FunctionError, InnerInputError
from jitserve.functions.processes.messages import LARGE_BYTES
from jitserve_engines import errors

Flat = tuple[Any, ...]

_PLAIN = (bool, int, float, str, bytes, type(None))
_KINDS = frozenset(
    {
        *(errors.Error, errors.InputError, errors.TooLargeError, errors.LoadError),
        *(errors.NotFoundError, errors.DeadlineError, errors.UnavailableError, errors.DeviceError),
        *(CallError, FunctionError, InnerInputError, MemoryError, Exception),
    }
)


def flatten(value: Any) -> Flat:
    """A small array as plain data. Pickling it as numpy does would double a call's cost."""
    is_array = type(value) is np.ndarray and value.dtype.kind in "biufc"
    if is_array and 0 < value.nbytes < LARGE_BYTES:
        return bytearray(value.tobytes()), value.dtype.str, value.shape
    return (value,)


def restore(flat: Flat) -> Any:
    return flat[0] if len(flat) == 1 else np.frombuffer(flat[0], flat[1]).reshape(flat[2])


@dataclass(frozen=True)
class Sealed:
    """A value from one of users' functions for another. The worker passes it on unopened."""

    data: bytes
    buffers: list[Any]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return Sealed, (self.data, [pickle.PickleBuffer(each) for each in self.buffers])


def seal(value: Any, package: str, receiver: str | None) -> Any:
    """`value`, made by code in `package`, as it travels to code in the package `receiver`."""
    is_array = type(value) is np.ndarray and not value.dtype.hasobject
    if receiver is None or is_array or type(value) in _PLAIN:
        return value
    if receiver == package:
        try:
            return _sealed(pickle, value)
        except (pickle.PicklingError, AttributeError):
            pass  # Its class has no name to find it by.
    import cloudpickle  # Few functions need it.

    cloudpickle.register_pickle_by_value(sys.modules[package])  # The receiver lacks these classes.
    return _sealed(cloudpickle, value)


def unseal(value: Any) -> Any:
    return pickle.loads(value.data, buffers=value.buffers) if type(value) is Sealed else value


def _sealed(pickler: Any, value: Any) -> Sealed:
    buffers: list[pickle.PickleBuffer] = []
    data = pickler.dumps(value, 5, buffer_callback=buffers.append)
    return Sealed(data, [each.raw() for each in buffers])


class RemoteError(Exception):
    """Its message is a traceback from another process."""


@dataclass(frozen=True)
class Failure:
    """An error as it travels: as the nearest class that both sides have."""

    kind: type[Exception]
    message: str
    cause: str | None

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        kind = next((each for each in type(error).__mro__ if each in _KINDS), Exception)
        cause = error if kind is Exception else error.__cause__
        if cause is None or isinstance(cause, RemoteError):
            return cls(kind, str(error), None if cause is None else str(cause))
        text = "\n" + "".join(traceback.format_exception(cause)).rstrip()
        return cls(kind, str(error), text)

    def error(self) -> Exception:
        error = self.kind(self.message)
        error.__cause__ = RemoteError(self.cause) if self.cause else None
        return error
