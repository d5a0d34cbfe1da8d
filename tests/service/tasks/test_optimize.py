"""`jitserve optimize` on a user's own images and texts."""

import base64
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import jitserve
from jitserve.cli.optimizing import report
from jitserve.cli.optimizing.measures import MEASURES
from jitserve.cli.optimizing.pipeline import open_pipeline
from jitserve.cli.optimizing.samples import are_for_a_task, read_queries, read_texts
from tests import pages
from tests.engines.tools.test_optimize import optimize
from tests.onnx_models import save
from tests.published import published
from tests.service.tasks import text_models
from tests.service.tasks.stand_ins import COLOURS, colour_classifier, encoded

RED = np.full((8, 8, 3), (200, 30, 10), np.uint8)


@pytest.fixture
def photos(tmp_path):
    """Twelve, with a copy of one and a file of labels."""
    folder, random = tmp_path / "photos", np.random.default_rng(0)
    (folder / "more").mkdir(parents=True)
    for number in range(12):
        colour = random.integers(0, 100, 3) + 150 * (np.arange(3) == number % 3)
        Image.new("RGB", (8, 8), tuple(colour)).save(folder / f"{number:02}.PNG")
    (folder / "more/copy.png").write_bytes((folder / "00.PNG").read_bytes())
    (folder / "labels.json").write_text("{}")
    return folder


def text_model(folder, output):
    random = np.random.default_rng(0)
    table, weight = (random.normal(size=(rows, 8)).astype("float32") for rows in (12, 8))

    def build(g):
        states = g.op("Gather", table, g.input("input_ids", "int64", [-1, -1])) @ weight
        scores = g.op("Flatten", g.op("ReduceSum", states, np.int64([1, 2])))
        g.output(output, scores * np.float32(0.2) if output == "logits" else states)

    pooling = {"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}
    text_models.hub_folder(folder, {"modules.json": text_models.modules("2_Normalize"), **pooling})
    save(folder / "onnx/model.onnx", build)
    return folder


def answer(folder, function, **arguments):
    return open_pipeline(folder).run(function, arguments, {})


def test_a_classifier_is_calibrated_on_images_and_its_copy_has_the_task(photos, tmp_path):
    out = tmp_path / "out"
    result = optimize(colour_classifier(tmp_path / "colours"), out, "int8", "--samples", photos)
    assert re.search(r"colours +9 .* 1 of 1 ops in int8", result.output), result.exception
    assert "on 3 images that calibration did not see" in result.output
    assert "3 of 3 best classes are the same" in result.output
    assert re.search(r"processor time for each: .* ms -> .* ms \(\d+\.\d+x\)", result.output)
    assert answer(out, "predict", image=encoded(RED))[0]["label"] == "red"
    assert jitserve.load(out).function("forward").traits.precision == "int8"


def test_what_only_the_unseen_images_show_fails_the_conversion(tmp_path):
    """The fourth is brighter than the others, so int8 clips its two best channels alike."""
    for number, colour in enumerate([(40, 9, 0), (0, 40, 9), (9, 0, 40), (200, 250, 0)]):
        Image.new("RGB", (8, 8), colour).save(tmp_path / f"{number}.png")
    materials, out = colour_classifier(tmp_path / "colours"), tmp_path / "out"
    result = optimize(materials, out, "int8", "--samples", tmp_path)
    assert isinstance(result.exception, jitserve.ToleranceError) and not out.exists()
    assert "best classes are the same" in result.output


def test_an_embedder_keeps_its_pooling_and_reports_the_true_cosine(tmp_path):
    materials, out = text_model(tmp_path / "model", "last_hidden_state"), tmp_path / "out"
    texts = ["cat dog", "tax law mat", "query : Cat", "dog tax"]
    (tmp_path / "texts.txt").write_text("\r\n\r\n".join([*texts, texts[0]]), "utf-16")
    result = optimize(materials, out, "int8", "--samples", tmp_path / "texts.txt")
    reported = float(re.search(r"cosine is (\S+) on average", result.output)[1])
    (old,), (new,) = (answer(each, "embed", texts=texts[3:]) for each in (materials, out))
    assert old != new and reported == pytest.approx(np.dot(old, new), abs=1e-4)
    assert (out / "1_Pooling/config.json").exists()


def test_a_reranker_is_calibrated_on_queries_with_their_texts(tmp_path):
    materials, out = text_model(tmp_path / "model", "logits"), tmp_path / "out"
    lines = [{"query": word, "texts": ["mat", "tax law"]} for word in ("cat", "dog", ":", "law")]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = optimize(materials, out, "int8", "--samples", tmp_path / "q.jsonl")
    assert "1 of 1 best texts are the same" in result.output, result.exception
    old, new = (answer(each, "rerank", **lines[0]) for each in (materials, out))
    assert [each["index"] for each in new] == [each["index"] for each in old]


def test_a_copy_made_without_images_has_the_task_too_and_replaces_no_file_unasked(tmp_path):
    yml = COLOURS.replace("label_list: [red, green, 蓝]", "class_id_map_file: ../labels.txt")
    materials, out = colour_classifier(tmp_path / "colours", yml), tmp_path / "repo/out"
    (tmp_path / "labels.txt").write_text("rot\ngrün\nblau", "utf-8")
    out.mkdir(parents=True)
    (out / "labels.txt").write_text("mine")
    assert "labels.txt exists" in str(optimize(materials, out, "fp32").exception)
    assert not optimize(materials, out, "fp32", "--overwrite").exit_code
    assert answer(out, "predict", image=encoded(RED))[0]["label"] == "rot"


def test_samples_that_cannot_serve_are_refused_with_the_reason(photos, tmp_path):
    colours, out = colour_classifier(tmp_path / "colours"), tmp_path / "out"
    plain = colour_classifier(tmp_path / "plain")
    (plain / "inference.yml").unlink()
    (tmp_path / "broken.jpg").write_text("no image")
    for materials, target, samples, reason in [
        (plain, out, photos, "it has none"),
        (colours, out, photos / "more", "got 1 different images, expected 4"),
        (colours, out, tmp_path / "broken.jpg", "broken.jpg: "),
        (colours, out, tmp_path / "fotos", "no such file or folder"),
        (colours, tmp_path / "out.onnx", photos, "Name a folder"),
        (tmp_path, out, photos, "holds several models"),
    ]:
        error = optimize(materials, target, "int8", "--samples", samples).exception
        assert isinstance(error, jitserve.InputError) and reason in str(error)
    assert not out.exists()


@pytest.mark.parametrize(
    ("read", "name", "content", "expected"),
    [
        (read_texts, "a.jsonl", '"x"\n{"text": "y"}', [{"texts": ["x"]}, {"texts": ["y"]}]),
        (read_queries, "a.tsv", "\ufeffq\tx\nq\ty\tx\n", [{"query": "q", "texts": ["x", "y"]}]),
        (read_texts, "a.jsonl", '"x"\n{"body": 1}', "line 2: expected a string"),
        (read_texts, "a.jsonl", "{", "line 1 is not JSON"),
        (read_queries, "a.txt", "only a text", "line 1: expected a query and its texts"),
    ],
)
def test_texts_are_read_as_people_save_them(read, name, content, expected, tmp_path):
    (tmp_path / name).write_text(content, "utf-8")
    if isinstance(expected, str):
        with pytest.raises(jitserve.InputError, match=expected):
            read([tmp_path])
    else:
        calls = [each.arguments() for each in read([tmp_path])]
        assert calls == [{**each, "truncate": True} for each in expected]


def test_a_note_beside_tensors_does_not_make_them_texts(tmp_path):
    (tmp_path / "README.txt").write_text("From March.")
    assert are_for_a_task([str(tmp_path)])
    (tmp_path / "call.json").write_text("[1]")
    assert not are_for_a_task([str(tmp_path)])


def box(left, score=0.9, kind=0):
    return {"id": kind, "score": score, "box": [left, 0, left + 10, 10]}


def mask(*ids):
    return {"mask": base64.b64encode(encoded(np.uint8([ids])))}


@pytest.mark.parametrize(
    ("task", "old", "new", "error"),
    [
        ("classification", [box(0, 0.9)], [box(0, 0.8)], 0.1),
        ("classification", [box(0, 0.5)], [box(0, 0.5, kind=1), box(0, 0.5)], 1),
        ("object_detection", [box(0), box(20)], [box(21), box(1)], 0),
        ("object_detection", [box(0), box(20)], [box(0), box(20, kind=1)], 2 / 3),
        ("object_detection", [box(0)], [box(0), box(1)], 0.5),
        ("object_detection", [box(0, 0.305), box(20, 0.2)], [box(0, 0.295)], 0.01),
        ("text_detection", [{"score": 1, "box": [[0, 0], [9, 0], [9, 3], [0, 3]]}], [], 1),
        ("segmentation", mask(0, 1, 1, 2), mask(0, 1, 2, 2), 0.25),
        ("table_structure", {"html": "a", "cells": []}, {"html": "b", "cells": []}, 1),
        ("text_recognition", {"text": "total 合计 12"}, {"text": "total 合汁 12"}, 0.25),
        ("ocr", [{"text": "a b"}, {"text": "c"}], [{"text": "c a b d"}], 0.25),
        ("embedding", [[2, 0]], [[0.6, 0.8]], 0.4),
    ],
)
def test_each_task_counts_what_its_user_would_notice(task, old, new, error):
    assert MEASURES[task].compare([(old, new)]).error == pytest.approx(error)


def test_samples_in_which_the_model_finds_nothing_prove_nothing():
    with pytest.raises(jitserve.InputError, match="finds no words"):
        MEASURES["ocr"].compare([([], [])])


@pytest.mark.parametrize(("after", "lacks_vnni"), [(0.5, True), (0.99, False), (1.4, True)])
def test_it_says_when_int8_gains_no_speed(after, lacks_vnni, monkeypatch, capsys):
    monkeypatch.setattr(report, "saturates", lambda: lacks_vnni)
    report.warn_if_no_faster("this task", 1.0, after, "int8")
    said = capsys.readouterr().out
    assert ("gains no speed" in said) == (after > 0.9)
    assert ("lacks VNNI" in said) == (after > 0.9 and lacks_vnni)


@pytest.mark.slow
def test_ocr_s_parts_are_calibrated_together_on_pages_and_still_read(serve, tmp_path):
    materials, out, folder = tmp_path / "models", tmp_path / "out", tmp_path / "pages"
    shutil.copytree(published("ppocrv4_det").parent, materials)
    shutil.copy(published("ppocr_alphabet"), materials)
    folder.mkdir()
    for number in range(4):
        pages.draw(pages.sentences(4, number, most_words=4), width=440).save(
            folder / f"{number}.png"
        )
    result = optimize(materials, out, "int8", "--samples", folder, "--tolerance", 0.5)
    assert "words are the same" in result.output and not result.exit_code, result.exception
    server, lines = serve(out), pages.sentences(3, seed=100, most_words=4)
    upload = {"image": pages.encoded(pages.draw(lines, width=440))}
    read = server.post("/v1/models/ocr/functions/read", files=upload).json()["outputs"]["result"]
    assert pages.accuracy(lines, [line["text"] for line in read]) > 0.95
    for part in ("det", "rec"):
        described = server.get(f"/v1/models/ch_PP-OCRv4_{part}_infer").json()
        assert described["functions"]["forward"]["precision"] == "int8"
