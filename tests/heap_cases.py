"""One op each, with inputs for which its kernel takes several megabytes from the heap."""

from typing import NamedTuple

import numpy as np
from onnx import helper

N = 1 << 19
SIDE = int(N**0.5)


class Case(NamedTuple):
    op: str
    inputs: list
    """Each makes an array, or is None for an operand that is left out."""
    attributes: dict | None = None
    results: int = 1
    then: str = "Identity"
    sizes: tuple = ()
    """The inputs whose shapes are fixed after their first axis."""

    def feed(self):
        return {f"x{n}": make() for n, make in enumerate(self.inputs) if make}

    def model(self):
        domain, _, op = self.op.rpartition(".")
        names = [f"x{n}" if make else "" for n, make in enumerate(self.inputs)]
        results = [f"y{n}" for n in range(self.results)]
        nodes = [
            helper.make_node(op, names, results, domain=domain, **(self.attributes or {})),
            helper.make_node(self.then, ["y0"], ["y"]),
        ]
        inputs = [self._declared(name, array) for name, array in self.feed().items()]
        graph = helper.make_graph(nodes, "heap", inputs, [helper.make_empty_tensor_value_info("y")])
        opsets = [helper.make_opsetid(*each) for each in {"": 21, "ai.onnx.ml": 3}.items()]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def _declared(self, name, array):
        shape = [None, *array.shape[1:]] if name in self.sizes else [None] * array.ndim
        shape = array.shape if array.size < 8 and array.dtype.kind == "i" else shape
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, kind, shape)


def floats(*shape):
    return lambda: np.random.default_rng(0).random(shape, "float32")


def doubles(*shape):
    return lambda: np.random.default_rng(0).random(shape)


def zeros(*shape):
    return lambda: np.zeros(shape, "int64")


def given(value, dtype="int64"):
    return lambda: np.array(value, dtype)


def texts(text, *shape):
    return lambda: np.full(shape, text, object)


_SVM = {
    "vectors_per_class": [32, 32],
    "support_vectors": [1.0] * 64,
    "coefficients": [1.0] * 64,
    "rho": [0.0],
    "kernel_type": "RBF",
    "kernel_params": [1.0, 0.0, 3.0],
    "classlabels_ints": [0, 1],
}
_LONG = "é" * 2000
CASES = {
    "NonZero": Case("NonZero", [floats(N, 1)]),
    "Unique": Case("Unique", [floats(N // 8)], results=4),
    "Unique of labels": Case("Unique", [zeros(N)], results=4),
    "Unique of rows": Case("Unique", [floats(N // 8, 1)], {"axis": 0}, results=4),
    "TopK of all": Case("TopK", [floats(N), given([N])], results=2),
    "TopK of some": Case("TopK", [floats(N), given([N // 16])], results=2),
    "NMS of boxes": Case("NonMaxSuppression", [floats(1, N, 4), floats(1, 1, N), given([2])]),
    "NMS of classes": Case(
        "NonMaxSuppression", [floats(1, 1, 4), floats(1, N // 4, 1), given([2])]
    ),
    "GatherND": Case("GatherND", [floats(4), zeros(N, 1)]),
    "ScatterND": Case("ScatterND", [floats(4), zeros(N, 1), floats(N)], {"reduction": "max"}),
    "ScatterElements": Case("ScatterElements", [floats(4), zeros(N), floats(N)]),
    "OneHot": Case("OneHot", [zeros(N), given(1), floats(2)]),
    "Det": Case("Det", [lambda: np.eye(SIDE, dtype="float32")]),
    "GridSample": Case("GridSample", [floats(1, 1, 4, 4), floats(1, N // 4, 1, 2)]),
    "AffineGrid": Case("AffineGrid", [floats(1, 2, 3), given([1, 1, 512, 256])]),
    "RoiAlign": Case("RoiAlign", [floats(1, 1, 8, 8), given([[0, 0, 400, 300]], "f4"), zeros(1)]),
    "Resize": Case("Resize", [floats(1, 1, 4), None, None, given([1, 1, N])]),
    "Resize of a thin image": Case("Resize", [floats(1, 1, N, 1), None, given([1, 1, 2, 1], "f4")]),
    "Cubic Resize": Case(
        "Resize", [floats(1, 1, N // 4, 1), None, given([1, 1, 2, 1], "f4")], {"mode": "cubic"}
    ),
    "MatMul": Case("MatMul", [floats(N // 8, 2, 2)] * 2, sizes=("x0", "x1")),
    "MatMul of all pairs": Case("MatMul", [floats(256, 1, 1, 64), floats(1, 256, 64, 1)]),
    "MatMul by a vector": Case("MatMul", [floats(N // 8, 1, 2), floats(2)]),
    "MatMulInteger": Case("MatMulInteger", [lambda: np.ones((N // 8, 1, 1), "uint8")] * 2),
    "ArgMax of a middle axis": Case("ArgMax", [floats(N, 2, 1)], {"axis": 1}),
    "ReduceL1 of outer axes": Case("ReduceL1", [floats(N, 1, 1), given([0, 2])]),
    "Einsum": Case("Einsum", [floats(1, 2, N), floats(1, 2, 1)], {"equation": "bid,bjd->bij"}),
    "Squeeze by a long list": Case("Squeeze", [floats(1, 2), zeros(N // 2)]),
    "Hardmax": Case("Hardmax", [floats(2 * N, 1)]),
    "Softmax of float64": Case("Softmax", [doubles(N // 2, 1)]),
    "DFT": Case("DFT", [doubles(1, 4, 1), given(N // 8 + 1)]),
    "STFT": Case("STFT", [doubles(1, N // 8 + 1, 1), given(1), None, given(N // 8 + 1)]),
    "SplitToSequence": Case("SplitToSequence", [floats(N // 16)], then="SequenceLength"),
    "SVM": Case("ai.onnx.ml.SVMClassifier", [floats(N // 32, 1)], _SVM, results=2),
    "Expand of strings": Case("Expand", [texts(_LONG, 1), given([1000])]),
    "Tile of strings": Case("Tile", [texts(_LONG, 2), given([500])]),
    "Gather of strings": Case("Gather", [given([_LONG, *"abcdefgh"], object), zeros(1000)]),
    "Where of strings": Case("Where", [given([True] * 1000, bool), texts(_LONG, 1), texts("", 1)]),
    "StringConcat": Case("StringConcat", [texts(_LONG, 25, 1), texts(_LONG, 1, 20)]),
    "StringSplit": Case("StringSplit", [texts("a " * (N // 4), 1)], results=2),
    "LabelEncoder": Case(
        "ai.onnx.ml.LabelEncoder", [zeros(1000)], {"keys_int64s": [0], "values_strings": [_LONG]}
    ),
}
