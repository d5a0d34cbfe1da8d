"""Looking up rows of a table."""

from dataclasses import replace

from jitserve_engines.formats.legacy.spelling import LegacyOp, Spelling, apply_rule
from jitserve_engines.formats.program import Literal, Op, Variable

# These say how a table is trained, on one machine or on parameter servers.
_TRAINING = (
    *("is_sparse", "is_test", "grad_inplace", "remote_prefetch", "trainer_id", "slot", "epmap"),
    *("height_sections", "table_names", "table_class", "entry", "entry_config"),
)
_RULE = f"embedding(Ids, W, {', '.join(f'_={name}' for name in _TRAINING)}) -> Out"


def _lookup_table(op: LegacyOp) -> list[Op]:
    """The first version's ids end in an axis of size 1, which the row replaces."""
    lookup = apply_rule(op, _RULE)
    ids, table = lookup.operands
    squeezed = Variable(f"{op.name}.ids")
    squeeze = Op("squeeze", (ids, Literal([-1])), (squeezed,), saved_as=op.name)
    return [squeeze, replace(lookup, operands=(squeezed, table))]


SPELLINGS: dict[str, Spelling] = {"lookup_table": _lookup_table, "lookup_table_v2": _RULE}
