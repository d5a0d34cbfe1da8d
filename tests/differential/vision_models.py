"""Save one model of every `paddle.vision.models` family with the Paddle that runs this."""

import argparse
import math
import sys
from functools import partial
from pathlib import Path

import numpy as np
import paddle
from paddle.vision import models

from tests.differential.recording import record_all
from tests.op_cases.case import DIALECT, floats, layer_case

# The smallest member of each family, and a small image that it takes.
MODELS = {
    "lenet": (models.LeNet, (1, 28, 28)),
    "alexnet": (models.alexnet, (3, 224, 224)),
    "vgg11": (partial(models.vgg11, batch_norm=True), (3, 64, 64)),
    "resnet18": (models.resnet18, (3, 64, 64)),
    "resnext50_32x4d": (models.resnext50_32x4d, (3, 64, 64)),
    "wide_resnet50_2": (models.wide_resnet50_2, (3, 64, 64)),
    "mobilenet_v1": (partial(models.mobilenet_v1, scale=0.5), (3, 64, 64)),
    "mobilenet_v2": (partial(models.mobilenet_v2, scale=0.5), (3, 64, 64)),
    "mobilenet_v3_small": (models.mobilenet_v3_small, (3, 64, 64)),
    "mobilenet_v3_large": (models.mobilenet_v3_large, (3, 64, 64)),
    "shufflenet_v2_swish": (models.shufflenet_v2_swish, (3, 64, 64)),
    "squeezenet1_1": (models.squeezenet1_1, (3, 64, 64)),
    "densenet121": (models.densenet121, (3, 64, 64)),
    "googlenet": (models.googlenet, (3, 224, 224)),
    "inception_v3": (models.inception_v3, (3, 107, 107)),
}


def well_scaled(model, images):
    """Random weights under which the signal neither dies nor explodes on its way."""
    rng = np.random.default_rng(0)
    for name, parameter in model.named_parameters():
        shape = parameter.shape
        value = rng.random(shape, "float32") - 0.5
        if len(shape) > 1:
            value *= (24 / (math.prod(shape[1:]) if len(shape) == 4 else shape[0])) ** 0.5
        else:
            value = value * 0.4 + name.endswith(("weight", "_variance"))
        parameter.set_value(value)
    model.eval()
    norms = [layer for layer in model.sublayers() if hasattr(layer, "_variance")]
    for norm in norms:  # Centred on an activation's bend, a deep random network is chaotic.
        norm.bias.set_value(norm.bias.numpy() + 1)
    hooks = [norm.register_forward_pre_hook(_take_statistics) for norm in norms]
    with paddle.no_grad():
        outputs = paddle.utils.flatten(model(paddle.to_tensor(images)))
    for hook in hooks:
        hook.remove()
    for output in outputs:
        spread = np.abs(output.numpy()[0] - output.numpy()[1]).max()
        assert spread > 0.02 * np.abs(output.numpy()).max() > 1e-3, "it ignores its input"
    return model


def _take_statistics(norm, inputs):
    values = inputs[0].numpy()
    norm._mean.set_value(values.mean((0, 2, 3)))
    norm._variance.set_value(values.var((0, 2, 3)) + np.float32(0.1))


def images(count, shape):
    """Noise alone would look the same after pooling, so each image has its own colours."""
    return floats(count, *shape) * floats(count, shape[0], 1, 1) + floats(count, 1, 1, 1, seed=1)


def vision_case(folder):
    build, shape = MODELS[folder.name]
    batch = images(3, shape)
    return layer_case(
        lambda: well_scaled(build(), batch),
        batch[:2],
        more=((batch[2:],),),
        random_weights=False,
        rtol=1e-3,
        atol=1e-4,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder / DIALECT
    return record_all(lambda: (root / name for name in MODELS), vision_case)


if __name__ == "__main__":
    sys.exit(main())
