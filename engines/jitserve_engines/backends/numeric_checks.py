"""Numeric checks on invented inputs. They can refute a claim about a function, never prove one."""

import dataclasses
from collections.abc import Sequence

from jitserve_engines.runtime.engine import Engine
from jitserve_engines.runtime.trial_runs import TimeLimit, time_limit
from jitserve_engines.tensors.comparing import is_close, scale_of
from jitserve_engines.tensors.inventing import REALISTIC_SIZES, candidates
from jitserve_engines.tensors.signature import DYNAMIC, Array, Traits

_SECONDS = 2.0
_ROWS = 3
_COMPARISON_SECONDS = 10.0
_COMPARISONS = 3
_ROUNDING = ("fp16", "int8")  # These round between ops, and each kernel at other places.
_REFUTED = "a trial at load gave different results for joined rows and separate rows"


def confirm_rows(engine: Engine, traits: Traits) -> Traits:
    """Withdraw a proof of independent rows if joined and separate rows disagree.

    The proof stands if the function accepts no invented input in time.
    """
    joinable = all(spec.shape and spec.shape[0] == DYNAMIC for spec in engine.inputs)
    if traits.mixes_rows is not None or not joinable or not engine.inputs:
        return traits
    with time_limit(_SECONDS) as limit:
        for inputs in candidates(engine.inputs, _ROWS):
            agreed = _joining_agrees(engine, inputs, limit, traits.precision)
            if agreed is not None:
                return traits if agreed else dataclasses.replace(traits, mixes_rows=_REFUTED)
    return traits


def answers_alike(reference: Engine, other: Engine, precision: str = "fp32") -> bool:
    """False only if `other` differs on every invented input that `reference` answers steadily.

    One difference alone may be rounding that crossed a threshold or broke a tie. A refusal counts
    as a difference.
    """
    differed = False
    with time_limit(_COMPARISON_SECONDS) as limit:
        for seed in range(_COMPARISONS):
            for inputs in candidates(reference.inputs, 1 + seed, REALISTIC_SIZES, seed):
                if (expected := limit.attempt(reference, inputs)) is None:
                    continue
                got = limit.attempt(other, inputs)
                if got is not None and agree(expected, got, precision):
                    return True
                again = limit.attempt(reference, inputs)
                if again is None or not agree(expected, again):  # Out of time, or unsteady.
                    return not differed
                differed = True
                break
    return not differed


def agree(first: Sequence[Array], second: Sequence[Array], precision: str = "fp32") -> bool:
    """Whether two lists of outputs are equal, up to the rounding of another order of sums."""
    pairs = zip(first, second, strict=True)
    return len(first) == len(second) and all(_close(*pair, precision) for pair in pairs)


def _joining_agrees(
    engine: Engine, inputs: list[Array], limit: TimeLimit, precision: str
) -> bool | None:
    parts = []
    for rows in (slice(0, 1), slice(1, _ROWS)):
        outputs = limit.attempt(engine, [array[rows] for array in inputs])
        if outputs is None:
            return None
        if any(output.shape[:1] != (rows.stop - rows.start,) for output in outputs):
            return False
        parts.append(outputs)
    joined = limit.attempt(engine, inputs)
    if joined is None:
        return None if limit.expired else False
    if any(output.ndim == 0 for output in joined):
        return False
    return agree([output[:1] for output in joined], parts[0], precision) and agree(
        [output[1:] for output in joined], parts[1], precision
    )


def _close(first: Array, second: Array, precision: str) -> bool:
    rtol = 1e-3 if first.dtype.itemsize > 2 and precision not in _ROUNDING else 2e-2
    return is_close(first, second, rtol, rtol * max(0.1, scale_of(first) / 100))
