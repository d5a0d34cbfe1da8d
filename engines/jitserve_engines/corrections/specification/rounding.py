"""Ops whose kernels round so much more than ONNX's definition, or elsewhere, that it shows."""

import onnx_ir as ir

from jitserve_engines.corrections.reading import readers
from jitserve_engines.corrections.specification.form import Form
from jitserve_engines.corrections.terms import Term
from jitserve_engines.graph.reading import attribute, operand

_FLOAT, _DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
_AXES_AS_OPERAND = 13
_HAS_EPSILON, _MEAN_TAKES_AXES = 9, 18
_SCALES = (1, 4, 6)


def transform_in_float64(form: Form) -> None:
    """In float32, the error of the largest bin ends up in the empty ones."""
    if form.dtype != _FLOAT:
        return
    operands = [form.operand().cast(_DOUBLE)]
    if form.node.op_type == "STFT" and operand(form.node, 2) is not None:
        operands += [form.operand(1), form.operand(2).cast(_DOUBLE)]
    form.replace_with(form.applied_to(*operands).cast(_FLOAT))


def is_a_loss(node: ir.Node) -> bool:
    users = readers(node.outputs[0])
    return any(user and user.op_type == "NegativeLogLikelihoodLoss" for user in users)


def keep_small_losses(form: Form) -> None:
    """The logarithm of a probability near 1 comes out as 0, so take it from the other classes."""
    if form.opset < _AXES_AS_OPERAND or form.dtype not in (_FLOAT, _DOUBLE):
        return
    logarithms = form.applied_to(form.operand())
    is_likely = logarithms.op("Greater", -0.5)  # True of one class at most.
    axis = form.editor.constant([attribute(form.node, "axis", -1)])
    others = is_likely.op("Where", 0.0, logarithms.op("Exp")).op("ReduceSum", axis)
    form.replace_with(is_likely.op("Where", _log1p(-others.op("Min", 0.5)), logarithms))


def _log1p(x: Term) -> Term:
    rounded = x + 1
    is_lost = rounded.op("Equal", 1.0)
    return is_lost.op("Where", x, rounded.op("Log") * x / is_lost.op("Where", 1.0, rounded - 1))


def has_narrow_scales(node: ir.Node) -> bool:
    scale = operand(node, _SCALES[0])
    return scale is not None and scale.dtype == ir.DataType.FLOAT16


def combine_scales(form: Form) -> None:
    """ONNX multiplies and divides the scales in their own type, and onnxruntime in float32."""
    half = ir.DataType.FLOAT16
    a, b, y = (Term(form.editor, form.operand(n).value, half).cast(_FLOAT) for n in _SCALES)
    combined = ((a * b).cast(half).cast(_FLOAT) / y).cast(half)
    one = combined.term(1.0)
    scales = (one, combined.op("Reshape", b.op("Shape")), one)
    for position, scale in zip(_SCALES, scales, strict=True):
        form.node.replace_input_with(position, scale.value)
    form.editor.insert_before(form.node)


def normalise_with_epsilon(form: Form) -> None:
    """onnxruntime leaves it out, so that equal values give NaN and not 0."""
    axes = list(attribute(form.node, "axes", (0, 2, 3)))

    def mean(x: Term) -> Term:
        if form.opset < _MEAN_TAKES_AXES:
            return x.op("ReduceMean", axes=axes)
        return x.op("ReduceMean", form.editor.constant(axes))

    if form.opset >= _HAS_EPSILON:
        centred = form.operand() - mean(form.operand())
        form.replace_with(centred / (mean(centred * centred).op("Sqrt") + 1e-9))
