"""What a graph proves about its function."""

import onnx_ir as ir

from jitserve_engines.compiler.passes.bounded import is_bounded
from jitserve_engines.compiler.passes.precision import precision_of
from jitserve_engines.compiler.passes.rows import why_rows_mix
from jitserve_engines.corrections.seeding import find_draws
from jitserve_engines.tensors.signature import Traits


def analyse(model: ir.Model) -> Traits:
    """Never raises, changes nothing, and takes time in proportion to the number of ops."""
    random = False
    try:
        random = bool(find_draws(model))
        return Traits(why_rows_mix(model), is_bounded(model), precision_of(model), random)
    except Exception as error:  # A graph that no engine would accept can be broken in any way.
        return Traits(mixes_rows=f"its graph could not be analysed ({error!r})", random=random)
