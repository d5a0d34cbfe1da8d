"""Rewrites the forms of ONNX ops for which onnxruntime's answer is not the specified one.

`python -m tests.conformance` finds them. Forms that onnxruntime refuses are left as they are.
"""

import contextlib
from collections.abc import Callable

import onnx_ir as ir

from jitserve_engines.corrections.accuracy.float_types import float_types
from jitserve_engines.corrections.guards import Editor, inferred_types
from jitserve_engines.corrections.specification import definitions, rounding, sizes, windows
from jitserve_engines.corrections.specification.form import Form, Uncorrectable
from jitserve_engines.errors import UnsupportedError
from jitserve_engines.graph.reading import all_nodes, kind_of

_Rule = tuple[Callable[[ir.Node], bool], Callable[[Form], None]]

_DILATED_SAME: _Rule = (windows.is_dilated_and_same, windows.pad_to_same)
_FOURIER: _Rule = (rounding.is_foreign, rounding.transform_in_float64)
_RULES: dict[str, list[_Rule]] = {
    "AveragePool": [_DILATED_SAME, (windows.may_overhang, windows.pad_overhang)],
    "Conv": [_DILATED_SAME],
    "LpPool": [_DILATED_SAME],
    "MaxPool": [_DILATED_SAME],
    "DFT": [_FOURIER],
    "STFT": [_FOURIER],
    "LogSoftmax": [(rounding.is_a_loss, rounding.keep_small_losses)],
    "QLinearMatMul": [(rounding.has_narrow_scales, rounding.combine_scales)],
    "ReduceSum": [(rounding.sums_int64, rounding.sum_by_digits)],
    "RotaryEmbedding": [(sizes.rotates_whole_heads, sizes.require_even_heads)],
}


def enforce(name: str, model: ir.Model) -> None:
    """Change `model` in place. Raises `UnsupportedError` for what cannot be corrected."""
    definitions.expand(model)
    with inferred_types(model) if _has_untyped_sums(model) else contextlib.nullcontext():
        chosen = [
            (node, correct)
            for node in all_nodes(model.graph)
            for applies, correct in _RULES.get(kind_of(node), ())
            if node.inputs and node.inputs[0] is not None and applies(node)
        ]
    dtypes = float_types(model, [node for node, _ in chosen])
    editor, problems = Editor("specified"), []
    opset, producer = model.opset_imports.get("", 0), model.producer_name or ""
    for node, correct in chosen:
        try:
            correct(Form(node, dtypes[node], opset, producer, editor))
        except Uncorrectable as problem:
            problems.append(f"{node.op_type} {problem}")
    if problems:
        raise UnsupportedError({name: problems})


def _has_untyped_sums(model: ir.Model) -> bool:
    sums = (node for node in all_nodes(model.graph) if kind_of(node) == "ReduceSum")
    operands = (value for node in filter(rounding.is_foreign, sums) for value in node.inputs[:1])
    return any(value is not None and value.dtype is None for value in operands)
