"""The arguments and options that `call` and `bench` share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from jitserve_engines.errors import InputError

_PANEL = "Connection"

Url = Annotated[str, typer.Argument(metavar="URL", help="The server, as http://localhost:8000.")]
Name = Annotated[str, typer.Argument(metavar="MODEL[.FUNCTION]", help="What to call.")]
Stream = Annotated[
    bool | None,
    typer.Option(help="Take the values of a function that yields as they are made, or as a list."),
]
Version = Annotated[
    str | None, typer.Option(help="A version's number or label.", rich_help_panel=_PANEL)
]
ApiKey = Annotated[
    str | None,
    typer.Option(
        envvar="JITSERVE_API_KEY",
        metavar="KEY",
        help="Sent as a bearer token. The variable keeps it out of `ps`.",
        rich_help_panel=_PANEL,
    ),
]
Headers = Annotated[
    list[str] | None,
    typer.Option(
        "--header", "-H", metavar="'NAME: VALUE'", help="May be repeated.", rich_help_panel=_PANEL
    ),
]
CaCert = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="PEM certificates to trust.", rich_help_panel=_PANEL),
]
Insecure = Annotated[
    bool, typer.Option("--insecure", help="Trust any certificate.", rich_help_panel=_PANEL)
]


def parse_headers(lines: Sequence[str] | None) -> dict[str, str]:
    if any(":" not in line for line in lines or ()):
        raise InputError("a --header has no colon, expected 'NAME: VALUE'.")
    return {name.strip(): value for name, _, value in (line.partition(":") for line in lines or ())}


def verification(ca_cert: Path | None, insecure: bool) -> Path | bool:
    return False if insecure else ca_cert or True
