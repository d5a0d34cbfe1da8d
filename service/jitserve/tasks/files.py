"""The files that tasks read, remembered so that every worker builds the same task."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from jitserve.tasks.errors import TaskError
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.opening import open_file
from jitserve_engines.text import decode_text

_SETTINGS_STEMS = ("inference", "infer_cfg", "deploy", "inference_cls")
SETTINGS_FILES = tuple(stem + end for stem in _SETTINGS_STEMS for end in (".yml", ".yaml"))
"""In order of preference."""

_LARGEST = 4 << 20
_DICTIONARY = re.compile(r".*(dict|keys|alphabet|charset).*\.txt", re.IGNORECASE)
_TASK_FILE = re.compile(
    rf"({'|'.join(_SETTINGS_STEMS)})\.ya?ml|.*(label|class|vocab).*\.txt"
    r"|(tokenizer|modules|(\w+_)?config(_\w+)?)\.json",
    re.IGNORECASE,
)


def is_task_file(name: str) -> bool:
    """Whether it is named like settings, labels, an alphabet or a tokenizer: parts of a version."""
    return _TASK_FILE.fullmatch(name) is not None or is_dictionary(name)


def is_dictionary(name: str) -> bool:
    """Whether it is named like a recogniser's alphabet."""
    return _DICTIONARY.fullmatch(name) is not None


@dataclass
class TaskFiles:
    """Each folder is listed once and each file read once. A copy gives the same answers."""

    _listings: dict[Path, tuple[str, ...]] = field(default_factory=dict)
    _contents: dict[Path, bytes | str] = field(default_factory=dict)
    """A file's bytes, or why it cannot be read."""

    @property
    def contents(self) -> dict[Path, bytes]:
        """Of the files that have been read."""
        return {path: each for path, each in self._contents.items() if isinstance(each, bytes)}

    def names(self, folder: Path) -> tuple[str, ...]:
        """Of the files in it, sorted. A folder that cannot be listed has none."""
        if folder not in self._listings:
            _, _, names = next(os.walk(folder), (None, None, []))
            self._listings[folder] = tuple(sorted(n for n in names if not n.startswith(".")))
        return self._listings[folder]

    def exists(self, path: Path) -> bool:
        return path.name in self.names(path.parent)

    def read(self, path: Path, largest: int = _LARGEST) -> bytes:
        """Raises `TaskError`."""
        if path not in self._contents:
            self._contents[path] = _read(path, largest)
        content = self._contents[path]
        if isinstance(content, str):
            raise TaskError(content)
        return content

    def text(self, path: Path, largest: int = _LARGEST) -> str:
        """Raises `TaskError`."""
        try:
            return decode_text(self.read(path, largest))
        except ValueError as error:
            raise TaskError(f"{path.name} is not UTF-8 text: {error}.") from error


def _read(path: Path, largest: int) -> bytes | str:
    try:
        with open_file(path) as file:
            content = file.read(largest + 1)
    except LoadError as error:
        return str(error)
    if len(content) > largest:
        return f"{path.name} is larger than the limit of {largest >> 20} MiB."
    return content
