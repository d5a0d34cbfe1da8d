"""What each kernel needs of its operands, and does not check for itself."""

from collections.abc import Iterator

import onnx_ir as ir

from jitserve_engines.corrections.editor import END
from jitserve_engines.corrections.facts import Operands, none_of
from jitserve_engines.corrections.guards.emptiness import has_pixels
from jitserve_engines.corrections.guards.needs import Need, Rule
from jitserve_engines.graph.reading import attribute

RECURRENT = ("LSTM", "GRU", "com.microsoft.DynamicQuantizeLSTM")

_FLOAT = ir.DataType.FLOAT
_LONGEST_STRAY_BOX = 1024
_LARGEST_QUANTISED_IMAGE = 2**24
_QUANTISED_MEAN_SCALES = (2.0**-31, 255.0)
_HAS_SCAN_AXES = 9
_RESIZE_TAKES_A_REGION = 11


def _filled(words: str, *positions: int) -> Rule:
    """The operands at `positions`, or else all, must not be empty."""
    return lambda op: [(operand.is_filled, words) for operand in op.given(*positions)]


def _ranks(at_least: int, *positions: int) -> Rule:
    words = f"operands of at least {at_least} axes"
    return lambda op: [(operand.rank > at_least - 1, words) for operand in op.given(*positions)]


def _samples(op: Operands) -> Iterator[Need]:
    yield op[0].is_filled | op[0].length(0).equals(0), "samples that are not empty"


def _features(*positions: int) -> Rule:
    words = "a last axis that is not empty"
    return lambda op: [(operand.length(-1) > 0, words) for operand in op.given(*positions)]


def _terms_to_sum(second: int) -> Rule:
    """A product of integers over an empty axis is left unwritten."""

    def rule(op: Operands) -> Iterator[Need]:
        has_terms = op[second].is_filled | (op[0].length(-1) > 0)
        yield has_terms | op[0].length(-2).equals(0), "an inner axis that is not empty"

    return rule


def _terms_of_a_fused_product(op: Operands) -> Iterator[Need]:
    """onnxruntime makes a product of integers of it. A check after this op would prevent that."""
    for reader, position in op.node.outputs[0].uses():
        if position == 1 and reader.op_type in ("MatMul", "Gemm"):
            axis = -1 if attribute(reader, "transB") or op[0].rank.known == 1 else -2
            yield op[0].length(axis) > 0, "an inner axis that is not empty"


def _transposed_convolution(op: Operands) -> Iterator[Need]:
    if op[1].rank.known not in (3, 4):
        yield from _samples(op)
    if op.attribute("auto_pad", "").startswith("SAME") and not op.attribute("output_shape"):
        for axis, stride in enumerate(op.attribute("strides", ())):
            step = op.attribute("dilations", [1] * (axis + 1))[axis]
            extra = op.attribute("output_padding", [0] * (axis + 1))[axis]
            span = (op[1].length(axis + 2) + -1) * step + (1 + extra)
            yield span > stride - 1, "a window as large as its stride, with auto_pad,"


def _slices(op: Operands) -> Iterator[Need]:
    if (axis := op.attribute("axis")) is not None:
        yield op[0].is_filled | op[0].length(axis).equals(0), "slices that are not empty"


def _frames(op: Operands) -> Iterator[Need]:
    for count in op.given(1, 3):
        yield count.is_filled & count.lies_within(1, END), "frames of a size above 0"
    for window in op.given(2):
        yield window.is_filled, "frames of a size above 0"


def _scanned(op: Operands) -> Iterator[Need]:
    if op.opset < _HAS_SCAN_AXES or any(op.attribute("scan_input_axes", ())):
        for operand in op.given()[-op.attribute("num_scan_inputs", 1) :]:
            yield operand.is_filled, "sequences that are not empty"


def _one_scale_an_axis(op: Operands) -> Iterator[Need]:
    """Its kernel counts only the scales that come with a call."""
    count = len(op.attribute("scales", ()))
    for scales in op.given(1 if op.opset < _RESIZE_TAKES_A_REGION else 2):
        count = scales.size.known or 0
    if count and not op.attribute("axes"):
        yield op[0].rank.equals(count), f"an input of {count} axes"


def _boxes(op: Operands) -> Iterator[Need]:
    """Without a sampling ratio, a box costs time and memory by its area, and cannot be stopped."""
    yield op[0].is_filled | op[1].size.equals(0), "an image that is not empty"
    if op.attribute("sampling_ratio", 0) > 0:
        return
    add, constant = op.editor.op, op.editor.constant
    longest = (op[0].length(2) + op[0].length(3)) * 2 + _LONGEST_STRAY_BOX

    def are_too_long() -> ir.Value:
        boxes = add("Cast", [op[1].value], to=_FLOAT)
        ends = [add("Gather", [boxes, constant(pair)], axis=1) for pair in ([2, 3], [0, 1])]
        sides = add("Mul", [add("Sub", ends), constant(op.attribute("spatial_scale", 1), _FLOAT)])
        return add("Greater", [sides, add("Cast", [longest.value], to=_FLOAT)])

    yield none_of(op.editor, are_too_long), "boxes that are not far larger than their image"


def _quantised_mean(op: Operands) -> Iterator[Need]:
    """Its kernel refuses these from within a thread, while the others go on in freed memory."""
    add, constant = op.editor.op, op.editor.constant
    first = 1 if op.attribute("channels_last") else 2
    last = op[0].rank.known or 4
    pixels = op[0].length(first)
    for axis in range(first + 1, first + last - 2):
        pixels *= op[0].length(axis)

    def is_out_of_range() -> ir.Value:
        divisor = add("Mul", [op[3].value, add("Cast", [pixels.value], to=_FLOAT)])
        scale = add("Div", [op[1].value, divisor])
        low, high = (constant(limit, _FLOAT) for limit in _QUANTISED_MEAN_SCALES)
        return add("Not", [add("And", [add("Less", [low, scale]), add("Less", [scale, high])])])

    is_fine = (pixels < _LARGEST_QUANTISED_IMAGE) & none_of(op.editor, is_out_of_range)
    yield is_fine, "an image whose size suits the scales"


def _channels_last_pool(op: Operands) -> Iterator[Need]:
    """Its kernel divides by the sizes of its result."""
    if not op.attribute("channels_last"):
        return
    yield op[0].is_filled, "an input that is not empty"
    window = op.attribute("kernel_shape", ())
    pads = op.attribute("pads") or [0] * 2 * len(window)
    for axis, size in () if op.attribute("auto_pad", "").startswith("SAME") else enumerate(window):
        padded = op[0].length(axis + 1) + pads[axis] + pads[axis + len(window)]
        yield padded > size - 1, "an image as large as the window"


def _pooled_plane(op: Operands) -> Iterator[Need]:
    """In the blocked layout, a batch of no images is not checked, and divides by its sizes."""
    if op[0].rank.known in (4, None) and not has_pixels(op[0].value):
        pixels = op[0].length(2) * op[0].length(3)  # Before opset 9, Greater takes no integers.
        yield ~pixels.equals(0), "images that are not empty"


def _rows_of_the_table(op: Operands) -> Iterator[Need]:
    rows = op[0].length(op.attribute("gather_axis", 0))
    yield op[1].lies_within(rows * -1, rows), "indices inside the table"


def _skipped(op: Operands) -> Iterator[Need]:
    yield op[1].is_filled | op[0].size.equals(0), "a second operand that is not empty"


def _square(op: Operands) -> Iterator[Need]:
    yield op[0].length(-1).equals(op[0].length(-2)), "square matrices"


def _state_of_the_rows(op: Operands) -> Iterator[Need]:
    for state in op.given(3):
        are_alike = [state.length(axis).equals(op[0].length(axis)) for axis in (0, 1)]
        yield are_alike[0] & are_alike[1], "a state with the rows and channels of the input"


def _words(op: Operands) -> Iterator[Need]:
    add, constant = op.editor.op, op.editor.constant

    def are_blank() -> ir.Value:
        firsts = add("Gather", [op[0].value, constant(0)], axis=1)
        return add("Less", [firsts, constant(1, ir.DataType.INT32)])

    yield none_of(op.editor, are_blank), "words that are not empty"


def _weights(position: int) -> Rule:
    return _filled("weights that are not empty", position)


_POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")
_INPUTS = _filled("inputs that are not empty")
_FIRST_INPUT = _filled("an input that is not empty", 0)
_STANDARD: dict[str, list[Rule]] = {
    **{kind: [_pooled_plane] for kind in _POOLS},
    "Attention": [_ranks(4, 4, 5)],
    "CausalConvWithState": [_weights(1), _state_of_the_rows],
    "Conv": [_weights(1)],
    "ConvInteger": [_weights(1)],
    "ConvTranspose": [_weights(1), _transposed_convolution],
    "DFT": [_ranks(2, 0)],
    "DequantizeLinear": [_terms_of_a_fused_product],
    "Einsum": [_INPUTS],
    "GridSample": [_ranks(3)],
    "InstanceNormalization": [_samples],
    "MatMulInteger": [_terms_to_sum(1)],
    "MaxRoiPool": [_ranks(4, 0), _ranks(2, 1)],
    "NonMaxSuppression": [_filled("limits that are not empty", 2, 3, 4)],
    "QLinearConv": [_weights(3)],
    "QLinearMatMul": [_terms_to_sum(3)],
    "Resize": [_one_scale_an_axis],
    "ReverseSequence": [_ranks(2, 0)],
    "RoiAlign": [_ranks(4, 0), _ranks(2, 1), _ranks(1, 2), _boxes],
    "STFT": [_ranks(2, 0), _ranks(1, 2), _frames],
    "Scan": [_scanned],
    "Unique": [_slices],
    "Upsample": [_one_scale_an_axis],
}
_EMBEDDING = [_ranks(2, 0, 1, 2, 3, 4, 7), _ranks(1, 5, 6)]
_MICROSOFT: dict[str, list[Rule]] = {
    "DecoderMaskedMultiHeadAttention": [_filled("lengths that are not empty", 7, 8)],
    "DynamicQuantizeMatMul": [_terms_to_sum(1)],
    "EmbedLayerNormalization": [*_EMBEDDING, _ranks(2, 8)],
    "FusedConv": [_weights(1)],
    "GatherBlockQuantized": [_rows_of_the_table],
    "GridSample": [_ranks(3)],
    "GroupQueryAttention": [_FIRST_INPUT, _ranks(2, 9)],
    "Inverse": [_ranks(2), _square],
    "MatMulIntegerToFloat": [_terms_to_sum(1)],
    "MultiHeadAttention": [_features(0, 1, 2)],
    "QAttention": [_FIRST_INPUT, _weights(1)],
    "QEmbedLayerNormalization": _EMBEDDING,
    "QGemm": [_weights(3)],
    "QLinearAveragePool": [_channels_last_pool],
    "QLinearConv": [_weights(3)],
    "QLinearGlobalAveragePool": [_quantised_mean],
    "RotaryEmbedding": [_features(0)],
    "SkipLayerNormalization": [_skipped],
    "SkipSimplifiedLayerNormalization": [_skipped],
    "WordConvEmbedding": [_INPUTS, _words],
}
RULES: dict[str, list[Rule]] = {
    **_STANDARD,
    **{f"com.microsoft.{name}": rules for name, rules in _MICROSOFT.items()},
    **{name: [_filled("at least one step", 0)] for name in RECURRENT},
    "ai.onnx.ml.FeatureVectorizer": [_INPUTS],
}
