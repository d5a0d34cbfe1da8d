"""The part of `jitserve.toml` that says which version gets which calls."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from jitserve.core.routing import ALL, Bounds, Routing
from jitserve.wire.differences import TOLERANCE
from jitserve_engines.formats.versions import is_version

_LABEL = re.compile(r"[A-Za-z][\w.-]{0,63}", re.ASCII)
_PERCENT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*%?\s*", re.ASCII)
_ROUNDING = 0.11  # Three times 33.3 is meant as all.
_STRICT = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def _version(value: Any) -> int:
    """Routes give versions as strings, so people write them that way too."""
    if type(value) not in (int, str) or not is_version(str(value)):
        raise ValueError(f"expected a version's number, not {value!r}")
    return int(value)


def _share(value: Any) -> float:
    number = (
        float(typed[1]) if type(value) is str and (typed := _PERCENT.fullmatch(value)) else value
    )
    if type(number) not in (int, float) or not 0 <= number <= ALL:
        raise ValueError(f"a share is a percentage from 0 to 100, not {value!r}")
    return float(number)


def _shares(table: Any) -> dict[int, float]:
    if not isinstance(table, dict):
        raise ValueError("expected a table, with a line such as `1 = 90` for each version")
    shares = {_version(key): _share(value) for key, value in table.items()}
    if len(shares) < len(table):
        raise ValueError("it names a version twice")
    if shares and not math.isclose(total := sum(shares.values()), ALL, abs_tol=_ROUNDING):
        raise ValueError(f"the shares add up to {total:g}, expected 100")
    return shares


def _by_version(traffic: Mapping[str, Any], resolved: Callable[[Any], Any]) -> dict[str, Any]:
    """Two labels may name one version, as `stable` and `canary` do at the end of a rollout."""
    shares: dict[str, Any] = {}
    for name, share in traffic.items():
        number = resolved(name)
        shares[number] = _share(shares[number]) + _share(share) if number in shares else share
    return shares


def _label(name: str) -> str:
    if not _LABEL.fullmatch(name):
        raise ValueError("a label is a letter and then letters, digits or _.-, as in `stable = 1`")
    return name


Version = Annotated[int, BeforeValidator(_version)]


class GuardSettings(BaseModel):
    model_config = _STRICT

    max_error_rate: float | None = Field(
        None, ge=0, lt=1, description="The part of a canary's calls that may fail, from 0 to 1."
    )
    max_latency: float | None = Field(
        None, gt=0, description="Seconds from the end of the upload to the reply."
    )
    percentile: float = Field(
        95, gt=0, le=100, description="The percent of calls that must keep to max_latency."
    )
    min_calls: int = Field(
        100, ge=1, description="Each run of so many calls is judged afresh, over all workers."
    )
    fallback: Version | None = Field(
        None, description="Takes a failed canary's traffic; else the lowest in [traffic]."
    )


class RolloutSettings(BaseModel):
    model_config = _STRICT

    traffic: Annotated[dict[int, float], BeforeValidator(_shares)] = Field(
        {}, description="Each version's percent of the calls that name none, 100 in all."
    )
    labels: dict[Annotated[str, BeforeValidator(_label)], Version] = Field(
        {}, description="Names for versions, such as stable = 1."
    )
    shadow: Version | None = Field(None, description="A version that gets a copy of calls.")
    shadow_tolerance: float = Field(
        TOLERANCE, ge=0, description="How far its floats may differ, beside 0.1% of the value."
    )
    guard: GuardSettings | None = Field(
        None, description="Bounds that take a canary's traffic away."
    )

    @model_validator(mode="before")
    @classmethod
    def _labels_stand_for_versions(cls, table: Any) -> Any:
        if not isinstance(table, dict) or not isinstance(labels := table.get("labels"), dict):
            return table

        def resolved(name: Any) -> Any:
            number = labels.get(name) if isinstance(name, str) else None
            return str(number) if type(number) in (int, str) else name

        table = dict(table)
        if "shadow" in table:
            table["shadow"] = resolved(table["shadow"])
        if isinstance(guard := table.get("guard"), dict) and "fallback" in guard:
            table["guard"] = {**guard, "fallback": resolved(guard["fallback"])}
        if isinstance(traffic := table.get("traffic"), dict):
            table["traffic"] = _by_version(traffic, resolved)
        return table

    @model_validator(mode="after")
    def _guard_has_work(self) -> Self:
        if (guard := self.guard) is None:
            return self
        if guard.max_error_rate is None and guard.max_latency is None:
            raise ValueError("[guard] needs `max_error_rate`, `max_latency` or both")
        if not self.traffic:
            raise ValueError("[guard] watches the versions of [traffic], and there are none")
        if guard.fallback not in (None, *self.traffic):
            raise ValueError(f"the guard's fallback, {guard.fallback}, is not in [traffic]")
        return self

    @property
    def named_versions(self) -> set[int]:
        return self.routing(None).versions

    def routing(self, usual: int | None) -> Routing:
        """`usual` has all the traffic, unless that is shared out."""
        shares, bounds = self.traffic or ({} if usual is None else {usual: ALL}), None
        if (guard := self.guard) is not None:
            fallback = min(shares) if guard.fallback is None else guard.fallback
            bounds = Bounds(fallback, **guard.model_dump(exclude={"fallback"}))
        return Routing(shares, self.labels, self.shadow, self.shadow_tolerance, bounds)


def misplaced_key(table: Mapping[str, Any], top_level: Collection[str]) -> str | None:
    """In TOML, a key that is typed below a table's header belongs to that table."""
    own = {name: (table.get(name), top_level) for name in ("traffic", "labels", "guard")}
    if isinstance(functions := table.get("functions"), dict):
        own |= {f"functions.{n}": (t, RolloutSettings.model_fields) for n, t in functions.items()}
    for name, (inner, foreign) in own.items():
        if isinstance(inner, dict) and (key := next((k for k in inner if k in foreign), None)):
            return (
                f"`{key}` stands below [{name}], so TOML puts it in that table. "
                "Move it to the top of the file, above every [table]."
            )
    return None
