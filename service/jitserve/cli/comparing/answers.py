"""Makes the same calls on two versions, and measures their answers and their speed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from jitserve.cli import tensor_files, value_files
from jitserve.cli.comparing.side import Side
from jitserve.wire.differences import Difference, between_results, carried_over
from jitserve.wire.signature import Signature
from jitserve_engines.errors import InputError

_TIMING_SECONDS = 0.5
_FEWEST_TIMINGS, _MOST_TIMINGS = 3, 200


class Case(NamedTuple):
    function: str
    origin: str
    inputs: Mapping[str, Any]
    """As A takes them."""


@dataclass(frozen=True)
class Outcome:
    errors: tuple[str | None, str | None]
    """Why each side did not answer."""
    difference: Difference | None = None
    seconds: tuple[float, float] | None = None


def cases(a: Side, b: Side, functions: Sequence[str], files: Sequence[str]) -> Iterator[Case]:
    """From the user's files, or else both sides' stored samples, or else generated."""
    if files:
        signature = _function_for(files, [a.version.signatures[name] for name in functions])
        read = tensor_files.read_inputs if signature.has_only_tensors else value_files.read_values
        for arguments, inputs in tensor_files.read_calls(signature, files, read):
            signature.check_names(inputs)
            yield Case(signature.name, " ".join(arguments), inputs)
        return
    for name in functions:
        stored = [
            Case(name, f"sample {number} of {label}", inputs)
            for label, side in (("A", a), ("B", b))
            for number, inputs in enumerate(side.stored_inputs(name), 1)
            if side is a or _takes_the_same(a, b, name)
        ]
        yield from stored or (Case(name, "generated", each) for each in a.generated_inputs(name))


def try_case(a: Side, b: Side, case: Case, tolerance: float) -> Outcome:
    name = case.function
    first, second = a.version.signatures[name], b.version.signatures[name]
    calls, answers = [], []
    errors: list[str | None] = []
    for side, signature in ((a, first), (b, second)):
        try:
            calls.append((side, carried_over(case.inputs, first, signature)))
            answers.append(side.run(name, calls[-1][1]))
            errors.append(None)
        except Exception as error:  # Users' Python may raise anything.
            errors.append(str(error) or type(error).__name__)
    if any(errors):
        return Outcome((errors[0], errors[1]))
    difference = between_results(first, answers[0], second, answers[1], tolerance)
    return Outcome((None, None), difference, _time(name, calls))


def _time(function: str, calls: Sequence[tuple[Side, Mapping[str, Any]]]) -> tuple[float, float]:
    """The medians of calls in turn, so that a busy machine slows both alike."""
    timings: tuple[list[float], list[float]] = [], []
    ends_at = perf_counter() + _TIMING_SECONDS
    for count in range(1, _MOST_TIMINGS + 1):
        for (side, inputs), seconds in zip(calls, timings, strict=True):
            started = perf_counter()
            side.run(function, inputs)
            seconds.append(perf_counter() - started)
        if count >= _FEWEST_TIMINGS and perf_counter() > ends_at:
            break
    return median(timings[0]), median(timings[1])


def _takes_the_same(a: Side, b: Side, function: str) -> bool:
    return a.version.signatures[function].parameters == b.version.signatures[function].parameters


def _function_for(files: Sequence[str], signatures: Sequence[Signature]) -> Signature:
    """Files of tensors are for `forward`, and others for the one function that takes a file."""
    if Path(files[0]).suffix.lower() in tensor_files.SUFFIXES:
        likely = [each for each in signatures if each.name == "forward"]
    else:
        likely = [each for each in signatures if each.raw_parameter]
    if len(found := likely or signatures) != 1:
        names = ", ".join(each.name for each in found) or "none"
        raise InputError(f"input files need one --function that both have, of: {names}.")
    return found[0]
