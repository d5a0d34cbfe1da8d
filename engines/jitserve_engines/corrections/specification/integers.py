"""Integer ops that onnxruntime computes as floats, so that they round or saturate.

Its Add, Mul, Div and MatMul are exact and wrap around, as ONNX's evaluator does.
"""

import math

import numpy as np
import onnx_ir as ir

from jitserve_engines.corrections.reading import is_foreign
from jitserve_engines.corrections.specification.form import Form
from jitserve_engines.corrections.terms import Term
from jitserve_engines.graph.reading import attribute, constant_of, operand

INT64, DOUBLE = ir.DataType.INT64, ir.DataType.DOUBLE
_DIGIT = 2**22  # Three make an int64, and OpenVINO computes exactly with integers of this size.
_EXPONENT_BITS = 6  # 2**64 fits no type.


def takes_integers(node: ir.Node) -> bool:
    return is_foreign(node) and _type_of(node, 0) in (ir.DataType.INT32, INT64)


def takes_int64(node: ir.Node) -> bool:
    return is_foreign(node) and _type_of(node, 0) == INT64


def takes_wide_integers(node: ir.Node) -> bool:
    dtype = _type_of(node, 0)
    return is_foreign(node) and dtype.is_integer() and dtype.bitwidth >= 32


def sums_integers(node: ir.Node) -> bool:
    """Counts of booleans are small."""
    source = x.producer() if (x := operand(node, 0)) else None
    if source and source.op_type == "Cast" and _type_of(source, 0) == ir.DataType.BOOL:
        return False
    return takes_integers(node)


def has_integer_exponent(node: ir.Node) -> bool:
    return takes_integers(node) and _type_of(node, 1).is_integer()


def _type_of(node: ir.Node, position: int) -> ir.DataType:
    value = operand(node, position)
    return ir.DataType.UNDEFINED if value is None or value.dtype is None else value.dtype


def typed(form: Form, position: int = 0) -> Term:
    return Term(form.editor, form.operand(position).value, _type_of(form.node, position))


def where(condition: Term, dtype: ir.DataType = INT64) -> Term:
    """1 where it is true, and 0 elsewhere."""
    return Term(condition.editor, condition.op("Cast", to=dtype).value, dtype)


def required(result: Term, is_fine: Term, expects: str) -> Term:
    """`result`, through a step that refuses the call wherever `is_fine` is 0 and not 1."""
    return result.term(result.editor.op("Div", [result.value, is_fine.value], expects))


def _total(form: Form, x: Term) -> Term:
    upper = x / _DIGIT
    top = upper / _DIGIT
    digits = (top, upper - top * _DIGIT, x - upper * _DIGIT)
    high, middle, low = (form.reduced("ReduceSum", digit) for digit in digits)
    return (high * _DIGIT + middle) * _DIGIT + low


def sum_by_digits(form: Form) -> None:
    x = typed(form)
    terms = x.cast(INT64)
    if form.node.op_type == "ReduceL1":
        terms = terms.op("Abs")
    elif form.node.op_type == "ReduceSumSquare":
        terms = terms * terms
    form.replace_with(_total(form, terms).cast(x.dtype))


def root_of_exact_sum(form: Form) -> None:
    x = typed(form)
    wide = x.cast(INT64)
    limit = min(2**31.5, np.iinfo(x.dtype.numpy()).max)
    fits = where(form.applied_to(x.cast(DOUBLE)).op("Less", limit), x.dtype)
    root = _total(form, wide * wide).cast(DOUBLE).op("Sqrt").cast(x.dtype)
    form.replace_with(required(root, fits, f"integers whose ReduceL2 is below {limit:.0f}"))


def mean_by_parts(form: Form) -> None:
    """Quotients and remainders are summed apart, so that no sum overflows."""
    x = typed(form)
    count = _at_least_one(x.op("Size") / _at_least_one(form.applied_to(x).op("Size")))
    quotients = x / count
    rest = _total(form, x - quotients * count)
    carry = rest / count
    mean, fraction = _total(form, quotients) + carry, rest - carry * count
    form.replace_with(_truncated(mean, fraction.cast(DOUBLE)))


def _at_least_one(count: Term) -> Term:
    return count + where(count.op("Equal", 0))


def _truncated(whole: Term, fraction: Term) -> Term:
    """Their sum, rounded toward zero. Only the sign of `fraction` matters."""
    rough = whole.cast(DOUBLE)
    up = rough.op("Less", 0).op("And", fraction.op("Greater", 0))
    down = rough.op("Greater", 0).op("And", fraction.op("Less", 0))
    return whole + where(up, whole.dtype) - where(down, whole.dtype)


def shrink_exactly(form: Form) -> None:
    x = typed(form)
    rough, wide = x.cast(DOUBLE), x.cast(INT64)
    limit = attribute(form.node, "lambd", 0.5)
    fraction, whole = math.modf(attribute(form.node, "bias", 0.0))
    raised, lowered = wide + int(whole), wide - int(whole)
    if fraction:
        raised = _truncated(raised, rough.term(fraction))
        lowered = _truncated(lowered, rough.term(-fraction))
    is_low, is_high = where(rough.op("Less", -limit)), where(rough.op("Greater", limit))
    form.replace_with(is_low.choose(raised, is_high * lowered).cast(x.dtype))


def power_by_squaring(form: Form) -> None:
    x, exponent = typed(form), typed(form, 1)
    known = constant_of(exponent.value, at_most=1)
    if known is None or not known.size or known.item() < 1:
        form.replace_with(_any_power(x.cast(INT64), exponent.cast(INT64)).cast(x.dtype))
        return
    result = x
    for bit in f"{known.item():b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    if known.ndim or result is x:  # The exponent may add axes.
        result = result.op("Mul", form.editor.constant(np.ones(known.shape), x.dtype))
    form.replace_with(result)


def _any_power(base: Term, exponent: Term) -> Term:
    """A negative exponent gives the fraction, rounded toward zero."""
    is_negative = where(exponent.op("Less", 0))
    is_huge = where(exponent.op("Greater", 2**_EXPONENT_BITS - 1))
    grows = where(base.op("Greater", 1).op("Or", base.op("Less", -1)))
    is_fine = 1 - is_huge * grows - is_negative * where(base.op("Equal", 0))
    # For -1, 0 and 1, it only matters whether the exponent is even.
    rest = (is_negative + is_huge).choose(exponent.op("Mod", 2) + 2, exponent)
    result = 1 - is_negative * grows
    for bit in range(_EXPONENT_BITS):
        if bit:  # Squares that are not needed stay 0, since large ones would leave OpenVINO.
            base = base * where(rest.op("Greater", 0)) * base
        half = rest / 2
        result, rest = result * ((rest - half * 2) * (base - 1) + 1), half
    expects = "an integer Pow that is finite, and whose exponent is below 64 unless the base is"
    return required(result, is_fine, f"{expects} -1, 0 or 1")


def sum_in_products(form: Form) -> None:
    """An Einsum rounds along an axis that only one operand has, so give it a second of ones."""
    left, arrow, result = attribute(form.node, "equation").replace(" ", "").partition("->")
    if not arrow:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        result = "..." * ("." in left) + "".join(once)
    terms = left.split(",")
    lone = [
        position
        for position, term in enumerate(terms)
        if set(term) - set(result).union(*terms[:position], *terms[position + 1 :])
    ]
    if not lone:
        return
    first, *others = (typed(form, position) for position in range(len(terms)))
    others += [typed(form, position) * 0 + 1 for position in lone]
    terms += [terms[position] for position in lone]
    form.replace_with(first.op("Einsum", *others, equation=f"{','.join(terms)}->{result}"))
