"""`jitserve verify`."""

from typing import Annotated

import typer

from jitserve.cli.fetching import fetched
from jitserve.cli.options import checked_tolerance
from jitserve.cli.printing import say
from jitserve.output.progress import showing_progress
from jitserve_engines.errors import Error, LoadError


def verify(
    path: Annotated[str, typer.Argument(help="A model or many, as for serve.")],
    function: Annotated[
        list[str] | None, typer.Option("--function", "-f", help="Only this function. Repeatable.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", help="A .npz, .npy or .json FILE, or NAME=FILE. Repeatable."),
    ] = None,
    shape: Annotated[
        list[str] | None, typer.Option(help="Of a generated input: x=1,3,224,224. Repeatable.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the generated values.")] = 0,
    store: Annotated[
        bool, typer.Option("--store", help="Keep the samples, so that every load checks them.")
    ] = False,
    python: Annotated[
        str | None, typer.Option(help="A Python or a virtual environment that has Paddle.")
    ] = None,
    devices: Annotated[
        str | None,
        typer.Option(envvar="JITSERVE_DEVICES", help="Where to run. Default: the model's, or cpu."),
    ] = None,
    rtol: Annotated[
        float, typer.Option(callback=checked_tolerance, help="Relative tolerance.")
    ] = 1e-3,
    atol: Annotated[
        float, typer.Option(callback=checked_tolerance, help="Absolute tolerance.")
    ] = 1e-4,
    timeout: Annotated[float, typer.Option(min=1, max=1e6, help="Seconds for Paddle.")] = 600,
) -> None:
    """Compare a layer with Paddle and with its stored samples. Exits 1 unless all match."""
    from jitserve.cli.verifying import VerifyOptions, verify_model
    from jitserve.repository.scanning.scan import scan
    from jitserve_engines.verification.sample_file import Tolerance

    options = VerifyOptions(
        functions=function or [],
        inputs=inputs or [],
        shapes=shape or [],
        seed=seed,
        store=store,
        python=python,
        devices=devices,
        tolerance=Tolerance(rtol, atol),
        timeout=timeout,
    )
    source = fetched(path)
    found = scan([source.root], allow_python=True)  # A model's Python is never imported here.
    if not found.models:
        raise LoadError(found.why_empty(source.location))
    passed = True
    for model in found.models.values():
        try:
            with showing_progress(f"verifying {model.name}"):
                passed &= verify_model(model, options)
        except Error as error:
            say(f"{model.name} is not verified: {error}")
            passed = False
    raise typer.Exit(0 if passed else 1)
