"""`jitserve profile`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jitserve.cli.optimize import read_call
from jitserve.cli.options import Prefix, Source
from jitserve.logs import printable
from jitserve.progress import showing_progress
from jitserve.tables import human_bytes, print_table
from jitserve_engines.errors import InputError

if TYPE_CHECKING:
    from jitserve_engines.tools.profiling import Profile
    from jitserve_engines.tools.summary import Summary

_LISTED_OPS = 8


@showing_progress("profiling")
def profile(
    path: Source,
    function: Annotated[
        str | None, typer.Option("--function", "-f", help="Default: forward, or the first.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", help="A .npz, .npy or .json FILE, or NAME=FILE. Repeatable."),
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="How many calls to time.")] = 10,
    trace: Annotated[
        Path | None, typer.Option(help="The Chrome trace to write. Default: FUNCTION.trace.json.")
    ] = None,
    values: Annotated[
        bool, typer.Option("--values", help="Only list the values that `load` can fetch.")
    ] = False,
    prefix: Prefix = None,
) -> None:
    """Summarise a function, show its time by op on one core, and write a Chrome trace."""
    from jitserve_engines.tools.summary import Subject

    subject = Subject.read(path, function, prefix)
    name = subject.function.name
    if values:
        found = subject.summary(None, None).values
        print_table(("value", "made by"), ((str(each.spec), each.op) for each in found))
        return
    arrays = read_call(subject.function, inputs) if inputs else subject.invent_inputs()
    if arrays is None:
        raise InputError(f"{subject.function!r} accepts no invented input. Give one with --input.")
    measured = subject.profile(arrays, runs)
    _print_summary(subject.summary(arrays, measured), is_invented=not inputs)
    _print_times(measured)
    _write_trace(measured, trace or _unused_path(name))


def _print_summary(summary: "Summary", is_invented: bool) -> None:
    from jitserve_engines.tensors.signature import describe_all

    shapes = describe_all(summary.measured_on) or "none"
    lines = {
        "function": f"{summary.name}, {summary.precision}",
        "parameters": f"{summary.parameters:,} in {human_bytes(summary.parameter_bytes)}",
        "ops as saved": _counted(summary.ops_before),
        "ops optimised": _counted(summary.ops_after),
        "inputs": shapes + " (invented)" * is_invented,
        "memory": f"{human_bytes(summary.peak_bytes or 0)} of intermediate tensors at the peak",
    }
    for label, text in lines.items():
        print(printable(f"{label:<15}{text}"))


def _counted(ops: Mapping[str, int]) -> str:
    listed = [f"{count} {op}" for op, count in ops.items()]
    more = ["..."] * (len(listed) > _LISTED_OPS)
    return f"{sum(ops.values())}: {', '.join(listed[:_LISTED_OPS] + more)}"


def _print_times(measured: "Profile") -> None:
    total = sum(each.seconds for each in measured.times)
    rows = [
        (each.op, each.saved_op, str(each.count), *_time(each.seconds, total))
        for each in measured.times
    ]
    rows.append(("total", "", str(sum(t.count for t in measured.times)), *_time(total, total)))
    print_table(("op", "saved op", "runs a call", "ms a call", "share"), rows)


def _time(seconds: float, total: float) -> tuple[str, str]:
    return f"{1000 * seconds:.3f}", f"{seconds / (total or 1):.1%}"


def _unused_path(function: str) -> Path:
    """A file that the user has not named is never overwritten."""
    path, number = Path(f"{function}.trace.json"), 1
    while path.exists():
        number += 1
        path = Path(f"{function}.{number}.trace.json")
    return path


def _write_trace(measured: "Profile", path: Path) -> None:
    try:
        path.write_text(json.dumps({"traceEvents": measured.events}))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Use --trace.") from error
    print(printable(f"wrote {path}: open it in Perfetto or chrome://tracing"))
