"""Replaces the kernels that lose small values, wherever an answer can show that.

Fast kernels are accurate to about 1e-7 of 1, and not of their result.
See docs/reference/accuracy.md.
"""

import math

import numpy as np
import onnx_ir as ir

from jitserve_engines.corrections.accuracy import reruns
from jitserve_engines.corrections.accuracy.exposure import Exposure
from jitserve_engines.corrections.accuracy.kernels import KERNELS, Kernel
from jitserve_engines.corrections.accuracy.unfusing import (
    WITH_ACTIVATION,
    split_activation,
    split_logistic_scores,
)
from jitserve_engines.corrections.editor import Editor
from jitserve_engines.corrections.float_types import float_types
from jitserve_engines.corrections.terms import Term, take_over
from jitserve_engines.graph.reading import all_nodes, attribute, kind_of, operand, opset_of


def correct(model: ir.Model) -> None:
    """Change `model` in place."""
    editor = Editor("exact")
    split_logistic_scores(model, editor)
    opset = opset_of(model)
    suspects = [
        (node, kernel) for node in all_nodes(model.graph) if (kernel := _kernel(node, opset))
    ]
    layers = [node for node in all_nodes(model.graph) if reruns.is_gated(node, opset)]
    dtypes = float_types(model, [node for node, _ in suspects] + layers)
    exposure = Exposure(model.graph)
    with np.errstate(all="ignore"):  # Weights need not be finite.
        chosen = [(n, kernel) for n, kernel in suspects if _matters(n, kernel, dtypes[n], exposure)]
        watched = {node: reruns.exposed_results(node, exposure) for node in layers}
    for node, kernel in chosen:
        plain = split_activation(node, editor) if kind_of(node) in WITH_ACTIVATION else node
        _replace(plain, kernel, dtypes[node], editor)
    for node, results in watched.items():
        if results and reruns.always_closes(node):
            reruns.replace_with_loop(node, dtypes[node], opset, editor)
        elif results:
            reruns.add_rerun(node, results, dtypes[node], opset, editor)


def _kernel(node: ir.Node, opset: int) -> Kernel | None:
    kind = kind_of(node)
    kernel = KERNELS.get(attribute(node, "activation") if kind in WITH_ACTIVATION else kind)
    if kernel is None or operand(node, 0) is None or len(node.outputs) != 1:
        return None
    return kernel if opset >= kernel.oldest_opset and kernel.applies(node) else None


def _matters(node: ir.Node, kernel: Kernel, dtype: ir.DataType, exposure: Exposure) -> bool:
    if dtype not in kernel.dtypes:
        return False
    shows = exposure.shows_near_one if kernel.only_near_one else exposure.shows
    return shows(node.outputs[0], math.inf if dtype == ir.DataType.DOUBLE else kernel.error)


def _replace(node: ir.Node, kernel: Kernel, dtype: ir.DataType, editor: Editor) -> None:
    assert node.graph is not None and node.inputs[0] is not None
    wide = dtype if dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
    operands = [Term(editor, value, dtype).cast(wide) for value in node.inputs if value]
    take_over(node.outputs[0], kernel.exact(node, *operands).cast(dtype).value)
    for new in editor.insert_after(node):
        new.metadata_props.update(node.metadata_props)
    node.graph.remove(node, safe=True)
