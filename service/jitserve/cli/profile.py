"""`jitserve profile`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jitserve.cli.options import LayerPath, Prefix
from jitserve.cli.printing import say
from jitserve.output.byte_counts import human_bytes
from jitserve.output.progress import showing_progress
from jitserve.output.tables import print_table
from jitserve_engines.errors import InputError

if TYPE_CHECKING:
    from jitserve_engines.tools.profiling import OpTime, Profile
    from jitserve_engines.tools.summary import Summary

_LISTED_OPS = 8


@showing_progress("profiling")
def profile(
    path: LayerPath,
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
    """Summarise a function, show each op's time and GFLOP/s on one core, and write a trace."""
    from jitserve.cli.tensor_files import read_call
    from jitserve_engines.tools.peak_rate import peak_rate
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
    measured, peak = subject.profile(arrays, runs), peak_rate()
    _print_summary(subject.summary(arrays, measured), peak, is_invented=not inputs)
    _print_times(measured, peak)
    _write_trace(measured, trace or _unused_path(name))


def _print_summary(summary: "Summary", peak: float, is_invented: bool) -> None:
    from jitserve_engines.tensors.signature import describe_all

    shapes = describe_all(summary.measured_on) or "none"
    lines = {
        "function": f"{summary.name}, {summary.precision}",
        "parameters": f"{summary.parameters:,} in {human_bytes(summary.parameter_bytes)}",
        "ops as saved": _counted(summary.ops_before),
        "ops optimised": _counted(summary.ops_after),
        "inputs": shapes + " (invented)" * is_invented,
        "memory": f"{human_bytes(summary.peak_bytes or 0)} of intermediate tensors at the peak",
        "machine's peak": f"{peak / 1e9:.1f} GFLOP/s on one core, in float32",
    }
    for label, text in lines.items():
        say(f"{label:<15}{text}")


def _counted(ops: Mapping[str, int]) -> str:
    listed = [f"{count} {op}" for op, count in ops.items()]
    more = ["..."] * (len(listed) > _LISTED_OPS)
    return f"{sum(ops.values())}: {', '.join(listed[:_LISTED_OPS] + more)}"


def _print_times(measured: "Profile", peak: float) -> None:
    total = sum(each.seconds for each in measured.times)

    def figures(*times: "OpTime") -> tuple[str, ...]:
        seconds = sum(each.seconds for each in times)
        rate = sum(each.operations for each in times) / seconds if seconds else 0
        return (
            str(sum(each.count for each in times)),
            f"{1000 * seconds:.3f}",
            f"{seconds / (total or 1):.1%}",
            *((f"{rate / 1e9:.1f}", f"{rate / peak:.0%}") if rate else ("", "")),
        )

    rows = [(each.op, each.saved_op, *figures(each), each.kind) for each in measured.times]
    rows.append(("total", "", *figures(*measured.times), ""))
    head = "op", "saved op", "runs a call", "ms a call", "share", "GFLOP/s", "of peak", "window"
    print_table(head, rows)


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
    say(f"wrote {path}: open it in Perfetto or chrome://tracing")
