"""`jitserve.toml`, the optional settings in a model's folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from jitserve.repository.rollout_settings import GuardSettings, RolloutSettings, misplaced_key
from jitserve.repository.state_settings import StateTable
from jitserve.settings import describe_mistakes, split_commas
from jitserve.tasks.ocr.parts import NEEDED, OPTIONAL, TASK
from jitserve_engines.advice import did_you_mean
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.declarations import Declarations
from jitserve_engines.formats.settings_file import read_tables
from jitserve_engines.formats.versions import pinned_versions, settings_files


def _pins(value: Any) -> Any:
    try:
        return pinned_versions(value)
    except LoadError:
        raise ValueError("expected a list of versions") from None


def _switch(value: Any) -> Any:
    if not isinstance(value, bool) and value != "auto":
        raise ValueError('expected true, false or "auto"')
    return value


VERSION_KEYS = ("versions", "keep", *RolloutSettings.model_fields)
"""Those that choose among a model's versions."""

Names = Annotated[list[str], BeforeValidator(split_commas)]


class FunctionSettings(BaseModel):
    """What is left out comes from the model's settings, and then from the server's."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    batching: Annotated[bool | Literal["auto"], BeforeValidator(_switch)] = "auto"
    max_batch_rows: int = Field(64, ge=1)
    engines: int | None = Field(None, ge=1, le=1024)
    timeout: float | None = Field(None, gt=0)


class FunctionTable(FunctionSettings):
    """`[functions.NAME]`, which may also change a saved function's signature."""

    shapes: dict[str, list[int]] | None = None
    outputs: list[str] | None = None
    state: dict[str, StateTable] = {}


class ModelSettings(RolloutSettings, FunctionSettings):
    prefix: str | None = None
    task: str | None = None
    detector: str | None = None
    recognizer: str | None = Field(None, validation_alias=AliasChoices("recognizer", "recogniser"))
    page_orientation: str | Literal[False] | None = None
    line_orientation: str | Literal[False] | None = None
    skip_forward: bool = False
    exclude: Names = []
    devices: Names | None = Field(None, min_length=1)
    versions: Annotated[list[int] | None, BeforeValidator(_pins)] = None
    keep: int = Field(1, ge=1)
    resident: bool = False
    processes: int | None = Field(None, ge=1, le=1024)
    functions: dict[str, FunctionTable] = {}

    @model_validator(mode="before")
    @classmethod
    def _parts_imply_ocr(cls, table: Any) -> Any:
        names_parts = isinstance(table, dict) and table.keys() & {*NEEDED, *OPTIONAL, "recogniser"}
        return {"task": TASK, **table} if names_parts else table

    @property
    def declarations(self) -> Declarations:
        tables = self.functions.items()
        shapes = {name: own.shapes for name, own in tables if own.shapes is not None}
        outputs = {name: own.outputs for name, own in tables if own.outputs is not None}
        return Declarations.checked(self.skip_forward, shapes, outputs)

    @property
    def states(self) -> dict[str, dict[str, StateTable]]:
        """Of the functions that have any."""
        return {name: own.state for name, own in self.functions.items() if own.state}

    def for_function(self, name: str) -> FunctionSettings:
        own = self.functions.get(name)
        if own is None:
            return self
        shared = set(FunctionSettings.model_fields)
        return self.model_copy(update=own.model_dump(include=shared, exclude_unset=True))

    def of_engines(self) -> "ModelSettings":
        """Without the choice of versions, which is no reason to load one again."""
        fields = ModelSettings.model_fields
        return self.model_copy(update={name: fields[name].default for name in VERSION_KEYS})


def _advice_on_key(location: Sequence[str | int]) -> str:
    """The nearest key of the table that an unknown one stands in, or else all of them."""
    tables: dict[int, tuple[str, type[BaseModel]]] = {  # By how deep their keys lie.
        1: ("at the top", ModelSettings),
        2: ("under [guard]", GuardSettings),
        3: ("under [functions.NAME]", FunctionTable),
        5: ("of a state", StateTable),
    }
    place, table = tables[len(location)]
    keys = [field.alias or name for name, field in table.model_fields.items()]
    return did_you_mean(str(location[-1]), keys) or f" The keys {place} are: {', '.join(keys)}."


def read_model_settings(path: Path) -> ModelSettings:
    """Those for a model's or a version's path. Raises `LoadError`."""
    files = settings_files(path)
    where = " with ".join(map(str, files))
    table = read_tables(files)
    if mistake := misplaced_key(table, ModelSettings.model_fields):
        raise LoadError(f"{where}: {mistake}")
    try:
        settings = ModelSettings.model_validate(table)
    except ValidationError as error:
        unknown = [each["loc"] for each in error.errors() if each["type"] == "extra_forbidden"]
        advice = "".join(dict.fromkeys(map(_advice_on_key, unknown)))
        raise LoadError(f"{where}: {describe_mistakes(error)}.{advice}") from error
    if {"versions", "keep"} <= settings.model_fields_set:
        raise LoadError(f"{where} has both 'versions' and 'keep'. Remove one of them.")
    return settings
