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

from jitserve.repository.settings.rollout import GuardSettings, RolloutSettings, misplaced_key
from jitserve.repository.settings.state import StateTable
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

    batching: Annotated[bool | Literal["auto"], BeforeValidator(_switch)] = Field(
        "auto",
        description="false never joins calls. true does, on your word that rows are independent.",
    )
    max_batch_rows: int = Field(
        64, ge=1, description="The most rows to join. A long call with more runs in slices."
    )
    engines: int | None = Field(
        None, ge=1, le=1024, description="Clones for each function and device; else --engines."
    )
    timeout: float | None = Field(
        None, gt=0, description="Seconds that a call may take; else --timeout."
    )


class FunctionTable(FunctionSettings):
    """`[functions.NAME]`, which may also change a saved function's signature."""

    shapes: dict[str, list[int]] | None = Field(
        None, description="Sizes by input, instead of the declared ones. -1 is any size."
    )
    outputs: list[str] | None = Field(None, description="A name for each output, in saved order.")
    state: dict[str, StateTable] = Field(
        {}, description="The inputs that the server keeps between the steps of a sequence."
    )


class ModelSettings(RolloutSettings, FunctionSettings):
    prefix: str | None = Field(None, description="Which layer to serve, if the folder has several.")
    task: str | None = Field(None, description='Its task where the files do not say, or "none".')
    detector: str | None = Field(None, description="The model that detects an OCR model's text.")
    recognizer: str | None = Field(
        None,
        validation_alias=AliasChoices("recognizer", "recogniser"),
        description="The model that recognises it.",
    )
    page_orientation: str | Literal[False] | None = Field(
        None, description="The model that turns its pages, or false; else the first by name."
    )
    line_orientation: str | Literal[False] | None = Field(
        None, description="The same for its lines."
    )
    skip_forward: bool = Field(
        False, description="Says that Paddle 2 saved the layer without forward."
    )
    exclude: Names = Field([], description="Functions to leave out.")
    devices: Names | None = Field(
        None, min_length=1, description="Where to compute; else --devices."
    )
    versions: Annotated[list[int] | None, BeforeValidator(_pins)] = Field(
        None, description="The versions to serve, such as [3] to pin one."
    )
    keep: int = Field(1, ge=1, description="Without versions: how many of the highest to serve.")
    resident: bool = Field(
        False, description="With --model-memory: load it at the start, and never evict it."
    )
    processes: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="The most for its functions.py in each worker; else one a core.",
    )
    functions: dict[str, FunctionTable] = Field(
        {}, description="A table for each function that has its own."
    )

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
