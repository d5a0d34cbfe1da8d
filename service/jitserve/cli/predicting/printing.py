"""Prints results as they come, as text or as one JSON array."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from jitserve.output.file_names import encodable
from jitserve.output.logs import printable
from jitserve.tasks.vision.marks import Mark, marks_of


@dataclass(frozen=True)
class Outcome:
    file: Path
    page: int | None = None
    """None if the file itself failed."""
    has_pages: bool = False
    result: Any = None
    error: str | None = None
    """There may be a result too, if only its drawing failed."""

    @property
    def title(self) -> str:
        return printable(f"{self.file}, page {self.page}" if self.has_pages else str(self.file))


class TextPrinter:
    def __init__(self, has_many_files: bool) -> None:
        self._has_many_files = has_many_files

    def add(self, outcome: Outcome) -> None:
        if (result := outcome.result) is None:
            return
        is_table = isinstance(result, dict) and "html" in result
        lines = [result["html"]] if is_table else map(_line, marks_of(result))
        if self._has_many_files or outcome.has_pages:
            _write(f"==> {outcome.title} <==\n")
        _write("".join(f"{_one_line(line)}\n" for line in lines))

    def close(self) -> None:
        pass


class JsonPrinter:
    def __init__(self) -> None:
        self._before = "[\n"

    def add(self, outcome: Outcome) -> None:
        fields = {"page": outcome.page, "result": outcome.result, "error": outcome.error}
        entry = {key: value for key, value in fields.items() if value is not None}
        _write(
            self._before + orjson.dumps({"file": encodable(str(outcome.file)), **entry}).decode()
        )
        self._before = ",\n"

    def close(self) -> None:
        _write("\n]\n")


def _line(mark: Mark) -> str:
    if mark.is_text:
        return mark.name
    parts = [f"{mark.score:.3f}" if mark.score is not None else "", mark.name]
    if mark.outline is not None:
        parts.append(str([round(each) for each in (*mark.outline.min(0), *mark.outline.max(0))]))
    return "  ".join(filter(None, parts))


def _one_line(text: str) -> str:
    """Wide spaces are part of Chinese text, though Python does not count them as printable."""
    return "\u3000".join(map(printable, text.split("\u3000")))


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
