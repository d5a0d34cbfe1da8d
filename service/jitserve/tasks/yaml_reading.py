"""Reads YAML as plain data, within bounds.

Scalars stay text, so that the labels `no` and `007` keep their spelling; whoever uses a value
says what type it has. Only a map's null values become None.
"""

from collections.abc import Iterator
from typing import Any

import yaml

from jitserve.tasks.errors import TaskError

_DEEPEST = 32
_MOST_VALUES = 500_000  # An alias counts as all that it stands for.
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TYPES = ("str", "int", "float", "bool", "null", "seq", "map", "python/tuple")
_TAGS = (None, "!", *(f"tag:yaml.org,2002:{name}" for name in _PLAIN_TYPES))


def parse_yaml(text: str, file: str) -> dict[str, Any]:
    """The map at its top. Raises `TaskError`, which names `file`."""
    try:
        found = _Reader(yaml.parse(text, yaml.CSafeLoader)).document()
    except (yaml.YAMLError, ValueError) as error:
        raise TaskError(f"{file} cannot be read: {' '.join(str(error).split())[:300]}.") from error
    if not isinstance(found, dict):
        raise TaskError(f"{file} holds no settings.")
    return found


class _Reader:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._count = 0
        self._anchors: dict[str | None, tuple[Any, int]] = {}

    def document(self) -> Any:
        starts = (event for event in self._events if isinstance(event, yaml.NodeEvent))
        documents = [self._value(event, depth=0) for event in starts]
        if len(documents := [each for each in documents if each]) > 1:
            raise ValueError("it holds several documents")
        return documents[0] if documents else None

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(f"the alias *{event.anchor} stands for nothing before it")
            value, size = self._anchors[event.anchor]
            self._add(size)
            return value
        if event.tag not in _TAGS:
            raise ValueError(f"it has the tag {event.tag}, but only plain data is read")
        if depth > _DEEPEST:
            raise ValueError(f"it nests more than {_DEEPEST} deep")
        before = self._count
        self._add(1)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(each, depth + 1) for each in self._members()]
        else:
            value = self._map(depth + 1)
        if event.anchor is not None:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _map(self, depth: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for start in self._members():
            key, event = self._value(start, depth), next(self._events)
            value = self._value(event, depth)
            if not isinstance(key, str):
                raise ValueError("a key is not text")
            if key == "<<":
                found = _merged(value) | found
            else:
                is_plain = isinstance(event, yaml.ScalarEvent) and not event.style
                found[key] = None if is_plain and value in _NULLS else value
        return found

    def _members(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _add(self, count: int) -> None:
        self._count += count
        if self._count > _MOST_VALUES:
            raise ValueError(f"with its aliases, it holds more than {_MOST_VALUES:,} values")


def _merged(value: Any) -> dict[str, Any]:
    maps = value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) for each in maps):
        raise ValueError("'<<' merges what is not a map")
    return {key: item for each in reversed(maps) for key, item in each.items()}
