"""The proof that joining calls along their first axis gives each caller its own answer."""

from jitserve_engines.compiler.passes.rows.proof import why_rows_mix

__all__ = ["why_rows_mix"]
