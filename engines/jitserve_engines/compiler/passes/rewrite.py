"""Rewrites a graph into one that gives the same answers sooner."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor
from jitserve_engines.compiler.passes.rewrites.channel_padding import pad_channels
from jitserve_engines.compiler.passes.rewrites.constants import fold_constants
from jitserve_engines.compiler.passes.rewrites.gates import merge_residual_gate
from jitserve_engines.compiler.passes.rewrites.gelu import fuse_gelu
from jitserve_engines.compiler.passes.rewrites.hard_swish import fuse_hard_swish
from jitserve_engines.compiler.passes.rewrites.input_scales import fold_input_scale
from jitserve_engines.compiler.passes.rewrites.layer_norm import fuse_layer_norm
from jitserve_engines.compiler.passes.rewrites.leftover_scales import merge_leftover_scale
from jitserve_engines.compiler.passes.rewrites.loop_invariants import hoist_products
from jitserve_engines.compiler.passes.rewrites.no_ops import drop_no_op
from jitserve_engines.compiler.passes.rewrites.output_scales import fold_output_scale
from jitserve_engines.compiler.passes.rewrites.pointwise import merge_pointwise
from jitserve_engines.compiler.passes.rewrites.pooled_pointwise import pool_before_pointwise
from jitserve_engines.compiler.passes.rewrites.reshape_targets import fix_reshape_target
from jitserve_engines.compiler.passes.rewrites.size_defaults import drop_size_default
from jitserve_engines.compiler.passes.rewrites.transposed_pairs import merge_transposed_pair
from jitserve_engines.compiler.passes.rewrites.upsampled_inputs import convolve_before_enlarging
from jitserve_engines.compiler.passes.rewrites.wide_biases import fold_wide_bias
from jitserve_engines.graph.reading import all_nodes, is_guard, is_used, kind_of

Rewrite: TypeAlias = Callable[[Editor, ir.Node], None]
"""Looks at one node, and either replaces a value near it or does nothing."""

_CHANGED = "jitserve.rewritten"

REWRITES: Sequence[Rewrite] = (
    fold_constants,
    drop_no_op,
    fix_reshape_target,
    drop_size_default,
    # These come before their constants are taken for scales and shifts.
    fuse_hard_swish,
    fuse_gelu,
    fuse_layer_norm,
    fold_output_scale,
    fold_input_scale,
    merge_pointwise,
    pool_before_pointwise,
    merge_transposed_pair,
    convolve_before_enlarging,
    pad_channels,
    merge_leftover_scale,
    merge_residual_gate,
    fold_wide_bias,
    hoist_products,
)


def rewrite(model: ir.Model, rewrites: Sequence[Rewrite] = REWRITES) -> None:
    """Change `model` in place, into standard ONNX of the same opset.

    Inputs, outputs and guards keep their names, and no array is changed. Whatever is malformed is
    left as it is, for the back end to report.
    """
    try:
        model.graph.sort()  # Back ends accept nodes in any order, but the passes do not.
        editor = Editor(model)
    except (RuntimeError, ValueError):  # It has a cycle, or reads a value that nothing makes.
        return
    with np.errstate(all="ignore"):  # Each rewrite checks that its new weights are finite.
        nodes = list(all_nodes(model.graph))
        for each in rewrites:
            before = editor.replacements
            for node in nodes:
                if node.graph is not None and _is_free(node) and node not in editor.kept:
                    _try(each, editor, node)
            if editor.replacements > before:
                nodes = list(all_nodes(model.graph))
                model.meta[_CHANGED] = True


def was_changed(model: ir.Model) -> bool:
    """Whether `rewrite` has found anything to do in it."""
    return bool(model.meta.get(_CHANGED))


def _try(each: Rewrite, editor: Editor, node: ir.Node) -> None:
    try:
        each(editor, node)
    except (IndexError, OverflowError, TypeError, ValueError):  # The node is malformed.
        editor.discard()


def _is_free(node: ir.Node) -> bool:
    """Whether it is no guard, and is a loop or has one result, which is used."""
    has_one_result = len(node.outputs) == 1 and is_used(node.outputs[0])
    return (has_one_result or kind_of(node) == "Loop") and not is_guard(node)
