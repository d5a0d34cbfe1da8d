"""What a task is recognised and built from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from jitserve.tasks.errors import TaskError
from jitserve.tasks.files import SETTINGS_FILES, TaskFiles
from jitserve.tasks.sections import S, read_section
from jitserve_engines.formats.versions import is_version
from jitserve_engines.tensors.signature import Attribute, TensorSpec, Traits


class Saved(Protocol):
    """A saved function, loaded or only inspected."""

    @property
    def name(self) -> str: ...

    @property
    def inputs(self) -> Sequence[TensorSpec]: ...

    @property
    def outputs(self) -> Sequence[TensorSpec]: ...

    @property
    def traits(self) -> Traits: ...


@dataclass(frozen=True)
class Materials:
    model: str
    folder: Path
    """The version's own."""
    functions: Sequence[Saved] = ()
    attributes: Sequence[Attribute] = ()
    """The layer's, which include ONNX's metadata."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Its `jitserve.toml`."""
    files: TaskFiles = field(default_factory=TaskFiles)
    """Read nothing but through this, and only while the task is built."""
    batched: Collection[str] = ()
    """The saved functions whose rows are independent, so that several may run together."""

    @property
    def folders(self) -> list[Path]:
        """Where its files may lie: versions may share those in their model's folder."""
        return [self.folder, self.folder.parent] if is_version(self.folder.name) else [self.folder]

    @property
    def forward(self) -> Saved:
        """Raises `TaskError` if the layer has none."""
        for function in self.functions:
            if function.name == "forward":
                return function
        raise TaskError("the model has no saved function 'forward'.")

    def find(self, *names: str) -> Path | None:
        """The first file of those relative paths, in the nearest folder that has one."""
        paths = (folder / name for folder in self.folders for name in names)
        return next(filter(self.files.exists, paths), None)

    @cached_property
    def settings_file(self) -> Path | None:
        return self.find(*SETTINGS_FILES)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The published yml with its scalars as text, or nothing. Raises `TaskError`."""
        if (path := self.settings_file) is None:
            return {}
        from jitserve.tasks.yaml_reading import parse_yaml

        return parse_yaml(self.files.text(path), path.name)

    def top_section(self, kind: type[S]) -> S:
        """Those keys at the top of the yml that `kind` has. Raises `TaskError`."""
        return read_section(kind, {key: self.setting(key) for key in kind.model_fields}, "")

    def has_setting(self, path: str) -> bool:
        """Whether the yml has that dotted key, even if it is null."""
        above, _, key = path.rpartition(".")
        section = self.setting(above) if above else self.settings
        return isinstance(section, dict) and key in section

    def setting(self, path: str) -> Any:
        """Such as `PostProcess.name`. None if it is missing."""
        value: Any = self.settings
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value
