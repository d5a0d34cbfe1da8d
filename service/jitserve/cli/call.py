"""`jitserve call`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jitserve.cli import connecting
from jitserve_engines.errors import InputError, NotFoundError

if TYPE_CHECKING:
    from jitserve.client import Client

Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[[NAME=]FILE]...",
        help="Inputs in .json, .npy or .npz files; - reads JSON from standard input. "
        "A Python function's bytes or text may be in any file.",
    ),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Write a .json, .npy or .npz file."),
]
Describe = Annotated[
    bool, typer.Option("--describe", help="Print the model's functions and attributes instead.")
]


def call(
    url: connecting.Url,
    name: connecting.Name,
    files: Files = None,
    output: Output = None,
    describe: Describe = False,
    stream: connecting.Stream = None,
    seed: Annotated[int | None, typer.Option(help="Makes random draws repeatable.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds for the call, with its retries.")] = 60,
    retries: Annotated[int, typer.Option(help="How often to try again after a 503.")] = 3,
    version: connecting.Version = None,
    api_key: connecting.ApiKey = None,
    header: connecting.Headers = None,
    ca_cert: connecting.CaCert = None,
    insecure: connecting.Insecure = False,
) -> None:
    """Call a served function with inputs from files, and print its outputs as JSON."""
    from jitserve.cli import tensor_files, value_files
    from jitserve.client import Client

    connect = partial(
        Client,
        url,
        version=version,
        api_key=api_key,
        timeout=timeout,
        retries=retries,
        headers=connecting.parse_headers(header),
        verify=connecting.verification(ca_cert, insecure),
    )
    client, function_name = _find(connect, name)
    with client:
        if describe:
            sys.stdout.buffer.write(_description(client))
            return
        function = client.function(function_name)
        signature = function.signature
        if stream and output is not None:
            raise InputError("--stream prints each value, so it takes no --output.")
        if stream is None:  # Parts, such as a document's pages, are one result unless asked for.
            stream = output is None and bool(signature.yields) and not signature.yields_parts
        if stream:
            inputs = value_files.read_values(signature, files or ())
            for value in function.run_stream(inputs, seed=seed):
                value_files.write_result(None, value)
                sys.stdout.buffer.flush()
            return
        if not signature.has_only_tensors:
            value_files.check_output_path(output, signature)
            (result,) = function.run(value_files.read_values(signature, files or ()), seed=seed)
            value_files.write_result(output, result)
            return
        if output is not None:
            tensor_files.check_output_path(output, [spec.name for spec in function.outputs])
        arrays = function.run(tensor_files.read_inputs(signature, files or ()), seed=seed)
        outputs = {spec.name: array for spec, array in zip(function.outputs, arrays, strict=True)}
    if output is None:
        sys.stdout.buffer.write(tensor_files.outputs_json(outputs))
    else:
        tensor_files.write_outputs(output, outputs)


def _find(connect: Callable[[str], "Client"], name: str) -> tuple["Client", str]:
    """Both names may have dots, so each reading is tried in the server's order."""
    from jitserve.core.target import splits

    *likelier, (shortest, rest) = (name, "forward"), *splits(name)
    for model, function in likelier:
        client = connect(model)
        try:
            _ = client.function_names
            return client, function
        except NotFoundError:
            client.close()
    return connect(shortest), rest


def _description(client: "Client") -> bytes:
    import orjson

    from jitserve.wire.json_writing import plain_numbers

    attributes = {name: plain_numbers(value) for name, value in client.attributes.items()}
    functions = [repr(client.function(name)) for name in client.function_names]
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    return orjson.dumps({"functions": functions, "attributes": attributes}, option=options)
