"""`jitserve compare`."""

from enum import StrEnum
from typing import Annotated

import typer

from jitserve.cli.options import checked_tolerance
from jitserve.cli.printing import print_error
from jitserve.output import logs
from jitserve_engines.errors import Error

_NOT_COMPARED = 2


class Aspect(StrEnum):
    signatures = "signatures"
    attributes = "attributes"
    answers = "answers"


def compare(
    a: Annotated[str, typer.Argument(help="A model or one of its versions, as for serve.")],
    b: Annotated[str, typer.Argument(help="The one that would replace it.")],
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help="The same as --input.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", help="FILE or NAME=FILE, as for call. Repeatable."),
    ] = None,
    function: Annotated[
        list[str] | None, typer.Option("--function", "-f", help="Only this function. Repeatable.")
    ] = None,
    tolerance: Annotated[
        float,
        typer.Option(callback=checked_tolerance, help="For floats, beside 0.1% of A's value."),
    ] = 1e-4,
    max_slowdown: Annotated[
        float | None, typer.Option(min=0, help="Fail if B takes more than so many times as long.")
    ] = None,
    ignore: Annotated[
        list[Aspect] | None, typer.Option(help="Show these, but do not fail for them. Repeatable.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Picks one of several in A and in B.")] = None,
    allow_python: Annotated[
        bool, typer.Option("--allow-python", help="Also run their functions.py.")
    ] = False,
    device: Annotated[str, typer.Option(help="As `jitserve devices` lists them.")] = "cpu",
) -> None:
    """Show how two versions differ. Exits 1 if they do, and 2 if they cannot be compared."""
    from jitserve.cli.comparing.report import Options, compare_sides
    from jitserve.cli.comparing.side import Side
    from jitserve.server.process import leave

    logs.configure("text", "critical")  # A side that does not load says why itself.
    given, ignored = [*(files or ()), *(inputs or ())], set(map(str, ignore or ()))
    options = Options(function or [], given, tolerance, max_slowdown, ignored)
    try:
        first, second = (Side(path, model, device, allow_python) for path in (a, b))
        code = 0 if compare_sides(first, second, options) else 1
    except Error as error:
        print_error(error)
        code = _NOT_COMPARED
    except KeyboardInterrupt:
        code = 130
    leave(code)  # Engines may still be running.
