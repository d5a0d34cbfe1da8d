"""Which version of a model gets which calls."""

import random
from bisect import bisect_right
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import accumulate

KEY_HEADER = b"x-routing-key"
VERSION_HEADER = b"x-model-version"
ALL = 100.0


@dataclass(frozen=True)
class Bounds:
    """What the guard allows a canary, which is any version with a share but `fallback`."""

    fallback: int
    min_calls: int
    max_error_rate: float | None
    max_latency: float | None
    percentile: float


@dataclass(frozen=True)
class Routing:
    """Without a rollout, one version has all the traffic."""

    shares: Mapping[int, float] = field(default_factory=dict)
    """In percent of the calls that name no version."""
    labels: Mapping[str, int] = field(default_factory=dict)
    shadow: int | None = None
    tolerance: float = 0.0
    """For the shadow's answers."""
    guard: Bounds | None = None

    @property
    def versions(self) -> set[int]:
        shadow = () if self.shadow is None else (self.shadow,)
        return {*self.shares, *self.labels.values(), *shadow}

    @property
    def main(self) -> int | None:
        """The version with the largest share, which describes the model."""
        return max(sorted(self.shares), key=self.shares.__getitem__, default=None)

    def among(self, numbers: Collection[int]) -> "Routing":
        """Without all other versions. Their traffic goes to the lowest that has some."""
        if self.versions.issubset(numbers):
            return self
        shares = {number: share for number, share in self.shares.items() if number in numbers}
        if heirs := [number for number, share in shares.items() if share]:
            shares[min(heirs)] += ALL - sum(shares.values())
        return replace(
            self,
            shares=shares if heirs else {},
            labels={label: number for label, number in self.labels.items() if number in numbers},
            shadow=self.shadow if self.shadow in numbers else None,
            guard=self.guard if self.guard and self.guard.fallback in numbers else None,
        )

    def without(self, withdrawn: Collection[int]) -> "Routing":
        """With the traffic of these canaries given to the guard's fallback."""
        if self.guard is None or not withdrawn:
            return self
        shares = {n: 0.0 if n in withdrawn else share for n, share in self.shares.items()}
        shares[self.guard.fallback] += sum(self.shares[number] for number in withdrawn)
        return replace(self, shares=shares)


class Split:
    """Gives each version a stretch of a line, and each key a point on it.

    The lowest version lies in the middle and the others grow from the ends, so that two of them
    can each trade traffic with it while no other key moves. Nothing but the model's name and the
    shares decides, and this must not change between releases, or keys would move in an upgrade.
    """

    def __init__(self, model: str, shares: Mapping[int, float]) -> None:
        self._salt = model.encode() + b"\0"
        self._numbers = [number for number in _along_the_line(shares) if shares[number]]
        *self._edges, self._length = accumulate(shares[number] for number in self._numbers)

    def choose(self, key: bytes | None) -> int:
        if key and (key := key.strip()):
            point = int.from_bytes(blake2b(self._salt + key, digest_size=6).digest()) / (1 << 48)
        else:
            point = random.random()
        return self._numbers[bisect_right(self._edges, point * self._length)]


def _along_the_line(numbers: Collection[int]) -> list[int]:
    """A version prefers the end of its parity, so it stays there when others come and go."""
    lowest, *others = sorted(numbers)
    ends: tuple[list[int], list[int]] = [], []
    for number in others:
        min(ends[number % 2], ends[1 - number % 2], key=len).append(number)
    return [*ends[0], lowest, *reversed(ends[1])]
