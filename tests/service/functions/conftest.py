import shutil

import pytest

from tests import onnx_models
from tests.layers import LAYERS
from tests.service.functions.folders import copy_code, write_code
from tests.serving import Server

ONE_AT_A_TIME = "engines = 1\n[functions.many]\nengines = 8\n"
BESIDE_A_LAYER = """
@jitserve.function
def about(context: jitserve.Context) -> dict:
    names = "model", "version", "attributes", "request_id"
    folders = [context.folder.name, context.version_folder.name]
    return {name: getattr(context, name) for name in names} | {"folders": folders}
"""


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("python")
    copy_code("values", root / "values")
    copy_code("chains", root / "chains")
    (root / "chains" / "jitserve.toml").write_text(ONE_AT_A_TIME)
    onnx_models.adder(root / "adder", 1)
    (root / "adder" / "jitserve.toml").write_text("batching = true")
    onnx_models.counter(root / "counter")
    onnx_models.lookup(root / "lookup")
    shutil.copytree(LAYERS / "paddle3" / "multi_combined", root / "layer" / "7")
    write_code(root / "layer", BESIDE_A_LAYER)
    with Server(root, "--allow-python", "--engines", 1, "--max-queue", 8) as started:
        yield started
