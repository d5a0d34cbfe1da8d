"""A back end is one class, and one line that registers it."""

import pytest

from jitserve_engines.backends import registry
from jitserve_engines.backends.backend import Backend
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.errors import DeviceError
from jitserve_engines.loading import load
from jitserve_engines.tools.survey import survey
from tests.engines.runtime.graphs import LINEAR, random, save
from tests.layers import assert_matches


class ToyBackend(Backend):
    name = "toy"

    def open(self, function, device):
        engine = OrtEngine(function, device)
        engine.provider = "Toy"
        return engine


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setattr(registry, "BACKENDS", [*registry.BACKENDS, ToyBackend()])


def test_a_registered_back_end_runs_a_layer(toy, tmp_path):
    model, x = save(tmp_path / "m.onnx", LINEAR, w=random(64, 64)), random(2, 64)
    for layer in (load(model, "toy"), load(model).to("toy")):
        assert (layer.device, layer.engines["forward"].provider) == ("toy", "Toy")
        assert_matches(layer.forward(x), [x @ random(64, 64)])
        assert layer.to("cpu").engines["forward"].provider == "CPUExecutionProvider"


def test_a_registered_back_end_is_listed_and_suggested(toy):
    status = survey()[-1]
    assert (status.name, status.usable, status.detail.split()[0]) == ("toy", True, "Toy")
    with pytest.raises(DeviceError, match=r"no device 'toy:0'\. Use cpu, cpu:N, .* or toy\."):
        registry.parse_devices(["toy:0"])
