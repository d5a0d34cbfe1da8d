"""Which models are OCR's parts, and how `ocr` follows them. The layers are tiny stand-ins."""

import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

from jitserve.repository.scanning.scan import Root, scan
from jitserve_engines.errors import LoadError
from tests.pages import encoded
from tests.service.functions.folders import result, route
from tests.service.tasks.stand_ins import StandIn, noise
from tests.serving import Server, wait_until

MAP, STEPS, TWO = np.zeros((1, 1, 32, 32), "f"), np.zeros((1, 40, 5), "f"), np.zeros((1, 2), "f")


def stand_in(folder, output, settings=None, **options):
    folder.mkdir(exist_ok=True)
    return StandIn(folder, settings, [output], file="inference.yml", **options)


@pytest.mark.parametrize(
    ("name", "output", "role"),
    [
        ("ch_PP-OCRv3_det_infer", MAP, "detector"),
        ("en_PP-OCRv4_REC", STEPS, "recognizer"),
        ("ch_ppocr_mobile_v2.0_cls_infer", TWO, "line_orientation"),
        ("PP-LCNet_x1_0_doc_ori", np.zeros((1, 4), "f"), "page_orientation"),
        ("face_det", np.zeros((100, 6), "f"), None),
        ("face_rec", np.zeros((1, 512), "f"), None),
        ("detail", MAP, None),
    ],
)
def test_without_a_yml_a_part_is_known_by_name_and_signature(tmp_path, name, output, role):
    (tmp_path / "keys.txt").write_text("a\nb\nc\n")
    found = stand_in(tmp_path / name, output).found
    assert (found.task.role, found.refusal) == (role, None)


def alphabet_of(folder, settings=None):
    return stand_in(folder, STEPS, settings).found.task.attributes[0].value


@pytest.mark.parametrize("text", ["\u3000\n\x85\nc", "\ufeff\u3000\r\n\x85\r\nc\r\n\r\n"])
def test_a_dictionary_is_read_however_it_was_saved(tmp_path, text):
    (tmp_path / "my_dict.txt").write_bytes(text.encode())
    (tmp_path / "other_dict.txt").write_text("x\n")
    assert alphabet_of(tmp_path / "rec") == ["\u3000", "\x85", "c"]


def test_a_ymls_alphabet_stays_text(tmp_path):
    settings = "PostProcess:\n  name: CTCLabelDecode\n  character_dict:\n  - '1'\n  - n\n  - '~'\n"
    assert alphabet_of(tmp_path / "any", settings) == ["1", "n", "~"]


def test_an_alphabet_that_does_not_fit_fails_the_load_with_both_counts(tmp_path):
    (tmp_path / "keys.txt").write_text("\n".join("abcdefg"))
    with pytest.raises(LoadError, match=r"has 5 classes.* there are 7 in .*keys\.txt"):
        alphabet_of(tmp_path / "rec")


def test_two_dictionaries_that_fit_are_told_apart_by_name_or_refused(tmp_path):
    (tmp_path / "en_dict.txt").write_text("a\nb\nc")
    (tmp_path / "ka_dict.txt").write_text("x\ny\nz")
    assert alphabet_of(tmp_path / "ka_rec") == ["x", "y", "z"]
    with pytest.raises(LoadError, match="several dictionaries"):
        alphabet_of(tmp_path / "rec")


def test_without_an_alphabet_the_layer_still_serves(tmp_path):
    assert "no alphabet" in stand_in(tmp_path / "rec", STEPS).found.refusal


@pytest.mark.parametrize(
    ("name", "fed"), [("PP-OCRv5_mobile_det", (480, 960)), ("another", (992, 1984))]
)
def test_a_detector_takes_resize_long_as_paddlex_does(tmp_path, name, fed):
    steps = [{"DecodeImage": {"img_mode": "BGR"}}, {"DetResizeForTest": {"resize_long": 960}}]
    settings = {
        "Global": {"model_name": name},
        "PreProcess": {"transform_ops": [*steps, {"NormalizeImage": None}, {"ToCHWImage": None}]},
        "PostProcess": {"name": "DBPostProcess"},
    }
    detector = stand_in(tmp_path, MAP, settings)
    detector.predict(np.broadcast_to(np.uint8([255, 0, 0]), (1000, 1990, 3)))
    assert detector.fed_pixels.shape[:2] == fed
    blue_green_red = (np.array([0, 0, 1]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(detector.fed_pixels[0, 0], blue_green_red, rtol=1e-5)


def test_a_recogniser_pads_to_its_published_width(tmp_path):
    (tmp_path / "keys.txt").write_text("a\nb\nc")
    chances = np.eye(5, dtype="f")[[[1, 1, 0, 1, 4, 2]]]
    recognizer = stand_in(tmp_path / "rec", chances)
    assert recognizer.predict(noise(100, 24)) == {"text": "aa b", "score": 1}
    assert recognizer.fed_pixels.shape == (48, 320, 3)
    assert recognizer.fed_pixels[:, 199].any() and not recognizer.fed_pixels[:, 200:].any()


DETECTOR = """g (float[n, 3, h, w] x) => (float[n, 1, h, w] y) {
    grey = ReduceMean <axes = [1]> (x)  dark = Neg (grey)  y = Sigmoid (dark) }"""
# It declares PaddleOCR 2's placeholder, and reads the first letter at every step.
RECOGNIZER = """g (float[n, 3, 32, 100] x) => (float[n, 25, 3] y)
    <float[3, 3] zeros = {0, 0, 0, 0, 0, 0, 0, 0, 0}, float[3] first = {0, 1, 0}> {
    pooled = AveragePool <kernel_shape = [32, 4], strides = [32, 4]> (x)
    flat = ReduceMean <axes = [2], keepdims = 0> (pooled)
    steps = Transpose <perm = [0, 2, 1]> (flat)
    nothing = MatMul (steps, zeros)  y = Add (nothing, first) }"""


def save(file, graph, letter=None):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13]> {graph}')
    onnx.helper.set_model_props(model, {"character": letter} if letter else {})
    file.parent.mkdir(exist_ok=True)
    onnx.save(model, file)


def test_onnx_files_side_by_side_are_each_a_model(tmp_path):
    names = {"PP-OCRv6_det_small", "PP-OCRv6_rec_small", "ch_ppocr_mobile_v2.0_cls_mobile"}
    for name in names:
        save(tmp_path / f"{name}.onnx", DETECTOR)
    assert scan([Root(tmp_path)]).models.keys() == names


@pytest.mark.parametrize(
    ("name", "settings", "code", "is_served"),
    [
        ("ocr", "timeout = 600", False, True),
        ("english", 'recogniser = "en_rec"', False, True),
        ("english", "timeout = 600", False, False),
        ("ocr", "engines = 4", True, False),
    ],
)
def test_settings_alone_can_make_an_ocr_model(tmp_path, name, settings, code, is_served):
    (tmp_path / name).mkdir()
    (tmp_path / name / "jitserve.toml").write_text(settings)
    if code:
        (tmp_path / name / "functions.py").touch()
    found = scan([Root(tmp_path)]).models.values()
    assert [model.settings.task for model in found] == ["ocr"] * is_served


@pytest.mark.slow
def test_ocr_follows_its_parts(tmp_path):
    save(tmp_path / "det" / "m.onnx", DETECTOR)
    save(tmp_path / "rec" / "m.onnx", RECOGNIZER, "a")
    page = Image.new("RGB", (200, 80), "white")
    page.paste("black", (20, 30, 180, 45))

    def read():
        return server.post(route("ocr.read"), files={"image": encoded(page)})

    def reads(letter):
        return (reply := read()).is_success and [each["text"] for each in result(reply)] == [letter]

    def change(model, how):
        key = {"Authorization": "Bearer admin"}
        server.post(f"/v2/repository/models/{model}/{how}", headers=key).raise_for_status()

    with Server(
        tmp_path, "--watch", "--workers", 2, env={"JITSERVE_ADMIN_KEYS": "admin"}
    ) as server:
        assert reads("a")
        assert (
            server.get("/v1/models/rec").json()["functions"]["forward"]["inputs"][0]["shape"][3]
            == -1
        )

        change("det", "unload")
        assert (read().status_code, "'det', is unloaded" in read().text) == (503, True)
        assert not server.get("/v2/models/ocr/ready").is_success
        change("det", "load")
        assert reads("a")

        save(tmp_path / "rec" / "m.onnx", RECOGNIZER, "b")
        wait_until(lambda: reads("b"))

        save(tmp_path / "other_rec" / "m.onnx", RECOGNIZER, "c")
        server.wait_for_log("several parts for one: det, other_rec, rec")
        wait_until(lambda: read().status_code == 404)
        assert "Name a `detector` and a `recognizer`" in read().text

        (tmp_path / "ocr").mkdir()
        (tmp_path / "ocr" / "jitserve.toml").write_text('recognizer = "other_rec"')
        wait_until(lambda: reads("c"))

        shutil.rmtree(tmp_path / "other_rec")
        wait_until(lambda: "'other_rec' is no recognizer" in read().text)
        shutil.rmtree(tmp_path / "ocr")
        wait_until(lambda: reads("b"))

        shutil.rmtree(tmp_path / "rec")
        save(tmp_path / "new_rec" / "m.onnx", RECOGNIZER)
        wait_until(lambda: "new_rec has no task" in read().text and "no alphabet" in read().text)
