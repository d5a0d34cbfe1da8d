"""What a route of another product has to say about itself, and its translation both ways."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError

from jitserve.transports.http.codecs.messages import Decoded, Envelope, Reply
from jitserve.wire.findings import place_of, problem_of, steps_to
from jitserve.wire.json_reading import parse_object
from jitserve.wire.json_writing import dumps
from jitserve.wire.values import JsonText, without_arrays
from jitserve_engines.errors import InputError


class FieldError(InputError):
    """The body is a JSON object, but one of its fields is wrong."""

    field = ""


@dataclass(frozen=True)
class Failure:
    status: int
    """As our own routes would answer."""
    message: str
    error: BaseException
    call: "ApiCall | None"
    """None if the body had not been read, or could not be."""


class ApiCall(BaseModel):
    """A request's body, as the other product defines it. `/docs` shows the docstring.

    A large one is made in another process, so it must survive pickling.
    """

    model_config = ConfigDict(extra="ignore", allow_inf_nan=False, defer_build=True)

    product: ClassVar[str]
    path: ClassVar[str]
    task: ClassVar[str]
    function: ClassVar[str]
    """The function of that task which answers."""

    @property
    def is_slow_to_answer(self) -> bool:
        """Whether `answer` needs a thread even for a small result, as drawing does."""
        return False

    def inputs(self) -> dict[str, Any]:
        """The function's arguments. Those that are None are left to its defaults."""
        raise NotImplementedError

    def answer(self, model: str, result: Any) -> Any:
        """The reply's JSON, from the function's result as an array or as JSON has it."""
        raise NotImplementedError

    @classmethod
    def refusal(cls, failure: Failure) -> tuple[int, Any]:
        """The status and the JSON of an error."""
        raise NotImplementedError

    @classmethod
    def decode(cls, envelope: Envelope) -> "Translation":
        call = cls._read(envelope)
        return Translation(cls.function, {}, (), None, None, call)

    @classmethod
    def _read(cls, envelope: Envelope) -> Self:
        fields = cls.model_fields.items()
        needed = next(each.alias or name for name, each in fields if each.is_required())
        body = without_arrays(parse_object(envelope.body, key=needed))
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            raise _field_error(error, body) from None


class ModelCall(ApiCall):
    """Its body chooses among the models that have the task."""

    model: str | None = None

    @property
    def chosen_model(self) -> str:
        """Empty for the only one. A hub's name for a model has its publisher before it."""
        return (self.model or "").strip().rstrip("/").rpartition("/")[2]


@dataclass(slots=True)
class Translation(Decoded):
    """Its `inputs` are filled once every file of the call is there."""

    call: ApiCall

    @property
    def is_slow_to_encode(self) -> bool:
        return self.call.is_slow_to_answer

    def encode(self, model: str, version: str, results: Sequence[Any]) -> Reply:
        (result,) = results
        value = orjson.loads(result.text) if isinstance(result, JsonText) else result
        return Reply(200, dumps(self.call.answer(model, value)))


def _field_error(error: ValidationError, body: Any) -> FieldError:
    """Of a union's findings, the one that got furthest with the value says the most."""
    findings = error.errors(include_url=False)
    field = findings[0]["loc"][0]
    finding = max(
        (each for each in findings if each["loc"][0] == field),
        key=lambda each: (not each["type"].endswith("_type"), len(each["loc"])),
    )
    refusal = FieldError(f"'{place_of('', steps_to(finding, body))}' {problem_of(finding)}.")
    refusal.field = str(field)
    return refusal
