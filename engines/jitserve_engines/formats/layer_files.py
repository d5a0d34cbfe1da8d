"""Which files make up one layer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from jitserve_engines.formats.declarations import Declarations

Kind: TypeAlias = Literal["pir", "legacy", "onnx"]


@dataclass(frozen=True)
class LayerFiles:
    stem: str
    kind: Kind
    programs: Mapping[str, Path]
    """By function name: `forward` first, then in name order."""

    paths: tuple[Path, ...]
    """Every file whose content determines the layer."""

    notes: tuple[str, ...] = ()
    """Choices that were made, for the log."""

    weights: Mapping[str, Path] = field(default_factory=dict)
    """The weights file that is named after a function, where there is one."""

    combined_weights: Path | None = None
    """The file that `combine_params=True` filled with the weights of all functions."""

    attributes: Path | None = None
    separate_parameters: bool = False
    """Whether each parameter is a file of its own, beside the program."""

    overwritten: str | None = None
    """The function over which Paddle 2 saved `forward`, unless it was told to skip that."""

    declared: Declarations = field(default_factory=Declarations)
