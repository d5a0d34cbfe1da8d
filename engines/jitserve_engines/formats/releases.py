"""Has a program computed as by the release of Paddle that wrote it.

A lowering's defaults are the newest release's. Where an older one computes something else, the
table here gives the op an attribute that says what. docs/reference/ops.md lists the same changes.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from jitserve_engines.formats.program import Block, Op, Variable

Release: TypeAlias = tuple[int, int, int]
_Attributes: TypeAlias = Mapping[str, Any]


class _Change(NamedTuple):
    release: Release
    """The first that computes the ops in the newer way."""
    ops: tuple[str, ...]
    before: _Attributes | Callable[[Op], _Attributes]


def _earlier_axis_first(op: Op) -> _Attributes:
    """The earlier axis holds the rows, whichever is named first."""
    x = op.operands[0]
    rank = len(x.shape) if isinstance(x, Variable) and x.shape else 1
    first, second = sorted(op.attributes.get(f"axis{n + 1}", n) % rank for n in range(2))
    return {"axis1": first, "axis2": second}


_INDEXING = (
    *("gather", "gather_nd", "index_select", "take_along_axis"),
    *("scatter", "scatter_nd_add", "index_add", "put_along_axis"),
)
_RESIZING = ("nearest_interp", "linear_interp", "trilinear_interp")

# Newest first. Of two rows that set one attribute, the later wins.
_CHANGES = (
    _Change((3, 3, 0), _RESIZING, {"single_at_start": True}),
    _Change((3, 3, 0), ("put_along_axis",), {"floor_mean": False}),
    _Change((3, 2, 0), ("grid_sample",), {"ties_to_even": False}),
    _Change((3, 2, 0), ("cast",), {"truncated": ["float16"]}),
    _Change((3, 1, 1), ("hardshrink",), {"keeps_threshold": False}),
    _Change((3, 1, 0), ("round",), {"half_away": True}),
    _Change((3, 1, 0), ("digamma",), {"nan_at_zero": True}),
    _Change((3, 1, 0), ("angle",), {"keeps_nan": False}),
    _Change((3, 1, 0), ("maximum", "minimum"), {"nan_wins": False}),
    _Change((3, 1, 0), ("maximum", "minimum", "heaviside"), {"more_axes_first": True}),
    _Change((3, 1, 0), ("mean",), {"allows_empty": False}),
    _Change((3, 1, 0), ("trace",), _earlier_axis_first),
    _Change((3, 0, 0), ("cast",), {"truncated": ["float16", "bfloat16"]}),
    _Change((3, 0, 0), ("max", "min", "amax", "amin"), {"nan_wins": False}),
    _Change((3, 0, 0), _INDEXING, {"from_end": False}),
    _Change((3, 0, 0), ("strided_slice",), {"backwards": "clamped"}),
    _Change((3, 0, 0), ("set_value", "set_value_with_tensor"), {"backwards": "open"}),
    _Change((3, 0, 0), ("sigmoid_cross_entropy_with_logits",), {"weighs_tail_only": True}),
    _Change((2, 5, 0), ("floor_divide",), {"toward_zero": True}),
    _Change((2, 0, 0), ("remainder",), {"toward_zero": True}),
)


def follow_release(block: Block, release: Release) -> Block:
    changes = [change for change in _CHANGES if release < change.release]

    def follow(op: Op) -> Op:
        for _, names, before in changes:
            if op.name in names:
                older = before(op) if callable(before) else before
                op = replace(op, attributes={**op.attributes, **older})
        if op.blocks:
            op = replace(op, blocks=tuple(follow_release(inner, release) for inner in op.blocks))
        return op

    return replace(block, ops=tuple(map(follow, block.ops)))
