"""What the server offers the console: its files, the summary, and pictures of pages."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

from jitserve.tasks.vision.preview import preview
from jitserve_engines.errors import InputError
from tests.onnx_models import adder
from tests.service.tasks.stand_ins import colour_classifier, encoded, noise
from tests.service.tasks.test_vision_serving import two_pages
from tests.serving import Server, wait_until

BROWSER = {"accept": "text/html,*/*"}
CALLER, ADMIN = ({"authorization": f"Bearer {key}"} for key in ("caller", "root"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("console")
    adder(root / "adder", 1)
    colour_classifier(root / "colours")
    (root / "broken").mkdir()
    (root / "broken" / "model.onnx").write_text("no graph")
    keys = {"JITSERVE_API_KEYS": "caller", "JITSERVE_ADMIN_KEYS": "root"}
    with Server(root, "--workers", 1, env=keys) as running:
        yield running


def models_in_summary(server):
    return {
        each["name"]: each for each in server.get("/v1/summary", headers=CALLER).json()["models"]
    }


def test_the_page_and_all_that_it_loads_come_from_this_server_without_a_key(server):
    page = server.get("/", headers=BROWSER)
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert not re.search(r"unsafe|\*|:", page.headers["content-security-policy"])
    assert "://" not in page.text and f"console at {server.url}/" in server.log
    waiting = {page.url.join(link) for link in re.findall(r'"(console/[^"]+)"', page.text)}
    seen = set()
    while waiting:
        seen.add(url := waiting.pop())
        reply = server.get(url)
        assert reply.status_code == 200, url
        waiting |= set(map(url.join, re.findall(r'from "([^"]+)";', reply.text))) - seen
    assert server.url + "/console/results/tensor.js" in map(str, seen)


@pytest.mark.parametrize("path", ["/", "/v1/summary", "/v1/models", "/metrics"])
def test_all_else_still_needs_a_key(server, path):
    assert server.get(path, headers={} if path == "/" else BROWSER).status_code == 401


@pytest.mark.parametrize("name", ["nothing.js", "%2e%2e/api.py", "%2e%2e/v1/models", "lib"])
def test_only_the_console_s_files_are_under_its_path(server, name):
    assert server.get(f"/console/{name}").status_code == 404


def test_the_summary_has_each_model_s_state_and_counts(server):
    for inputs in ([[1]], [[2]], "wrong"):
        server.post("/v1/models/adder:predict", {"inputs": inputs}, headers=CALLER)
    wait_until(lambda: models_in_summary(server)["adder"]["functions"][0]["calls"] == 3)
    models = models_in_summary(server)
    (forward,) = models["adder"]["functions"]
    assert (forward["errors"], sum(forward["latency_counts"]), forward["queue_depth"]) == (1, 2, 0)
    assert (models["adder"]["devices"], models["colours"]["task"]) == (["cpu"], "classification")
    assert models["broken"]["state"] == "failed" and "model.onnx" in models["broken"]["errors"][0]


def test_the_summary_says_whether_a_key_is_an_admin_s(server, shared_server):
    assert server.get("/v1/summary", headers=ADMIN).json()["admin"]["allowed"]
    for asked, headers, cause in ((server, CALLER, "admin key"), (shared_server, {}, "ADMIN_KEYS")):
        admin = asked.get("/v1/summary", headers=headers).json()["admin"]
        assert not admin["allowed"] and cause in admin["reason"]


@pytest.mark.parametrize("kind", ["PDF", "TIFF"])
def test_a_task_shows_any_page_of_a_document(server, kind):
    path, files = "/v1/models/colours/functions/preview", {"image": two_pages(kind)}
    assert server.post(path, files=files).status_code == 401
    result = server.post(path, files=files, data={"page": 1}, headers=CALLER).json()["outputs"][
        "result"
    ]
    assert (result["page_count"], result["width"] / result["height"]) == (2, 1.5)
    picture = Image.open(io.BytesIO(base64.b64decode(result["image"])))
    assert np.median(picture, (0, 1)).argmax() == 2


def test_a_preview_is_turned_and_reduced_but_states_the_upload_s_size():
    exif = Image.Exif()
    exif[0x0112] = 6
    shown = preview(encoded(noise(3000, 60), "JPEG", exif=exif))
    assert (shown.width, shown.height) == (60, 3000)
    assert Image.open(io.BytesIO(shown.image)).size == (40, 2000)
    with pytest.raises(InputError, match="last is 1"):
        preview(two_pages("TIFF"), 2)
