"""`jitserve.toml`, the optional settings in a model's folder."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from jitserve.settings import describe_mistakes, split_commas
from jitserve_engines.errors import LoadError
from jitserve_engines.versions import is_version

FILE_NAME = "jitserve.toml"


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _version_number(value: Any) -> Any:
    """Routes give versions as strings, so people write them that way too."""
    return int(value) if isinstance(value, str) and is_version(value) else value


def _switch(value: Any) -> Any:
    if not isinstance(value, bool) and value != "auto":
        raise ValueError('expected true, false or "auto"')
    return value


Version = Annotated[int, BeforeValidator(_version_number), Field(ge=0)]
Names = Annotated[list[str], BeforeValidator(split_commas)]


class FunctionSettings(BaseModel):
    """What is left out comes from the model's settings, and then from the server's."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    batching: Annotated[bool | Literal["auto"], BeforeValidator(_switch)] = "auto"
    max_batch_rows: int = Field(64, ge=1)
    engines: int | None = Field(None, ge=1, le=1024)
    timeout: float | None = Field(None, gt=0)


class ModelSettings(FunctionSettings):
    prefix: str | None = None
    exclude: Names = []
    devices: Names | None = Field(None, min_length=1)
    versions: Annotated[list[Version], BeforeValidator(_listed)] | None = Field(None, min_length=1)
    keep: int = Field(1, ge=1)
    functions: dict[str, FunctionSettings] = {}

    def for_function(self, name: str) -> FunctionSettings:
        own = self.functions.get(name)
        return self if own is None else self.model_copy(update=own.model_dump(exclude_unset=True))

    def of_engines(self) -> "ModelSettings":
        """Without the choice of versions, which is no reason to load one again."""
        return self.model_copy(update={"versions": None, "keep": 1})


def read_model_settings(folder: Path) -> ModelSettings:
    path = folder / FILE_NAME
    try:
        contents = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return ModelSettings()
    except OSError as error:
        raise LoadError(f"cannot read {path}: {error.strerror}.") from error
    try:
        is_utf16 = contents[:2] in (b"\xff\xfe", b"\xfe\xff")  # As PowerShell writes files.
        table = tomllib.loads(contents.decode("utf-16" if is_utf16 else "utf-8-sig"))
        settings = ModelSettings.model_validate(table)
    except ValidationError as error:
        known = ", ".join(ModelSettings.model_fields)
        raise LoadError(f"{path}: {describe_mistakes(error)}. The keys are: {known}.") from error
    except (ValueError, RecursionError) as error:
        raise LoadError(f"{path} is not valid TOML in UTF-8: {error}.") from error
    if {"versions", "keep"} <= settings.model_fields_set:
        raise LoadError(f"{path} has both 'versions' and 'keep'. Remove one of them.")
    return settings
