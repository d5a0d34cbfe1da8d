from pathlib import Path

import numpy as np
import paddle
from paddle import nn, quantization
from paddle.nn.quant import quant_layers
from paddle.nn.quant.format import LinearDequanter, LinearQuanter
from paddle.quantization.observers import AbsmaxObserver
from paddle.quantization.quanters import FakeQuanterWithAbsMaxObserver
from paddle.static.quantization import PostTrainingQuantization

from tests.op_cases.case import case, floats, ints, layer_case, raw_op

SAVED_BY_2 = {"only": "paddle2", "oracle": "saved"}
IMAGES = floats(2, 2, 4, 4)
# With a scale of 127, these are ties, or lie beyond either end of the range.
HALVES = np.float32([[0.5, 1.5, 2.5, -0.5], [-2.5, 127, -127, 0.49999997], [0, 0, 0, 0]])


class Linear(nn.Layer):
    def __init__(self):
        super().__init__()
        settings = [([1.0], -1, 8), ([1.0] * 3, 0, 8), ([1.0] * 4, 1, 4)]
        self.pairs = nn.LayerList(
            nn.LayerList(
                kind(scales, [0.0] * len(scales), quant_axis=axis, bit_length=bits)
                for kind in (LinearQuanter, LinearDequanter)
            )
            for scales, axis, bits in settings
        )

    def forward(self, x):
        return [(quantize(x), restore(quantize(x))) for quantize, restore in self.pairs]


def network():
    return nn.Sequential(nn.Conv2D(2, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 4))


def trained_aware():
    quanter = FakeQuanterWithAbsMaxObserver()
    training = quantization.QAT(quantization.QuantConfig(activation=quanter, weight=quanter))
    model = training.quantize(network())
    model(paddle.to_tensor(IMAGES))
    return training, model


def converted():
    training, model = trained_aware()
    return training.convert(model)


def calibrated():
    observer = AbsmaxObserver()
    calibration = quantization.PTQ(quantization.QuantConfig(activation=observer, weight=observer))
    model = network()
    model.eval()
    model = calibration.quantize(model)
    model(paddle.to_tensor(IMAGES))
    return calibration.convert(model)


def wrapped():
    by_channel = {"weight_quantize_type": "channel_wise_abs_max"}
    averaged = {"activation_quantize_type": "moving_average_abs_max"}
    convolution, activation, flatten, linear = network()
    convolution = quant_layers.QuantizedConv2D(convolution, **by_channel, **averaged)
    return nn.Sequential(convolution, activation, flatten, quant_layers.QuantizedLinear(linear))


def post_training(**options):
    """PaddleSlim's way: it adds statistics to ops, and stores int8 under float32 declarations."""

    def rewrite(prefix):
        folder, names = Path(prefix).parent, ("model.pdmodel", "model.pdiparams")
        paddle.enable_static()
        try:
            with paddle.static.program_guard(paddle.static.Program()):
                feed = [paddle.static.data("x0", IMAGES.shape)]
            place = paddle.CPUPlace()
            samples = [{"x0": image} for image in IMAGES]
            loader = paddle.io.DataLoader(samples, feed, place, return_list=False, batch_size=2)
            files = dict(zip(("model_filename", "params_filename"), names, strict=True))
            executor, scope = paddle.static.Executor(place), paddle.static.Scope()
            with paddle.static.scope_guard(scope):
                tool = PostTrainingQuantization(
                    executor, str(folder), scope, **files, data_loader=loader, **options
                )
                tool.quantize()
                tool.save_quantized_model(str(folder), *names)
        finally:
            paddle.disable_static()

    return layer_case(network, IMAGES, rewrite=rewrite, **SAVED_BY_2)


def annotated(x):
    y = paddle.tanh(x)
    notes = {"quantization_type": "post_kl", "bit_length": 8, "WeightList0_threshold": 1.0}
    for name, value in notes.items():
        y.op._set_attr(name, value)
    return y


def measured(x):
    outputs = {"Out": "float32", "OutScale": "float32"}
    results = [
        raw_op(f"fake_{kind}_abs_max", {"X": x}, outputs, round_type=rounding)
        for kind in ("quantize", "quantize_dequantize")
        for rounding in (0, 1)
    ]
    name = "fake_channel_wise_quantize_dequantize_abs_max"
    results += [raw_op(name, {"X": x}, outputs, quant_axis=axis, bit_length=5) for axis in (0, 1)]
    return results


def channel_wise(x):
    """As Paddle 1.8 wrote it, before it had `is_test`."""
    outputs = {"Out": "float32", "OutScale": "float32"}
    results = raw_op("fake_channel_wise_quantize_abs_max", {"X": x}, outputs, quant_axis=1)
    results[0].op.desc.remove_attr("is_test")
    return results


def frozen(x, scale):
    outputs = {"Out": "float32", "OutScale": "float32"}
    kinds = "moving_average", "dequantize_moving_average", "range"
    names = [f"fake_quantize_{kind}_abs_max" for kind in kinds]
    results = [raw_op(name, {"X": x, "InScale": scale}, outputs, is_test=True) for name in names]
    results.append(raw_op("moving_average_abs_max_scale", {"X": x}, outputs, is_test=True))
    return [first for first, _ in results]


def restored(x, whole, scale, rows, columns):
    name, out = "fake_channel_wise_dequantize_max_abs", {"Out": "float32"}
    linear = {"X": whole, "Scale": rows, "ZeroPoint": rows}
    return [
        raw_op("fake_dequantize_max_abs", {"X": x, "Scale": scale}, out, max_range=127.0),
        raw_op("dequantize_abs_max", {"X": whole, "Scale": scale}, out, max_range=127.0),
        raw_op("dequantize_linear", linear, {"Y": "float32"}, quant_axis=0),
        raw_op(name, {"X": x, "Scales": [rows]}, out),
        raw_op(name, {"X": x, "Scales": [columns]}, out, quant_axis=1),
        raw_op(name, {"X": x, "Scales": [columns, scale]}, out, quant_bits=[8, 4]),
    ]


CASES = {
    "linear": layer_case(Linear, floats(3, 4), dynamic=()),
    "trained_aware": layer_case(lambda: trained_aware()[1], IMAGES),
    "trained_aware_and_converted": layer_case(converted, IMAGES, only="paddle2"),
    "calibrated": layer_case(calibrated, IMAGES, dynamic=()),
    "post_training": post_training(algo="abs_max"),
    "post_training_with_ranges": post_training(algo="min_max"),
    "post_training_in_int8": post_training(algo="avg", onnx_format=True),
    "annotated": case(lambda x: annotated(x), HALVES, **SAVED_BY_2),
    "wrapped_layers": layer_case(wrapped, IMAGES, only="paddle2"),
    "measured_scales": case(lambda x: measured(x), HALVES, more=[(floats(3, 4),)], **SAVED_BY_2),
    "frozen_scales": case(
        lambda x, scale: frozen(x, scale),
        HALVES,
        np.float32([127]),
        more=[(floats(5, 4), np.float32([1.3])), (floats(1, 4), np.float32([0]))],
        dynamic=[(0,), ()],
        **SAVED_BY_2,
    ),
    "channel_wise": case(lambda x: channel_wise(x), HALVES, **SAVED_BY_2),
    "restored": case(
        lambda *inputs: restored(*inputs),
        *(HALVES, ints(3, 4, dtype="int8"), floats(1), floats(3), floats(4)),
        dynamic=(),
        **SAVED_BY_2,
    ),
}
