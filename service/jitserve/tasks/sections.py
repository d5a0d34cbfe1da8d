"""Checks the parts of a published yml, and refuses by name what is not understood."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from jitserve.tasks.errors import TaskError
from jitserve.wire.findings import place_of, problem_of, steps_to
from jitserve.wire.quoting import quote

_MOST_STEPS = 32


def _divided(value: Any) -> Any:
    if not isinstance(value, str) or "/" not in value:
        return value
    above, below = map(float, value.split("/", 1))
    if below == 0:
        raise ValueError("it divides by zero")
    return above / below


Fraction = Annotated[float, BeforeValidator(_divided)]
"""A number, or one such as `1./255.`."""


class Section(BaseModel):
    """A map of settings. A null stands for the default, and an unknown key is refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        if isinstance(value, dict):
            nulls = {key for key, item in value.items() if item is None and cls._has_default(key)}
            return {key: item for key, item in value.items() if key not in nulls}
        return {} if value is None else value

    @classmethod
    def _has_default(cls, key: str) -> bool:
        """An unknown key in capitals is a step without arguments, and not an unset argument."""
        return key in cls.model_fields or not key[:1].isupper()


S = TypeVar("S", bound=Section)


def read_section(kind: type[S], value: Any, place: str) -> S:
    """Raises `TaskError`, which names `place`."""
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        key = place_of(place, steps_to(first, value))
        problem = "is not understood" if first["type"] == "extra_forbidden" else problem_of(first)
        raise TaskError(f"the setting {key} {problem}.") from None


def read_steps(table: Mapping[str, type[S]], listed: Any, place: str) -> list[S]:
    """`listed` holds maps with one key, or with a `type`. Raises `TaskError`."""
    if not isinstance(listed, list) or len(listed) > _MOST_STEPS:
        raise TaskError(f"the setting {place} should list up to {_MOST_STEPS} steps.")
    named = [_named(entry, place) for entry in listed]
    named = [(name, arguments) for name, arguments in named if not _is_harmless(name)]
    if unknown := [name[:60] for name, _ in named if name not in table]:
        raise TaskError(
            f"{place} has steps that are not understood: {', '.join(unknown)}. "
            f"The known ones are: {', '.join(table)}."
        )
    return [read_section(table[name], arguments, name) for name, arguments in named]


def _is_harmless(step: str) -> bool:
    return step == "KeepKeys" or step.endswith("Encode")


def _named(entry: Any, place: str) -> tuple[str, Any]:
    if isinstance(entry, str):
        return entry, None
    if isinstance(entry, dict) and isinstance(entry.get("type"), str):
        return entry["type"], {key: value for key, value in entry.items() if key != "type"}
    if isinstance(entry, dict) and len(entry) == 1:
        return next(iter(entry.items()))
    raise TaskError(f"{place} has {quote(entry)}, which names no step.")
