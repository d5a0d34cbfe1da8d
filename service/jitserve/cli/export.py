"""`jitserve export`."""

from collections.abc import Iterable
from pathlib import Path

from jitserve.cli.options import Exclude, Out, Overwrite, Prefix, Source
from jitserve.output.byte_counts import human_bytes
from jitserve.output.logs import printable
from jitserve.output.progress import showing_progress


@showing_progress("exporting")
def export(
    path: Source,
    out: Out,
    overwrite: Overwrite = False,
    prefix: Prefix = None,
    exclude: Exclude = None,
) -> None:
    """Write a layer as standard ONNX files, which load back as the same layer."""
    from jitserve_engines.tools import exporting

    written = exporting.export(path, out, overwrite=overwrite, prefix=prefix, exclude=exclude or ())
    print_written(written)


def print_written(paths: Iterable[Path]) -> None:
    for path in paths:
        print(printable(f"wrote {path} ({human_bytes(path.stat().st_size)})"))
