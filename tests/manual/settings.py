"""The keys of `jitserve.toml`, from the classes that check it."""

import json

from jitserve.repository.settings.model import FunctionSettings, FunctionTable, ModelSettings
from jitserve.repository.settings.rollout import GuardSettings, RolloutSettings
from jitserve.repository.settings.state import StateTable
from tests.manual.markdown import code, table

# Each with the classes whose keys an earlier or a later section shows.
SECTIONS = {
    "The model": (ModelSettings, [FunctionSettings, RolloutSettings]),
    "At the top, or under `[functions.NAME]`": (FunctionSettings, []),
    "Only under `[functions.NAME]`": (FunctionTable, [FunctionSettings]),
    "Each input under `[functions.NAME.state]`": (StateTable, []),
    "Rollouts": (RolloutSettings, []),
    "Under `[guard]`": (GuardSettings, []),
}


def lines():
    for heading, (model, bases) in SECTIONS.items():
        elsewhere = {name for base in bases for name in base.model_fields}
        rows = [row(*item) for item in model.model_fields.items() if item[0] not in elsewhere]
        yield from [f"## {heading}", "", *table(["Key", "Default", "Meaning"], rows)]


def row(name, field):
    assert field.description, f"the key '{name}' has no description"
    return [code(field.alias or name), default(field), field.description]


def default(field):
    if field.is_required():
        return "required"
    return "" if field.default in (None, [], {}) else code(json.dumps(field.default))
