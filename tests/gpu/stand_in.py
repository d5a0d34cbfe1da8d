"""A stand-in for NVIDIA's providers: the CPU's kernels, with their checks taken out of play.

As on a GPU, an index out of range reads or writes some entry, and a division by 0 gives a number.
"""

import onnx
import onnx_ir as ir
import onnxruntime

from jitserve_engines.backends.gpu import libraries
from jitserve_engines.backends.gpu.providers import GPU_PROVIDERS
from jitserve_engines.backends.onnxruntime import sessions
from jitserve_engines.corrections.editor import Editor
from jitserve_engines.corrections.operand_checks import ALONG_AXIS, BY_COORDINATES

_open_with_providers = sessions.open_with_providers


class Session:
    """`fault` makes every run fail with that message."""

    def __init__(self, function, graph, providers):
        self.options = dict(providers)
        self.shapes = []
        self.fault = None
        self._real = _open_with_providers(function, unchecking(graph), [sessions.CPU_PROVIDER])
        self.get_inputs, self.get_outputs = self._real.get_inputs, self._real.get_outputs
        self.get_overridable_initializers = self._real.get_overridable_initializers
        self._sess = self

    def get_providers(self):
        return [*self.options, sessions.CPU_PROVIDER]

    def run(self, names, feed, options):
        self.shapes.append([array.shape for array in feed.values()])
        if self.fault:
            raise RuntimeError(self.fault)
        return self._real._sess.run(names, feed, options)


def install(monkeypatch, new_session=Session):
    """Make `cuda:N` and `tensorrt:N` work. Returns the list that their sessions are added to."""
    opened = []

    def open_with_providers(*arguments):
        opened.append(new_session(*arguments))
        return opened[-1]

    providers = [*GPU_PROVIDERS.values(), sessions.CPU_PROVIDER]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(sessions, "open_with_providers", open_with_providers)
    monkeypatch.setattr(libraries, "what_is_missing", lambda device: None)
    monkeypatch.setenv(libraries.TF32_VARIABLE, "")  # So that it is restored.
    monkeypatch.delenv(libraries.TF32_VARIABLE)
    return opened


def unchecking(graph):
    model = ir.from_proto(onnx.shape_inference.infer_shapes(graph))
    editor = Editor("stand_in")
    for node in list(model.graph.all_nodes()) if model.opset_imports.get("", 0) >= 11 else ():
        dtype = node.outputs[0].dtype
        if node.op_type in ALONG_AXIS + BY_COORDINATES:
            node.replace_input_with(1, _wrapped(editor, node))
        elif node.op_type in ("Div", "Mod") and dtype and dtype.is_integer():
            is_zero = editor.op("Equal", [node.inputs[1], editor.constant(0, dtype)])
            one = editor.op("Cast", [is_zero], to=dtype)
            node.replace_input_with(1, editor.op("Add", [node.inputs[1], one]))
        editor.insert_before(node)
    return ir.to_proto(model).SerializeToString()


def _wrapped(editor, node):
    op, constant = editor.op, editor.constant
    data, indices = node.inputs[:2]
    shape = op("Shape", [data])
    if node.op_type in ALONG_AXIS:
        sizes = op("Gather", [shape, constant(node.attributes.get_int("axis", 0))])
    else:
        first = constant([node.attributes.get_int("batch_dims", 0)])
        count = op("Gather", [op("Shape", [indices]), constant([-1])])
        sizes = op("Slice", [shape, first, op("Add", [first, count])])
    is_empty = op("Cast", [op("Equal", [sizes, constant(0)])], to=ir.DataType.INT64)
    return op("Mod", [op("Cast", [indices], to=ir.DataType.INT64), op("Add", [sizes, is_empty])])
