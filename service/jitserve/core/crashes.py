"""The death of a process, and what may have caused it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jitserve.scheduling.running import Note, Work

_MOST_IDS_SHOWN = 8


@dataclass(frozen=True)
class Crash:
    cause: str
    """A signal or an exit code."""
    is_fault: bool
    """Whether its own code ended it, and not a kill from outside."""
    suspects: Mapping[Work, Sequence[str]]
    """What it was running that may be the cause, with the ids of the requests."""

    @classmethod
    def of(cls, cause: str, is_fault: bool, notes: Sequence[Note]) -> "Crash":
        """The thread that crashed is the suspect. If that is not known, all that computed are."""
        computing = [each for each in notes if not _waits_for_an_inner_call(each, notes)]
        suspects: dict[Work, list[str]] = {}
        for note in [each for each in notes if each.has_crashed] or computing:
            ids = [*suspects.get(note.work, ()), *note.request_ids]
            suspects[note.work] = list(dict.fromkeys(ids))
        return cls(cause, is_fault, suspects)

    @property
    def culprit(self) -> Work | None:
        """What caused it, if nothing else can have."""
        return next(iter(self.suspects)) if self.is_fault and len(self.suspects) == 1 else None

    @property
    def fields(self) -> dict[str, str]:
        """For the log."""
        if (work := self.culprit) is None or not work.function:
            return {}
        ids = ",".join(self.suspects[work][:_MOST_IDS_SHOWN])
        return {"model": work.model, "function": work.function, "request_id": ids}

    def __str__(self) -> str:
        doing = " and ".join(_describe(*each) for each in self.suspects.items())
        return f"{self.cause}, while {doing}" if doing else self.cause


def _waits_for_an_inner_call(note: Note, notes: Sequence[Note]) -> bool:
    below = {each for other in notes if other.depth > note.depth for each in other.request_ids}
    return bool(note.request_ids) and below.issuperset(note.request_ids)


def _describe(work: Work, ids: Sequence[str]) -> str:
    if not work.function:
        return f"loading {work.model} version {work.version}"
    more = f" and {len(ids) - _MOST_IDS_SHOWN} more" if len(ids) > _MOST_IDS_SHOWN else ""
    requests = f"request{'s' * (len(ids) > 1)} {', '.join(ids[:_MOST_IDS_SHOWN])}{more}"
    return f"running {work.model}.{work.function} version {work.version} for {requests}"
