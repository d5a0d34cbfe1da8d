"""Tasks around a layer that only records its inputs and gives what it is told to, and a
classifier small enough for any server."""

import io
from types import SimpleNamespace

import numpy as np
import orjson
import yaml
from PIL import Image

from jitserve.tasks.materials import Materials
from jitserve.tasks.registry import find_task
from jitserve.wire.values import to_json
from jitserve_engines.tensors.signature import TensorSpec
from tests import onnx_models

IMAGE = {"image": [-1, 3, -1, -1]}
COLOURS = """
PreProcess:
  transform_ops: [ResizeImage: {size: 4}, NormalizeImage: {mean: 0, std: 1}, ToCHWImage]
PostProcess:
  Topk: {topk: 1, label_list: [red, green, 蓝]}
"""


def encoded(pixels, kind="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def noise(width, height):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def colour_classifier(folder, yml=COLOURS, file="inference.onnx", classes=3):
    def build(g):
        x = g.input("x", "float32", [-1, 3, 4, 4])
        means = g.op("Flatten", g.op("GlobalAveragePool", x))
        g.output("y", g.op("MatMul", means, np.eye(3, classes, dtype=np.float32)))

    onnx_models.save(folder / file, build)
    (folder / "inference.yml").write_text(yml, "utf-8")
    return folder


class StandIn:
    def __init__(self, folder, settings, outputs, inputs=IMAGE, file="infer_cfg.yml", **options):
        """`settings` is a yml's text or data. `inputs` has shapes, and `outputs` arrays."""
        if settings is not None:
            text = settings if isinstance(settings, str) else yaml.safe_dump(settings)
            (folder / file).write_text(text, "utf-8")
        self.outputs = [np.asarray(each) for each in outputs]
        forward = SimpleNamespace(
            name="forward",
            inputs=[TensorSpec(n, np.dtype("float32"), tuple(s)) for n, s in inputs.items()],
            outputs=[TensorSpec("out", each.dtype, each.shape) for each in self.outputs],
        )
        self.materials = Materials(folder.name, folder, [forward], options=options)
        self.found = find_task(self.materials)

    def predict(self, pixels, **arguments):
        """The result as JSON has it. `fed` then has the layer's inputs."""
        assert self.found.refusal is None
        result = self.found.task.functions["predict"](encoded(pixels), context=self, **arguments)
        return orjson.loads(to_json(result))

    def call(self, name, *arrays, **named):
        self.fed = dict(zip(["image"], arrays, strict=False)) | named
        return self.outputs

    @property
    def fed_pixels(self):
        return self.fed["image"][0].transpose(1, 2, 0)
