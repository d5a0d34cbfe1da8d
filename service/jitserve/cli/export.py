"""`jitserve export`."""

from jitserve.cli.options import Exclude, LayerPath, Out, Overwrite, Prefix
from jitserve.cli.printing import print_written
from jitserve.output.progress import showing_progress


@showing_progress("exporting")
def export(
    path: LayerPath,
    out: Out,
    overwrite: Overwrite = False,
    prefix: Prefix = None,
    exclude: Exclude = None,
) -> None:
    """Write a layer as standard ONNX files, which load back as the same layer."""
    from jitserve_engines.tools import exporting

    written = exporting.export(path, out, overwrite=overwrite, prefix=prefix, exclude=exclude or ())
    print_written(written)
