"""What workers tell the supervisor under `--model-memory`, so that it can choose what to load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

VersionKey = tuple[str, int]
"""A model's name and a version's number."""


class Need(IntEnum):
    """Why a dormant version is waited for. Lower ones are served first."""

    INNER_CALL = 0
    """Its request keeps other versions in memory meanwhile."""
    CALL = 1
    SHADOW = 2
    OUTLINE = 3
    """Only its metadata is wanted."""


class Demand(NamedTuple):
    need: Need
    since: float
    version: VersionKey


class Use(NamedTuple):
    last_at: float
    """When its last call ended, in any worker."""
    is_busy: bool


@dataclass(frozen=True)
class Usage:
    """One worker's. The numbers are ids of loads."""

    demands: Sequence[Demand]
    resident: Mapping[int, Use]
    blocked: frozenset[int]
    """Leased by requests that wait for another version."""
    draining: frozenset[int]
    """No longer served, and not yet freed."""
