"""Picks the next step under `--model-memory`: which version comes into memory, or which goes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jitserve.core.demands import Demand, Need, VersionKey

TURN_SECONDS = 1.0
"""Where no version is ever idle, they take turns: each stays, and each waits, at least so long."""
SPARE_SECONDS = 10.0
"""A shadow takes only the place of versions that nobody has called for so long."""
FREEING_SECONDS = 3.0
"""One that takes longer to leave has a long call to finish, and is not counted on."""


@dataclass(frozen=True)
class Occupant:
    """A version that takes a part of the budget."""

    version: VersionKey
    nbytes: int
    since: float = 0.0
    """When it came or, if it is leaving, when it began to."""
    last_used: float = 0.0
    is_busy: bool = False
    is_fixed: bool = False
    """Whether it must stay: by its settings, for a sequence, or for a request that waits."""
    is_loading: bool = False
    is_leaving: bool = False


@dataclass(frozen=True)
class Admit:
    version: VersionKey


@dataclass(frozen=True)
class Evict:
    version: VersionKey


def next_move(
    budget: int,
    occupants: Sequence[Occupant],
    demands: Sequence[Demand],
    sizes: Mapping[VersionKey, int],
    now: float,
) -> Admit | Evict | None:
    """`sizes` has what each demanded version would take. None means to wait, or that all is well.

    Only an inner call is ever admitted beyond the budget: its request keeps other versions in
    memory until it ends, so it might otherwise wait for itself.
    """
    free = budget - _total(occupants)
    coming = _total([each for each in occupants if _is_soon_gone(each, now)])
    movable = _least_recent_first(occupants)
    idle = [each for each in movable if not each.is_busy]
    for demand in sorted(demands):
        if _is_present(demand, occupants):
            continue
        if (lack := sizes[demand.version] - free) <= 0:
            return Admit(demand.version)
        if lack <= coming:
            return None  # That room is for this demand, and not for a later one.
        for victims in _victims(demand, movable, idle, now):
            if _total(victims) + coming >= lack:
                return Evict(victims[0].version)
        if demand.need is Need.INNER_CALL and lack > _ever_free(occupants):
            return Evict(idle[0].version) if idle else None if coming else Admit(demand.version)
    return Evict(idle[0].version) if idle and free + coming < 0 else None


def _victims(
    demand: Demand, movable: list[Occupant], idle: list[Occupant], now: float
) -> list[list[Occupant]]:
    """Those that may make room for it, the mildest choice first."""
    if demand.need is Need.SHADOW:
        spare = (each for each in idle if now - _last_seen(each) >= SPARE_SECONDS)
        return [[each for each in spare if each.version[0] != demand.version[0]]]
    if now - demand.since < TURN_SECONDS:
        return [idle]
    return [idle, [*idle, *(each for each in movable if _has_had_its_turn(each, now))]]


def _has_had_its_turn(occupant: Occupant, now: float) -> bool:
    """Whether ever new calls keep it busy. It finishes those that it has, and later ones wait.

    One that is busy with the same calls as before is idle once they end.
    """
    has_new_calls = occupant.is_busy and now - occupant.last_used < TURN_SECONDS
    return has_new_calls and now - occupant.since >= TURN_SECONDS


def _is_present(demand: Demand, occupants: Sequence[Occupant]) -> bool:
    """A version comes back only once it has gone, unless that might be never."""
    same = (each for each in occupants if each.version == demand.version)
    return any(not (each.is_leaving and each.is_fixed) for each in same)


def _is_soon_gone(occupant: Occupant, now: float) -> bool:
    return occupant.is_leaving and not occupant.is_fixed and now - occupant.since < FREEING_SECONDS


def _least_recent_first(occupants: Sequence[Occupant]) -> list[Occupant]:
    movable = (o for o in occupants if not (o.is_fixed or o.is_loading or o.is_leaving))
    return sorted(movable, key=_last_seen)


def _last_seen(occupant: Occupant) -> float:
    return max(occupant.last_used, occupant.since)


def _ever_free(occupants: Sequence[Occupant]) -> int:
    return _total([each for each in occupants if not each.is_fixed])


def _total(occupants: Sequence[Occupant]) -> int:
    return sum(each.nbytes for each in occupants)
