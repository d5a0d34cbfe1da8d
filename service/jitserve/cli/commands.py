"""The list of subcommands, with their examples."""

import sys
from collections.abc import Callable, Iterable
from typing import Annotated

import typer

from jitserve.cli import (
    bench,
    call,
    compare,
    devices,
    export,
    help_pages,
    inspect,
    optimize,
    predict,
    profile,
    pull,
    serve,
    verify,
)
from jitserve.cli.variables import warn_of_unknown_variables
from jitserve.output import logs, progress
from jitserve.version import __version__

_URL = "localhost:8000"
# For each group of the help: its commands, each with the arguments of some examples.
_COMMANDS: dict[str, dict[Callable[..., None], list[str]]] = {
    "Run models": {
        serve.serve: [
            "",
            "models/ --watch",
            "det/ rec/ --host 0.0.0.0 --port 8080",
            "ranker=output/model --workers 2 --max-memory 2GiB",
        ],
        predict.predict: ["ocr/ page.pdf --pages 0-4", "detector/ photos/ --draw out/"],
        pull.pull: ["hf://PaddlePaddle/PP-OCRv5_mobile_det s3://bucket/models"],
    },
    "Call a server": {
        call.call: [
            f"{_URL} digits --describe",
            f"{_URL} digits.embed x=pixels.npy -o embedding.npy",
            f"{_URL} ocr.read page.png",
        ],
        bench.bench: [f"{_URL} digits", f"{_URL} digits --p99-limit 20 --html report.html"],
    },
    "Check a model": {
        inspect.inspect: ["output/model", "models/"],
        verify.verify: ["output/model --python paddle-venv/", "output/model -i real.npz --store"],
        compare.compare: ["models/ranker/1 models/ranker/2 --max-slowdown 1.2"],
    },
    "Convert and tune": {
        export.export: ["output/model model.onnx"],
        optimize.optimize: ["output/model small/ --precision int8 --samples calls/"],
        profile.profile: ["output/model --function forward"],
        devices.devices: [""],
    },
}


def _examples(lines: Iterable[str]) -> str:
    return "\n\n".join(["Examples:", *(f"jitserve {line}".strip() for line in lines)])


app = typer.Typer(
    cls=help_pages.Group,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
    epilog=_examples(["serve models/", f"call {_URL} ocr.read page.png", "serve --help"]),
)
for _group, _commands in _COMMANDS.items():
    for _command, _arguments in _commands.items():
        _epilog = _examples(f"{_command.__name__} {each}" for each in _arguments)
        app.command(cls=help_pages.Command, rich_help_panel=_group, epilog=_epilog)(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jitserve {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Serve saved Paddle jit layers and ONNX models over HTTP and gRPC."""
    if context.invoked_subcommand != "serve":  # It has a log of its own.
        warn_of_unknown_variables(also_known=["JITSERVE_API_KEY"])
        if sys.stderr.isatty():
            logs.always_show(progress.log.name)
