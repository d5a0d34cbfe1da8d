"""The list of subcommands."""

from typing import Annotated

import typer

from jitserve.cli import (
    bench,
    call,
    compare,
    devices,
    export,
    inspect,
    optimize,
    predict,
    profile,
    pull,
    serve,
    verify,
)
from jitserve.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve.serve)
app.command()(pull.pull)
app.command()(predict.predict)
app.command()(inspect.inspect)
app.command()(verify.verify)
app.command()(compare.compare)
app.command()(export.export)
app.command()(optimize.optimize)
app.command()(profile.profile)
app.command()(devices.devices)
app.command()(call.call)
app.command()(bench.bench)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jitserve {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Serve saved Paddle jit layers and ONNX models over HTTP."""
