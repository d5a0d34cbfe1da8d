"""What is tried, and what can go wrong."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Trial:
    """One model, and calls to it. Its parts are made only when it runs."""

    case: str
    change: str
    """How the model differs from the case's."""
    load: Callable
    calls: Callable
    """Gives pairs of a description and inputs."""
    oracle: Callable | None = None
    """Gives the right outputs for inputs, or raises. It counts if it agrees on the first call."""
    threads: int = 1
    is_valid: bool = False
    """Whether the model must load, and answer the first call."""

    @property
    def name(self):
        return f"{self.case} ({self.change})"


@dataclass(frozen=True)
class Fault:
    kind: str
    """`crashed`, `hung`, `raised` (a 500), `garbage`, `wrong`, or `refused` what is valid."""
    trial: str
    call: str
    detail: str = ""

    def __str__(self):
        return f"{self.kind}: {self.trial} with {self.call}. {' '.join(self.detail.split())[:300]}"
