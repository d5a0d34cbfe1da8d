"""Rewrites the forms of ONNX ops for which onnxruntime's answer is not the specified one.

`python -m tests.conformance` finds them. Forms that onnxruntime refuses are left as they are.
"""

import contextlib
from collections.abc import Callable

import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor, inferred_types
from jitserve_engines.corrections.float_types import float_types
from jitserve_engines.corrections.reading import is_foreign
from jitserve_engines.corrections.specification import (
    definitions,
    extremes,
    integers,
    products,
    rounding,
    sizes,
    windows,
)
from jitserve_engines.corrections.specification.form import Form, Uncorrectable
from jitserve_engines.errors import UnsupportedError
from jitserve_engines.graph.reading import all_nodes, kind_of, opset_of

_Rule = tuple[Callable[[ir.Node], bool], Callable[[Form], None]]

_DILATED_SAME: _Rule = (windows.is_dilated_and_same, windows.pad_to_same)
_FOURIER: _Rule = (is_foreign, rounding.transform_in_float64)
_SUM: _Rule = (integers.sums_integers, integers.sum_by_digits)
_EXTREME: _Rule = (extremes.may_lose_nan, extremes.keep_nan)
_SCATTER: _Rule = (extremes.scatters_extremes, extremes.scatter_nan)
_RULES_BY_TYPE: dict[str, list[_Rule]] = {
    "Einsum": [(integers.takes_integers, integers.sum_in_products)],
    "Pow": [(integers.has_integer_exponent, integers.power_by_squaring)],
    "ReduceL1": [_SUM],
    "ReduceL2": [(integers.takes_integers, integers.root_of_exact_sum)],
    "ReduceMax": [_EXTREME],
    "ReduceMean": [(integers.takes_int64, integers.mean_by_parts)],
    "ReduceMin": [_EXTREME],
    "ReduceProd": [(products.multiplies_data, products.multiply_exactly)],
    "ReduceSum": [_SUM],
    "ReduceSumSquare": [_SUM],
    "Shrink": [(integers.takes_wide_integers, integers.shrink_exactly)],
}
_RULES: dict[str, list[_Rule]] = {
    **_RULES_BY_TYPE,
    "AveragePool": [_DILATED_SAME, (windows.may_overhang, windows.pad_overhang)],
    "Conv": [_DILATED_SAME],
    "LpPool": [_DILATED_SAME],
    "MaxPool": [_DILATED_SAME],
    "DFT": [_FOURIER],
    "STFT": [_FOURIER],
    "LogSoftmax": [(rounding.is_a_loss, rounding.keep_small_losses)],
    "MeanVarianceNormalization": [(is_foreign, rounding.normalise_with_epsilon)],
    "QLinearMatMul": [(rounding.has_narrow_scales, rounding.combine_scales)],
    "RotaryEmbedding": [(sizes.rotates_whole_heads, sizes.require_even_heads)],
    "ScatterElements": [_SCATTER],
    "ScatterND": [_SCATTER],
}


def enforce(name: str, model: ir.Model) -> None:
    """Change `model` in place. Raises `UnsupportedError` for what cannot be corrected."""
    definitions.expand(model)
    with inferred_types(model) if _lacks_types(model) else contextlib.nullcontext():
        chosen = [
            (node, correct)
            for node in all_nodes(model.graph)
            for applies, correct in _RULES.get(kind_of(node), ())
            if node.inputs and node.inputs[0] is not None and applies(node)
        ]
    dtypes = float_types(model, [node for node, _ in chosen])
    editor, problems = Editor("specified"), []
    opset, producer = opset_of(model), model.producer_name or ""
    for node, correct in chosen:
        try:
            correct(Form(node, dtypes[node], opset, producer, editor))
        except Uncorrectable as problem:
            problems.append(f"{node.op_type} {problem}")
    if problems:
        raise UnsupportedError({name: problems})


def _lacks_types(model: ir.Model) -> bool:
    nodes = (node for node in model.graph.all_nodes() if kind_of(node) in _RULES_BY_TYPE)
    operands = (value for node in filter(is_foreign, nodes) for value in node.inputs)
    return any(value is not None and value.dtype is None for value in operands)
