"""One rule for each op. A rule gives the facts of the results from those of the operands."""

from collections.abc import Sequence

from jitserve_engines.compiler.passes.rows.facts import Fact
from jitserve_engines.compiler.passes.rows.rules import control, indexing, layout, maths, networks
from jitserve_engines.compiler.passes.rows.rules.guards import follow_guard
from jitserve_engines.compiler.passes.rows.rules.shape_arithmetic import compute_entries
from jitserve_engines.compiler.passes.rows.step import RULES, Step

__all__ = ["apply", "control", "indexing", "layout", "maths", "networks"]


def apply(step: Step) -> Fact | Sequence[Fact]:
    return follow_guard(step) or compute_entries(step) or RULES[step.kind](step)
