"""A user's own images and texts, as calls of a task."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jitserve.cli.predicting.inputs import INPUT_SUFFIXES, find_inputs
from jitserve.cli.tensor_files import SUFFIXES as TENSOR_SUFFIXES
from jitserve_engines.errors import InputError
from jitserve_engines.text import decode_text

_TEXT_SUFFIXES = (".txt", ".tsv", ".jsonl")
_TASK_SUFFIXES = {*INPUT_SUFFIXES, *_TEXT_SUFFIXES}
_LARGEST_FILE = 256 << 20


@dataclass(frozen=True)
class TaskInput:
    place: str
    """For messages."""
    arguments: Callable[[], Mapping[str, Any]]
    """They are made when needed, since images may be many and large."""


def are_for_a_task(arguments: Sequence[str]) -> bool:
    """Not if any names tensors, as `FUNCTION=FILE` does too. Raises `InputError`."""

    def has_tensors(place: Path) -> bool:
        if not os.path.isdir(place):  # noqa: PTH112 (it never raises)
            return place.suffix.lower() in TENSOR_SUFFIXES or not os.path.lexists(place)
        suffixes = {file.suffix.lower() for file in place.rglob("[!.]*") if file.is_file()}
        if not suffixes.isdisjoint(INPUT_SUFFIXES):
            suffixes.discard(".json")  # More likely their labels.
        return bool(suffixes & set(TENSOR_SUFFIXES)) or not suffixes & _TASK_SUFFIXES

    for each in arguments:
        if "=" not in each and not os.path.lexists(each):
            raise InputError(f"--samples {each}: there is no such file or folder.")
    return bool(arguments) and not any(has_tensors(Path(each)) for each in arguments)


def read_images(places: Sequence[Path]) -> list[TaskInput]:
    """One for each page. A copy of a file is left out, lest it test what its twin calibrated."""
    from jitserve.tasks.documents import open_document

    def page(file: Path, number: int) -> TaskInput:
        return TaskInput(str(file), lambda: {"image": _read(file), "pages": str(number)})

    samples, seen = [], set()
    for file in find_inputs(places):
        content = _read(file)
        if (digest := hashlib.sha256(content).digest()) not in seen:
            seen.add(digest)
            try:
                with open_document(content) as document:
                    samples += [page(file, number) for number in document.numbers]
            except InputError as error:
                raise InputError(f"{file}: {error}") from error
    return samples


def read_texts(places: Sequence[Path]) -> list[TaskInput]:
    texts: dict[str, str] = {}
    for place, line in _lines(places):
        text = line.get("text") if isinstance(line, dict) else line
        if not isinstance(text, str):
            raise InputError(f'{place}: expected a string, or an object with a "text".')
        texts.setdefault(text.strip(), place)
    return [_call(place, texts=[text]) for text, place in texts.items() if text]


def read_queries(places: Sequence[Path]) -> list[TaskInput]:
    texts: dict[str, list[str]] = defaultdict(list)
    first: dict[str, str] = {}
    for place, line in _lines(places):
        if isinstance(line, dict):
            query, own = line.get("query"), line.get("texts", line.get("documents"))
        else:
            query, *own = line.split("\t") if isinstance(line, str) else [None]
        if not (own and isinstance(own, list) and all(isinstance(t, str) for t in (query, *own))):
            raise InputError(
                f"{place}: expected a query and its texts, with tabs between them. In a .jsonl "
                'file, write {"query": "...", "texts": ["...", "..."]}.'
            )
        texts[str(query)] += filter(str.strip, own)
        first.setdefault(str(query), place)
    return [_call(first[q], query=q, texts=list(dict.fromkeys(t))) for q, t in texts.items() if t]


def _call(place: str, **arguments: Any) -> TaskInput:
    return TaskInput(place, lambda: {**arguments, "truncate": True})


def _lines(places: Sequence[Path]) -> Iterator[tuple[str, Any]]:
    for file in (file for place in places for file in _text_files(place)):
        try:
            text = decode_text(_read(file))
        except ValueError as error:
            raise InputError(f"{file} is not UTF-8 text: {error}.") from error
        is_json = file.suffix.lower() == ".jsonl"
        for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n")):
            place = f"{file}, line {number + 1}"
            try:
                if line.strip():
                    yield place, json.loads(line) if is_json else line
            except (ValueError, RecursionError) as error:
                raise InputError(f"{place} is not JSON: {error}.") from error


def _text_files(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    below = (file.relative_to(place) for file in sorted(place.rglob("*")) if file.is_file())
    visible = (file for file in below if not any(part.startswith(".") for part in file.parts))
    if found := [place / file for file in visible if file.suffix.lower() in _TEXT_SUFFIXES]:
        return found
    raise InputError(f"{place} has no texts: expected {', '.join(_TEXT_SUFFIXES)} files.")


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            content = opened.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.") from error
    if len(content) > _LARGEST_FILE:
        raise InputError(f"{file} is larger than {_LARGEST_FILE >> 20} MiB. Give a part of it.")
    return content
