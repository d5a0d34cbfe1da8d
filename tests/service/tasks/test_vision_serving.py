"""Vision tasks through a real server, and `jitserve predict` without one."""

import base64
import io
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from jitserve.tasks.documents.page import Page
from jitserve.tasks.vision.drawing import draw
from jitserve.tasks.vision.masks import to_png
from tests import onnx_models
from tests.published import published
from tests.service.tasks import references
from tests.service.tasks.stand_ins import COLOURS, colour_classifier, encoded
from tests.serving import Server

EXPECTED = json.loads(references.EXPECTED.read_text())
RED, BLUE = (np.full((20, 30, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 0, 255)))
HALVES = np.hstack([RED, BLUE])


def colour_segmenter(folder):
    def build(g):
        g.output("y", g.op("ArgMax", g.input("x", "float32", [-1, 3, -1, -1]), axis=1, keepdims=0))

    onnx_models.save(folder / "model.onnx", build)
    (folder / "deploy.yaml").write_text("Deploy: {transforms: [type: Normalize]}")


def photo(name):
    return (published("photos") / name).read_bytes()


def two_pages(kind):
    return encoded(RED, kind, save_all=True, append_images=[Image.fromarray(BLUE)])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("vision")
    shutil.copytree(published("picodet"), root / "picodet")
    colour_classifier(root / "colours")
    colour_classifier(root / "refused", COLOURS.replace("ResizeImage", "Sharpen"))
    colour_classifier(root / "textline_ori", COLOURS.replace("red, green, 蓝", "0, 180"), classes=2)
    colour_segmenter(root / "regions")
    colour_segmenter(root / "clash")
    onnx_models.adder(root / "clash", 1, "model.predict.onnx")
    return root


@pytest.fixture(scope="module")
def server(models):
    with Server(models) as running:
        yield running


def post(server, model, image, **fields):
    return server.post(f"/v1/models/{model}/functions/predict", files={"image": image}, data=fields)


def predict(server, model, image, **fields):
    reply = post(server, model, image, **fields)
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs"]["result"]


def paddlex(server, path, image, **fields):
    reply = server.post(path, {"image": base64.b64encode(image).decode(), **fields}).json()
    assert (reply["errorCode"], reply["errorMsg"]) == (0, "Success")
    return reply["result"]


def command(*arguments):
    words = [sys.executable, "-m", "jitserve", "predict", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("name", references.PHOTOS)
def test_picodet_finds_what_paddle_finds_by_its_toolkit_s_steps(server, name):
    found = predict(server, "picodet", photo(name), threshold=0.3)
    expected = np.array(sorted(EXPECTED["detections"][name], key=lambda row: -row[1]))
    assert [each["id"] for each in found] == expected[:, 0].tolist()
    assert_allclose([each["score"] for each in found], expected[:, 1], atol=0.002)
    assert_allclose([each["box"] for each in found], expected[:, 2:], atol=0.2)


def test_boxes_are_in_the_pixels_of_the_photo_as_it_is_shown(server):
    upright = np.asarray(Image.open(io.BytesIO(photo("motorcycle_left.png"))))
    exif = Image.Exif()
    exif[0x0112] = 6
    (found,) = predict(server, "picodet", encoded(np.rot90(upright), exif=exif))
    assert found == predict(server, "picodet", encoded(upright))[0]
    assert found["label"] == "motorcycle"


def test_the_client_calls_a_task_and_reads_its_labels(server):
    with jitserve.Client(server.url, "colours") as client:
        assert client.attributes == {"labels": ["red", "green", "蓝"]}
        (result,) = client.function("predict")(encoded(BLUE), 2)
    assert [(each["label"], each["score"]) for each in result] == [("蓝", 1), ("red", 0)]


def test_concurrent_calls_get_their_own_answers_from_a_layer_that_batches(server):
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda each: predict(server, "colours", encoded(each)), [RED, BLUE] * 8)
        assert [result[0]["id"] for result in results] == [0, 2] * 8
    assert server.get("/v1/models/colours").json()["functions"]["forward"]["batching"]["enabled"]


@pytest.mark.parametrize("kind", ["TIFF", "PDF"])
def test_of_several_pages_one_must_be_picked(server, kind):
    refusal = post(server, "colours", two_pages(kind))
    assert refusal.status_code == 400 and "pages=0" in refusal.text
    assert predict(server, "colours", two_pages(kind), pages=1)[0]["id"] == 2
    inputs = {"image": base64.b64encode(two_pages(kind)).decode(), "pages": 1}
    reply = server.post("/v1/models/regions/functions/predict", {"inputs": inputs})
    assert reply.json()["outputs"]["result"]["classes"][0]["id"] == 2


def test_saved_functions_serve_beside_a_refused_task_and_win_a_clash(server):
    refusal = post(server, "refused", encoded(RED))
    assert refusal.status_code == 404 and "Sharpen" in refusal.text
    assert server.call("refused", "forward", np.ones((1, 3, 4, 4)))[0].tolist() == [[1, 1, 1]]
    assert server.call("clash", "predict", np.ones((1, 1)))[0].tolist() == [[2]]


def test_the_start_up_line_and_the_docs_offer_an_upload(server):
    assert "/functions/predict -F image=@FILE" in server.log
    operation = server.get("/openapi.json").json()["paths"]["/v1/models/picodet/functions/predict"]
    assert next(iter(operation["post"]["requestBody"]["content"])) == "multipart/form-data"


def test_paddlex_s_routes_answer_in_their_own_form(server):
    result = paddlex(server, "/image-classification", encoded(BLUE))  # OCR's part is no rival.
    assert result["categories"][0] == {"id": 2, "name": "蓝", "score": 1}
    assert len(result["categories"]) == 3
    assert Image.open(io.BytesIO(base64.b64decode(result["image"]))).size == (30, 20)

    cat = photo("chelsea.png")
    result = paddlex(server, "/object-detection", cat, threshold={"27": 0.4}, visualize=False)
    assert [each["categoryName"] for each in result.pop("detectedObjects")] == ["cat", "tie"]
    assert result == {}

    path = "/v1/models/regions/semantic-segmentation"
    for options in ({}, {"targetSize": [120, 40]}, {"targetSize": -1}):
        result = paddlex(server, path, encoded(HALVES), **options)
        assert (result["size"], result["labelMap"]) == ([20, 60], ([0] * 30 + [2] * 30) * 20)
    assert "'target_size' is 0" in post(server, "regions", encoded(RED), target_size=0).text
    assert "Sharpen" in server.post("/ocr", {"file": "AAAA"}).json()["errorMsg"]
    assert server.post("/object-detection", {"image": "AAAA"}).json()["errorCode"] == 422


def test_inspect_names_the_task_or_says_why_there_is_none(models):
    for model, words in (("colours", "has the task classification"), ("refused", "Sharpen")):
        result = CliRunner().invoke(app, ["inspect", str(models / model)])
        assert result.exit_code == 0 and words in result.output


def test_predict_works_through_folders_and_pages_despite_a_bad_file(models, tmp_path):
    (tmp_path / "more").mkdir()
    files = {"a.PNG": encoded(RED), "b.png": b"junk", "more/a.png": encoded(BLUE)}
    for name, content in (files | {"c.pdf": two_pages("PDF"), "notes.txt": b"x"}).items():
        (tmp_path / name).write_bytes(content)
    done = command(models / "colours", tmp_path, "--json", "--draw", tmp_path / "out")
    first, bad, *others = json.loads(done.stdout)
    assert [(each["page"], each["result"][0]["id"]) for each in (first, *others)] == [
        *((0, 0), (0, 0), (1, 2), (0, 2))
    ]
    assert done.returncode == 1 and "not an image" in bad["error"] and "b.png" in done.stderr
    drawn = {path.name.removesuffix(".drawn.jpg") for path in (tmp_path / "out").iterdir()}
    assert drawn == {"a", "a (2)", "c-0", "c-1"}


@pytest.mark.slow
def test_predict_never_answers_with_a_part_of_an_ocr_that_is_broken(models, tmp_path):
    shutil.copytree(models / "textline_ori", tmp_path / "textline_ori")
    shutil.copytree(models / "refused", tmp_path / "rec")
    (tmp_path / "a.png").write_bytes(encoded(RED))
    done = command(tmp_path, tmp_path / "a.png")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Sharpen" in done.stderr and "--model: textline_ori" in done.stderr


@pytest.mark.slow
def test_without_a_server_the_parent_s_memory_is_not_counted(models):
    script = f"""
from jitserve.cli.fetching import opened
from jitserve.server.local import LocalServer
from jitserve.settings import Settings
from jitserve_engines.runtime import ledger
budgets, install = [], ledger.install
ledger.install = lambda budget: (budgets.append(budget), install(budget))
LocalServer(opened({str(models / "colours")!r}), Settings(max_memory="4GiB"))
print(budgets[0].used - budgets[0].own_used - budgets[0].unmapped_bytes, flush=True)
__import__("os")._exit(0)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "0"


@pytest.mark.parametrize(
    "result",
    [
        [{"id": 1, "label": "表格\n\0", "score": 0.9, "box": [-5, 5, 150, 60]}],
        [{"text": "", "box": [[0, 60], [150, 60], [150, 70], [0, 70]], "score": 1, "page": 0}],
        {"html": "", "cells": [{"box": [0, 0, 150, 60]}]},
        {"width": 1, "height": 1, "classes": [], "mask": to_png(np.uint8([[3]]))},
        [{"id": 0, "box": [0, 0, 200, 100], "mask": to_png(np.ones((100, 200), np.uint8))}],
    ],
    ids=["box", "line", "table", "classes", "object's mask"],
)
def test_each_form_of_result_is_drawn_where_it_lies_on_a_reduced_page(result):
    plain = json.loads(json.dumps(result, default=lambda png: base64.b64encode(png).decode()))
    page = Page(0, np.full((50, 100, 3), 255, np.uint8), (200, 100))
    assert draw(page, plain).getpixel((70, 30)) != (255, 255, 255)


@pytest.mark.slow
def test_pp_lcnet_gives_paddle_s_classes(tmp_path):
    photos = [published("photos") / name for name in references.PHOTOS]
    done = command(references.classifier(tmp_path / "model"), *photos, "--json", "--top-k", 3)
    found = [[(c["id"], c["score"]) for c in each["result"]] for each in json.loads(done.stdout)]
    assert_allclose(found, list(EXPECTED["classes"].values()), atol=0.002)
    assert json.loads(done.stdout)[2]["result"][0]["label"] == "espresso"


@pytest.mark.slow
def test_a_picodet_without_post_processing_finds_a_page_s_table_and_figure(tmp_path):
    page = Image.new("RGB", (850, 1100), "white")
    page.paste(Image.open(published("photos") / "coffee.png"), (120, 100))
    page.paste(Image.open(references.TABLE), (200, 700))
    page.save(tmp_path / "page.png")
    done = command(references.layout_detector(tmp_path / "model"), tmp_path / "page.png")
    lines = [line.split("  ") for line in done.stdout.splitlines()]
    boxes = {label: json.loads(box) for _, label, box in lines}
    expected = [[120, 100, 720, 500], [200, 700, 651, 877]]
    assert_allclose([boxes["figure"], boxes["table"]], expected, atol=15)


@pytest.mark.slow
def test_slanet_gives_paddle_s_cells(tmp_path):
    done = command(references.table_reader(tmp_path / "model"), references.TABLE, "--json")
    table = json.loads(done.stdout)[0]["result"]
    row = f"<tr>{'<td></td>' * references.COLUMNS}</tr>"
    assert table["html"].count(row) == references.ROWS and table["complete"]
    expected = np.clip(EXPECTED["cells"], 0, Image.open(references.TABLE).size * 2)
    assert_allclose([cell["box"] for cell in table["cells"]], expected, atol=0.1)
