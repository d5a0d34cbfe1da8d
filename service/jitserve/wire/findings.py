"""Words for what pydantic finds wrong with a value."""

import re
from typing import Any

from pydantic_core import ErrorDetails

from jitserve.wire.quoting import quote

Steps = list[int | str]


def steps_to(finding: ErrorDetails, value: Any) -> Steps:
    """The keys and indexes that lead to it, without the names of a union's branches among them."""
    steps: Steps = []
    members: dict[Any, Any]
    for count, step in enumerate(finding["loc"], 1):
        if isinstance(value, list | tuple) and isinstance(step, int):
            members = dict(enumerate(value[step : step + 1], step))
        else:
            members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        if step in members or (finding["type"] == "missing" and count == len(finding["loc"])):
            steps.append(step)
            value = members.get(step)
    return steps


def place_of(name: str, steps: Steps) -> str:
    """Such as `boxes[2].width`."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step:.60}" for step in steps)
    return (name + path).lstrip(".")


def problem_of(finding: ErrorDetails) -> str:
    """What follows its place, such as `is missing`."""
    if finding["type"] == "missing":
        return "is missing"
    why = finding["msg"].removeprefix("Value error, ").replace(" after validation", "").rstrip(".")
    why = re.sub(r"^\w+ should", "it should", why)
    return f"is {quote(finding['input'])}: {why}"
