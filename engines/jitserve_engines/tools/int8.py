"""Static int8 quantisation with onnxruntime's quantiser.

Static, because ranges that are found at run time would make a row depend on the rest of its batch.
"""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes import common
from onnxruntime import quantization

from jitserve_engines.compiler.passes.editor import sole_user
from jitserve_engines.formats.onnx_file import read_onnx
from jitserve_engines.formats.tensor_file import TensorPool
from jitserve_engines.graph.reading import attribute, is_guard, kind_of, opset_of
from jitserve_engines.tools.deviation import Samples
from jitserve_engines.tools.onnx_writing import LARGEST_INLINE_BYTES

_PRODUCTS = ["MatMul", "Gemm"]  # Their integer kernels can give floats, which is more exact.
_PER_CHANNEL_OPSET = 13


class Quantiser:
    """Calibrates once, and then quantises any choice of `candidates`. Works in `folder`."""

    def __init__(self, model: ir.Model, samples: Samples, folder: Path) -> None:
        self.model = _prepared(model)
        self.candidates = [node for node in self.model.graph if _is_candidate(node)]
        self._samples = samples
        self._source, self._ranges = folder / "source.onnx", folder / "ranges.json"
        weights = (value.const_value for value in self.model.graph.initializers.values())
        self._is_large = sum(each.nbytes for each in weights if each) > LARGEST_INLINE_BYTES
        ir.save(self.model, self._source, external_data="source.data" if self._is_large else None)

    def quantise(self, nodes: Sequence[ir.Node]) -> ir.Model:
        target = self._source.with_name("quantised.onnx")
        target.with_suffix(".onnx.data").unlink(missing_ok=True)  # It would be appended to.
        relus = (sole_user(node.outputs[0], "Relu") for node in nodes if node.op_type == "Conv")
        with _quietly():
            quantization.quantize_static(
                self._source,
                target,
                _Reader([str(value.name) for value in self.model.graph.inputs], self._samples),
                op_types_to_quantize=["Conv", "Relu", *_PRODUCTS],
                nodes_to_quantize=[node.name for node in (*nodes, *filter(None, relus))],
                per_channel=opset_of(self.model) >= _PER_CHANNEL_OPSET,
                reduce_range=True,  # Without VNNI, x86 saturates on weights of 8 full bits.
                activation_type=quantization.QuantType.QUInt8,
                use_external_data_format=self._is_large,
                extra_options={"OpTypesToExcludeOutputQuantization": _PRODUCTS},
                calibration_cache_path=self._ranges,
            )
        return read_onnx(target, TensorPool())

    def ranges(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest value of each calibrated tensor. Call `quantise` first."""
        found = quantization.load_tensors_data(self._ranges)
        return {
            name: (float(np.min(data.range_value[0])), float(np.max(data.range_value[1])))
            for name, data in found.items()
        }


class _Reader:
    def __init__(self, names: Sequence[str], samples: Samples) -> None:
        self._feeds = (dict(zip(names, inputs, strict=True)) for inputs in samples)

    def get_next(self) -> object:
        return next(self._feeds, None)


def _prepared(model: ir.Model) -> ir.Model:
    model = model.clone()
    if opset_of(model) < _PER_CHANNEL_OPSET:
        with contextlib.suppress(Exception):  # Then each weight gets one scale.
            proto = onnx.version_converter.convert_version(ir.to_proto(model), _PER_CHANNEL_OPSET)
            model = ir.from_proto(proto)
    common.LiftConstantsToInitializersPass(size_limit=1)(model)
    common.NameFixPass()(model)  # Nodes are chosen by name.
    common.ShapeInferencePass(strict_mode=False, data_prop=False)(model)
    return model


def _is_candidate(node: ir.Node) -> bool:
    """Grouped convolutions are left out: in int8 they are slower, and lose the most accuracy."""
    if kind_of(node) not in ("Conv", *_PRODUCTS) or is_guard(node):
        return False
    data, weight = node.inputs[:2]
    assert data is not None and weight is not None
    if data.is_initializer() or weight.const_value is None or len(weight.const_value.shape) < 2:
        return False
    return data.dtype == ir.DataType.FLOAT and attribute(node, "group", 1) == 1


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The quantiser gives advice through the root logger, and so would configure it."""
    root, silence = logging.getLogger(), logging.NullHandler()

    def is_serious(record: logging.LogRecord) -> bool:
        return record.levelno > logging.WARNING

    root.addHandler(silence)
    root.addFilter(is_serious)
    try:
        yield
    finally:
        root.removeFilter(is_serious)
        root.removeHandler(silence)
