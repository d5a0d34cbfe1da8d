"""Rules for elementwise ops, reductions and products."""

from dataclasses import replace

from jitserve_engines.compiler.passes.op_kinds import BROADCASTING, REDUCTIONS, UNARY
from jitserve_engines.compiler.passes.rows.facts import (
    Fact,
    Label,
    Labelled,
    along,
    combine,
    elementwise,
    from_the_right,
    within,
)
from jitserve_engines.compiler.passes.rows.sizes import ONE, Mixes, Size, unknown
from jitserve_engines.compiler.passes.rows.step import Step, rule


@rule("Identity")
def identity(step: Step) -> Fact:
    return step[0]


@rule(*UNARY - {"Identity"}, "Cast", "Clip")
def unary(step: Step) -> Fact:
    return elementwise(step[0])


@rule("CastLike")
def cast_like(step: Step) -> Fact:
    step.optional(1)  # Only its type is used.
    return elementwise(step[0])


@rule(*BROADCASTING)
def broadcasting(step: Step) -> Fact:
    return elementwise(*step.operands())


@rule("Dropout")
def dropout(step: Step) -> list[Fact]:
    if step.numbers(2) not in (None, [0]):
        raise Mixes("draws random numbers")
    return [elementwise(step[0])] * 2


@rule("QuantizeLinear", "DequantizeLinear")
def quantize(step: Step) -> Fact:
    if step.attribute("block_size") and step[0].axis is not None:
        raise Mixes("has a scale for each block of rows")
    is_per_tensor = step.peek()[1].shape in ((), (ONE,))
    return within(step[0], [] if is_per_tensor else [step.attribute("axis", 1)])


@rule("DynamicQuantizeLinear")
def dynamic_quantize(step: Step) -> list[Fact]:
    if step[0].axis is not None:
        raise Mixes("takes its scale from all rows")
    return [elementwise(step[0]), Fact(()), Fact(())]


@rule(*REDUCTIONS)
def reduce(step: Step) -> Fact:
    x, axes = step[0], step.numbers(1, "axes")
    if not axes:
        axes = [] if step.attribute("noop_with_empty_axes") else list(range(x.rank))
    size = ONE if step.attribute("keepdims", 1) else None
    changed: dict[int, Size | None] = dict.fromkeys(axes, size)
    trend = {"ReduceMax": 1, "ReduceMin": -1}.get(step.kind)
    if trend and x.has_rows_on(axes) and step.feeds_a_guard():
        return replace(along(Fact(x.shape), changed), trend=trend)
    return along(x, changed)


@rule("ArgMax", "ArgMin")
def arg_extreme(step: Step) -> Fact:
    size = ONE if step.attribute("keepdims", 1) else None
    return along(step[0], {step.attribute("axis", 0): size})


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax(step: Step) -> Fact:
    x = step[0]
    if step.opset >= 13:
        return within(x, [step.attribute("axis", -1)])
    return within(x, range(x.position(step.attribute("axis", 1)), x.rank))


@rule("CumSum")
def cumulative(step: Step) -> Fact:
    return within(step[0], step.numbers(1) or [])


@rule("DFT")
def fourier(step: Step) -> Fact:
    (axis,) = step.numbers(2, "axis") or [1 if step.opset < 20 else -2]
    return along(step[0], {axis: unknown(), -1: unknown()})


@rule("Trilu")
def triangle(step: Step) -> Fact:
    return within(step[0], [-2, -1])


@rule("Det")
def determinant(step: Step) -> Fact:
    return along(step[0], {-2: None, -1: None})


@rule("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul(step: Step) -> Fact:
    a, b = step[0], step[3 if step.kind == "QLinearMatMul" else 1]
    parameters = [fact for fact in step.peek() if fact is not a and fact is not b]
    if any(fact.rank > 1 for fact in parameters):
        raise Mixes("has a scale for each row")
    left: list[Label] = [*range(2 - a.rank, 0), "m", "k"] if a.rank > 1 else ["k"]
    right: list[Label] = [*range(2 - b.rank, 0), "k", "n"] if b.rank > 1 else ["k"]
    result = [*range(2 - max(a.rank, b.rank), 0), *"m" * (a.rank > 1), *"n" * (b.rank > 1)]
    return combine([(a, left), (b, right)], result)


@rule("Gemm")
def gemm(step: Step) -> Fact:
    a = step[0], "km" if step.attribute("transA") else "mk"
    b = step[1], "nk" if step.attribute("transB") else "kn"
    result = combine([a, b], "mn")
    return result if (bias := step.optional(2)) is None else elementwise(result, bias)


@rule("Einsum")
def einsum(step: Step) -> Fact:
    left, arrow, right = step.attribute("equation").replace(" ", "").partition("->")
    operands: list[Labelled] = []
    for term, fact in zip(left.split(","), step.operands(), strict=True):
        labels = _einsum_labels(term, fact.rank - len(term.replace("...", "")))
        if fact.axis is not None and labels.count(labels[fact.axis]) > 1:
            raise Mixes("takes a diagonal across rows")
        operands.append((fact, labels))
    if not arrow:
        once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        if len({letter.isupper() for letter in once}) > 1:
            raise Mixes("leaves the order of its result's axes open")
        right = "..." + "".join(once)
    unnamed = max(sum(isinstance(label, int) for label in labels) for _, labels in operands)
    return combine(operands, _einsum_labels(right, unnamed))


def _einsum_labels(term: str, unnamed: int) -> list[Label]:
    before, dots, after = term.partition("...")
    return [*before, *range(-unnamed if dots else 0, 0), *after]


@rule("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(step: Step) -> Fact:
    x = step[0]
    normalised = within(x, range(x.position(step.attribute("axis", -1)), x.rank))
    parameters = [from_the_right(fact) for fact in step.operands(1)]
    return combine([from_the_right(normalised), *parameters], range(-x.rank, 0))


@rule("LpNormalization")
def lp_norm(step: Step) -> Fact:
    return within(step[0], [step.attribute("axis", -1)])


@rule("MeanVarianceNormalization")
def mean_variance_norm(step: Step) -> Fact:
    return within(step[0], step.attribute("axes", [0, 2, 3]) or range(step[0].rank))
