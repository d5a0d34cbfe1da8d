"""Takes activations out of the ops that have them built in, so that they can be replaced."""

import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor
from jitserve_engines.corrections.terms import Term, take_over
from jitserve_engines.graph.reading import all_nodes, attribute, kind_of, opset_of

WITH_ACTIVATION = ("com.microsoft.FusedConv", "com.microsoft.FusedGemm", "com.microsoft.nchwc.Conv")
_CLASSIFIERS = ("ai.onnx.ml.LinearClassifier", "ai.onnx.ml.TreeEnsembleClassifier")
_OLDEST_OPSET = 7


def split_activation(node: ir.Node, editor: Editor) -> ir.Node:
    """Take the activation out of one of onnxruntime's fused ops, and return it."""
    op_type = node.attributes.pop("activation").as_string()
    own = [name for name in node.attributes if name.startswith("activation_")]
    options = {name.removeprefix("activation_"): node.attributes.pop(name).value for name in own}
    if node.op_type == "FusedGemm":
        node.domain, node.op_type = "", "Gemm"
    plain = node.outputs[0]
    take_over(plain, editor.op(op_type, [plain], **options))
    (activation,) = editor.insert_after(node)
    activation.replace_input_with(0, plain)
    return activation


def split_logistic_scores(model: ir.Model, editor: Editor) -> None:
    """Give each classifier that ends in a logistic function a Sigmoid for it."""
    nodes = list(all_nodes(model.graph))
    for node in filter(_is_logistic, nodes):
        if opset_of(model) < _OLDEST_OPSET:
            if any(other.domain in ("", "ai.onnx") for other in nodes):
                return
            model.opset_imports[""] = _OLDEST_OPSET
        node.attributes.pop("post_transform")
        raw, stand_in = node.outputs[1], ir.val(editor.name())
        take_over(raw, stand_in)
        logits = Term(editor, raw, ir.DataType.FLOAT)
        if _has_one_score(node):  # It is the second class's, and the first's is its negative.
            logits = logits.op("Gather", editor.constant([1, 1]), axis=1)
            logits = logits * editor.constant([-1, 1], ir.DataType.FLOAT)
        logits.value.dtype = ir.DataType.FLOAT
        take_over(stand_in, logits.op("Sigmoid").value)
        editor.insert_after(node)


def _is_logistic(node: ir.Node) -> bool:
    if kind_of(node) not in _CLASSIFIERS or attribute(node, "post_transform") != "LOGISTIC":
        return False
    # Other trees for two classes give other scores without the transform than before it.
    layout = sorted(set(attribute(node, "class_ids", [0]))), len(attribute(node, "base_values", ()))
    is_usual = layout in (([0], 0), ([0], 1), ([0, 1], 0), ([0, 1], 2))
    return len(node.outputs) == 2 and (_classes(node) > 2 or (_classes(node) == 2 and is_usual))


def _classes(node: ir.Node) -> int:
    labels = (found.value for name, found in node.attributes.items() if "classlabels" in name)
    return sum(map(len, labels))


def _has_one_score(node: ir.Node) -> bool:
    if node.op_type == "LinearClassifier":
        scores = len(attribute(node, "intercepts", ()))
    else:
        scores = len(set(attribute(node, "class_ids", ())))
    return _classes(node) == 2 and scores == 1
