"""PaddleX's /ocr and PaddleHub's /predict/ocr_system, called as their clients call them."""

import base64
import io
import shutil

import pytest
from PIL import Image

from tests.pages import accuracy, draw, encoded, sentences
from tests.published import published
from tests.serving import Server

pytestmark = pytest.mark.slow

LINES = sentences(2, seed=1, most_words=4)
PAGE = draw(LINES, width=600)
HUB = "/predict/ocr_system"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name in ("ppocrv4_det", "ppocrv4_rec"):
        shutil.copytree(published(name), root / name)
    shutil.copy(published("ppocr_alphabet"), root)
    with Server(root) as server:
        yield server


def text_of(content):
    return base64.b64encode(content).decode()


def read(server, content, **fields):
    reply = server.post("/ocr", {"file": text_of(content), **fields}).json()
    assert (reply["errorCode"], reply["errorMsg"]) == (0, "Success")
    return reply["result"]


def test_a_page_is_read_as_paperless_asks_for_it(server):
    stages = ("useDocOrientationClassify", "useDocUnwarping", "useTextlineOrientation")
    found = read(server, encoded(PAGE), fileType=1, visualize=False, **dict.fromkeys(stages, False))
    assert found["dataInfo"] == {"type": "image", "width": PAGE.width, "height": PAGE.height}
    (page,) = found["ocrResults"]
    assert list(page) == ["prunedResult"]
    pruned = page["prunedResult"]
    assert accuracy(LINES, pruned["rec_texts"]) > 0.95
    assert pruned["textline_orientation_angles"] == [-1, -1]
    aligned = zip(pruned["rec_scores"], pruned["rec_polys"], pruned["rec_boxes"], strict=True)
    for score, corners, box in aligned:
        xs, ys = zip(*corners, strict=True)
        assert 0.5 < score <= 1 and box == [min(xs), min(ys), max(xs), max(ys)]
        assert all(type(each) is int for each in box)


def test_a_pdf_needs_no_file_type_and_is_drawn_by_default(server):
    pdf = encoded(PAGE, "PDF", save_all=True, append_images=[PAGE], resolution=144)
    found = read(server, pdf, returnWordBox=True)
    size = {"width": PAGE.width, "height": PAGE.height}
    assert found["dataInfo"] == {"type": "pdf", "numPages": 2, "pages": [size, size]}
    page = found["ocrResults"][1]
    for name in ("ocrImage", "inputImage"):
        assert Image.open(io.BytesIO(base64.b64decode(page[name]))).format == "JPEG"
    words, boxes = (page["prunedResult"][key] for key in ("text_word", "text_word_boxes"))
    assert list(map(len, words)) == list(map(len, boxes)) and len(words[0]) > 1


def test_options_reach_the_pipeline(server):
    options = {"textDetLimitSideLen": 480, "textDetLimitType": "max", "textDetUnclipRatio": 1.8}
    found = read(server, encoded(PAGE), visualize=False, textRecScoreThresh=1, **options)
    pruned = found["ocrResults"][0]["prunedResult"]
    used = {"limit_side_len": 480, "limit_type": "max", "unclip_ratio": 1.8}
    assert used.items() <= pruned["text_det_params"].items()
    assert len(pruned["dt_polys"]) == 2 > len(pruned["rec_texts"])


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"useDocUnwarping": True}, "useDocUnwarping"),
        ({"useTextlineOrientation": True}, "line orientation"),
        ({"textDetThresh": 2}, "textDetThresh"),
        ({"file": text_of(b"plain text")}, "image"),
    ],
)
def test_what_cannot_be_done_is_refused(server, fields, named):
    reply = server.post("/ocr", {"file": text_of(encoded(PAGE)), **fields})
    assert reply.status_code == reply.json()["errorCode"] == 422
    assert named in reply.json()["errorMsg"]


def test_paddlehub_gets_a_list_for_each_image(server):
    reply = server.post(HUB, {"images": ["not base64!", text_of(encoded(PAGE)), "AAAA"]}).json()
    assert (reply["status"], reply["msg"]) == ("000", "")
    before, lines, after = reply["results"]
    assert before == after == [] and accuracy(LINES, [each["text"] for each in lines]) > 0.95
    assert all(len(each["text_region"]) == 4 and each["confidence"] > 0.5 for each in lines)


@pytest.mark.parametrize(("body", "code"), [(b"images=x", "112"), (b'{"images": 1}', "101")])
def test_paddlehubs_errors_come_with_200(server, body, code):
    reply = server.http.post(HUB, content=body)
    assert (reply.status_code, reply.json()["status"], reply.json()["results"]) == (200, code, "")
