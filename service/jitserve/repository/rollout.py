"""The routing that is in force for one model, and the guard's verdicts on it."""

import itertools
import logging
from collections.abc import Collection, Mapping

from jitserve.core.control import Verdict
from jitserve.core.routing import Routing
from jitserve.repository.plan import usual_versions, wanted_versions
from jitserve.repository.scanning.scan import ScannedModel, ScannedVersion
from jitserve.repository.verdicts import Verdicts

log = logging.getLogger(__name__)

_ids = itertools.count(1)


class Rollout:
    """A new routing replaces the old at once and whole, when every version that it names serves."""

    def __init__(self, model: str) -> None:
        self.routing = Routing()
        self.id = 0
        """Changes with the routing, and when a version that has a share is loaded again."""
        self.awaited: tuple[int, ...] = ()
        """The versions that keep the settings from being in force."""
        self.problem: str | None = None
        self._model = model
        self._written: Routing | None = Routing()  # As the settings last had it, if they were read.
        self._sharing: list[ScannedVersion] = []
        self._verdicts = Verdicts(self.routing, ())

    @property
    def withdrawn(self) -> Mapping[int, str]:
        """Why the guard took each canary's traffic away."""
        return self._verdicts.reasons

    def is_edited_in(self, scanned: ScannedModel | None) -> bool:
        """Whether it has other settings for a rollout than those that were last followed."""
        return scanned is not None and scanned.settings.routing(None) != self._written

    def follow(
        self,
        scanned: ScannedModel | None,
        loaded: Mapping[int, ScannedVersion],
        failed: Collection[ScannedVersion],
    ) -> None:
        """Call it whenever one of these has changed, before the change is published."""
        routing = self.routing.among(loaded)
        if scanned is None:
            self.awaited, self.problem = (), None
        elif scanned.obstacle is not None:
            self._written = None
        else:
            self._written = scanned.settings.routing(None)
            usual = [n for n in usual_versions(scanned, loaded, failed) if n in loaded]
            asked = scanned.settings.routing(max(usual, default=None))
            self.awaited = tuple(sorted(asked.versions.difference(loaded)))
            is_settled = set(wanted_versions(scanned, loaded, failed)).issubset(loaded)
            if asked.shares and not self.awaited:
                routing = asked
            elif not routing.shares and is_settled:  # There is no earlier routing to keep.
                routing = asked.among(loaded)
            self._note_problem(_problem(scanned, self.awaited, failed), routing != asked, routing)
        if routing != self.routing and len(routing.versions) > 1:
            log.info("%s now has %s", self._model, _describe(routing))
        sharing = [loaded[number] for number in sorted(routing.shares)]
        if (routing, sharing) != (self.routing, self._sharing):
            self._start_afresh(routing, sharing)

    def note_load(self, number: int) -> None:
        """Its counts start again. Verdicts end only if its files differ."""
        if number in self.routing.shares:
            self.id = next(_ids)

    def accept(self, verdict: Verdict) -> bool:
        """Whether it is news. Several workers may report one breach, or one that is past."""
        guard, number = self.routing.guard, verdict.version
        if guard is None or verdict.routing_id != self.id or number in self.withdrawn:
            return False
        reason = (
            f"the guard gave the traffic of version {number} to version {guard.fallback}: "
            f"{verdict.reason} That holds until its files or the rollout's settings change."
        )
        self._verdicts.add(number, reason)
        log.error("%s: %s", self._model, reason)
        return True

    def _start_afresh(self, routing: Routing, sharing: list[ScannedVersion]) -> None:
        self._verdicts.discard()
        self.routing, self._sharing, self.id = routing, sharing, next(_ids)
        self._verdicts = Verdicts(routing, sharing)
        for reason in self.withdrawn.values():
            log.error("%s: before this start, %s", self._model, reason)

    def _note_problem(self, problem: str | None, is_held: bool, routing: Routing) -> None:
        if problem is not None and is_held and routing.shares:
            problem += f" Until that is mended, the model has {_describe(routing)}."
        if problem is not None and problem != self.problem:
            log.error("%s: %s", self._model, problem)
        self.problem = problem


def _problem(
    scanned: ScannedModel, awaited: Collection[int], failed: Collection[ScannedVersion]
) -> str | None:
    settings = scanned.settings
    if absent := settings.named_versions - scanned.versions.keys():
        present = ", ".join(map(str, sorted(scanned.versions)))
        return f"its settings name version {min(absent)}, which has no folder. It has: {present}."
    if broken := [number for number in awaited if scanned.versions[number] in failed]:
        return f"its settings name version {broken[0]}, which has not loaded."
    if settings.shadow is not None and not (settings.traffic or usual_versions(scanned, (), ())):
        return f"version {settings.shadow} is its shadow, and it has no other to answer calls."
    return None


def _describe(routing: Routing) -> str:
    parts = [f"{share:g}% on version {n}" for n, share in sorted(routing.shares.items())]
    parts += [f"version {number} as '{label}'" for label, number in routing.labels.items()]
    parts += [] if routing.shadow is None else [f"version {routing.shadow} as its shadow"]
    return ", ".join(parts)
