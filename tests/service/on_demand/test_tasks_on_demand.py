"""Tasks under `--model-memory`: routes find their model, and `ocr` loads its parts."""

import base64
import io
import shutil

import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.published import published
from tests.serving import Server, wait_until


@pytest.mark.slow
def test_ocr_reads_with_room_for_only_one_of_its_parts(tmp_path):
    for name in ("ppocrv4_det", "ppocrv4_rec"):
        shutil.copytree(published(name), tmp_path / name)
    shutil.copy(published("ppocr_alphabet"), tmp_path)
    page, file = Image.new("RGB", (320, 96), "white"), io.BytesIO()
    ImageDraw.Draw(page).text((20, 24), "Memory", "black", ImageFont.load_default(40))
    page.save(file, "PNG")
    with Server(tmp_path, "--model-memory", "12MiB", "--workers", "1") as server:
        assert server.get("/v2/models/ocr/ready").status_code == 200
        assert server.get("/v1/models/ppocrv4_rec/attributes/alphabet").status_code == 200
        assert server.metric("jitserve_model_resident") == 0
        reply = server.post("/ocr", {"file": base64.b64encode(file.getvalue()).decode()})
        assert reply.json()["result"]["ocrResults"][0]["prunedResult"]["rec_texts"] == ["Memory"]
        wait_until(lambda: server.metric("jitserve_model_memory_bytes") <= 12 << 20)
        reply = server.http.post("/v1/models/ocr/functions/read", files={"image": file.getvalue()})
        assert [line["text"] for line in reply.json()["outputs"]["result"]] == ["Memory"]
        assert server.metric("jitserve_evictions_total") >= 1
