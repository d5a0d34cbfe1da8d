"""The arguments that the commands on a model's files share."""

import math
from pathlib import Path
from typing import Annotated

import typer

from jitserve.cli.fetching import local_path

LayerPath = Annotated[
    str,
    typer.Argument(
        help="A prefix, a file, a model's folder, an archive or a URL.", callback=local_path
    ),
]
Out = Annotated[Path, typer.Argument(help="A model's folder to write, or an .onnx file.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result in OUT.")]
Prefix = Annotated[str | None, typer.Option(help="Picks one of several layers in a folder.")]
Exclude = Annotated[list[str] | None, typer.Option(help="A function to leave out. Repeatable.")]


def checked_tolerance(value: float) -> float:
    if not 0 <= value < math.inf:
        raise typer.BadParameter("expected a finite number that is not negative.")
    return value
