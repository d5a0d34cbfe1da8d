"""What `jitserve optimize` prints."""

import math
from collections.abc import Iterator, Mapping

from jitserve.output.byte_counts import human_bytes
from jitserve.output.tables import print_table
from jitserve_engines.corrections.quantised import saturates
from jitserve_engines.tools.optimizing import Change

_GAIN = 1.05  # Less is within the noise of so short a timing.


def print_changes(changes: Mapping[str, Change], sample_counts: Mapping[str, int]) -> None:
    rows = [
        (name, str(sample_counts[name]), _size(change), speed(*change.seconds), change.notes)
        for name, change in changes.items()
    ]
    print_table(("function", "samples", "size of weights", "time of a call (speed)", "notes"), rows)


def print_errors(changes: Mapping[str, Change]) -> None:
    print_table(("function", "output", "relative error", "largest difference"), _errors(changes))


def speed(before: float, after: float) -> str:
    if math.isnan(before) or not after:
        return "not measured"
    return f"{_milliseconds(before)} -> {_milliseconds(after)} ({before / after:.2f}x)"


def warn_if_no_faster(what: str, before: float, after: float, precision: str) -> None:
    if precision != "int8" or not after * _GAIN > before:
        return
    cause = (
        "It lacks VNNI, the instructions that make int8 fast."
        if saturates()
        else "Too little of the time is in large convolutions and products that may be rounded."
    )
    print(
        f"On this processor int8 gains no speed for {what} ({before / after:.2f}x). {cause} "
        "Serve the original, unless smaller files matter."
    )


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:{'.0f' if seconds > 0.1 else '.3g'}} ms"


def _size(change: Change) -> str:
    return " -> ".join(map(human_bytes, change.weight_bytes))


def _errors(changes: Mapping[str, Change]) -> Iterator[tuple[str, ...]]:
    for name, change in changes.items():
        conversion = change.conversion
        for spec, each in zip(conversion.engine.outputs, conversion.deviations, strict=True):
            yield name, spec.name, f"{each.relative:.3g}", f"{each.largest:.3g}"
