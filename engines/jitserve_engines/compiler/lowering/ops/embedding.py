"""Looking up rows of a table."""

from jitserve_engines.compiler.lowering.checks import not_negative, source_names
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.graph import GraphBuilder, Tensor


def checked_ids(g: GraphBuilder, ids: Tensor, count: Tensor) -> Tensor:
    """Ids of any type, as indices for which a negative one fails."""
    return not_negative(g, ids if ids.dtype == "int32" else g.cast(ids, "int64"), count)


def expected_ids(g: GraphBuilder, noun: str, ids: Tensor, count: Tensor) -> str:
    names = source_names(g, ids)
    last = "the last one" if count.constant is None else count.constant.item() - 1
    return f"{noun} from 0 to {last}" + (f" in {names}" if names else "")


@lowers("embedding", "embedding_with_scaled_gradient", ignore=["sparse"])
def embedding(g: GraphBuilder, ids: Tensor, table: Tensor, *, padding_idx: int = -1) -> Tensor:
    count = g.size(table, 0)
    expects = expected_ids(g, "embedding ids", ids, count)
    rows = g.op("Gather", table, checked_ids(g, ids, count), expects=expects)
    if padding_idx == -1 or (table.constant is not None and not table.constant[padding_idx].any()):
        return rows
    is_padding = g.op("Unsqueeze", g.op("Equal", ids, padding_idx), [-1])
    return g.op("Where", is_padding, g.constant(0, table.dtype), rows)
