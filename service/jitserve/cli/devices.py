"""`jitserve devices`."""

from rich.console import Console
from rich.table import Table
from rich.text import Text


def devices() -> None:
    """Show which devices can be used here, and why the others cannot."""
    from jitserve_engines.tools.survey import survey  # Slow to import, and `--help` does without.

    table = Table("Device", "Usable", "Details", box=None, pad_edge=False)
    for status in survey():
        usable = Text("yes", "green") if status.usable else Text("no", "yellow")
        table.add_row(status.name, usable, Text(status.detail))
    Console().print(table)
