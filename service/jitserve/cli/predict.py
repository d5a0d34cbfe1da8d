"""`jitserve predict`."""

from pathlib import Path
from typing import Annotated

import typer

from jitserve.cli.fetching import opened
from jitserve.cli.printing import print_error
from jitserve.output import logs
from jitserve_engines.errors import Error

Files = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="Images and PDFs, or folders of them.")
]
Draw = Annotated[
    Path | None,
    typer.Option(metavar="OUT", help="Draw the results into this folder, or into one image."),
]
_A_DAY = 86400.0


def predict(
    folder: Annotated[str, typer.Argument(help="A model's folder, or one with OCR's parts.")],
    files: Files,
    draw: Draw = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
    model: Annotated[str | None, typer.Option(help="Picks one of several in FOLDER.")] = None,
    pages: Annotated[str | None, typer.Option(help="Such as 0-4,7. They count from 0.")] = None,
    top_k: Annotated[int | None, typer.Option(min=1, help="For classification.")] = None,
    threshold: Annotated[float | None, typer.Option(min=0, max=1, help="For detection.")] = None,
    min_score: Annotated[float | None, typer.Option(min=0, max=1, help="For OCR.")] = None,
    device: Annotated[str, typer.Option(help="As `jitserve devices` lists them.")] = "cpu",
) -> None:
    """Run a published model's task on files, without a server. Exits 1 if any file fails."""
    from jitserve.cli.predicting.inputs import find_inputs
    from jitserve.cli.predicting.predictor import Predictor
    from jitserve.server.local import LocalServer
    from jitserve.server.process import leave
    from jitserve.settings import Settings

    logs.configure("text", "critical")  # The predictor says why a model does not load.
    paths = find_inputs(files)
    options = {"top_k": top_k, "threshold": threshold, "min_score": min_score}
    # A server's JITSERVE_* variables, such as its keys, are not meant for this.
    settings = Settings.model_construct(devices=[device], timeout=_A_DAY)
    try:
        predictor = Predictor(
            LocalServer(opened(folder, allow_python=False), settings), model, options
        )
        from jitserve.cli.predicting.batch import run  # Its libraries are there, as a task is.

        code = 0 if run(predictor, paths, pages, draw, json) else 1
    except Error as error:
        print_error(error)
        code = 1
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        code = 141
    leave(code)  # Engines may still be running.
