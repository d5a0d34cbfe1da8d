"""How commands print functions. Names come from files, so they are shown as plain text."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jitserve.output.logs import printable

_PIPED_WIDTH = 200


def print_table(columns: Iterable[str], rows: Iterable[Iterable[str | Iterable[object]]]) -> None:
    """A cell is a string, or items to put one below the other."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        lines = ([cell] if isinstance(cell, str) else map(str, cell) for cell in row)
        table.add_row(*(Text("\n".join(map(printable, cell))) for cell in lines))
    plain_console().print(table)


def plain_console() -> Console:
    """It finds no markup in a text, and folds no line of usual length that goes to a pipe."""
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console
