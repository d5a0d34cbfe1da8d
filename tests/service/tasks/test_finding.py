"""Which task a folder has, and how its files are read."""

import dataclasses
import pickle
import sys

import numpy as np
import pytest

from jitserve.repository.scanning.fingerprint import fingerprint
from jitserve.tasks.errors import TaskError
from jitserve.tasks.registry import find_task
from jitserve.tasks.yaml_reading import parse_yaml
from jitserve_engines.errors import LoadError
from tests.service.tasks.stand_ins import StandIn
from tests.service.tasks.text_models import write

SCORES = [np.float32([[0.1, 0.7, 0.2]])]
YML = """\
PreProcess:
  transform_ops:
  - ResizeImage: {size: 8}
  - NormalizeImage: {scale: 1./255., order: ''}
  - ToCHWImage:
PostProcess:
  Topk: {topk: 2, label_list: [no, 007, 猫]}
"""
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def labels_of(found):
    return {each.name: each.value for each in found.task.attributes}.get("labels")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_yml_is_read_however_it_was_saved_and_labels_keep_their_spelling(tmp_path, encoding):
    (tmp_path / "inference.yaml").write_text(YML, encoding, newline="\r\n")
    assert labels_of(StandIn(tmp_path, None, SCORES).found) == ["no", "007", "猫"]


def test_aliases_merges_and_nulls_are_followed():
    parsed = parse_yaml("a: &a {x: 1, y: ~}\nb: {x: 2, <<: *a}\nc: !!python/tuple [1, '']", "f")
    assert parsed == {"a": {"x": "1", "y": None}, "b": {"x": "2", "y": None}, "c": ["1", ""]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LAUGHS, "more than 500,000 values"),
        ("a: " + "[" * 50 + "]" * 50, "nests more than"),
        ("a: &a [*a]", "alias"),
        ("a: !!python/object/apply:print [x]", "only plain data"),
        ("a: [1\nb: 2", "line 2"),
        ("a: 1\n---\nb: 2", "several documents"),
        ("words", "holds no settings"),
    ],
    ids=lambda value: value[:20],
)
def test_a_yml_that_is_not_plain_bounded_data_is_refused(text, cause):
    with pytest.raises(TaskError, match=cause):
        parse_yaml(text, "inference.yml")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("ResizeImage", "RandAugment", "not understood: RandAugment"),
        ("size: 8", "size: 8, flip: true", "ResizeImage.flip is not understood"),
        ("size: 8", "size: 99999", "ResizeImage.size"),
        ("size: 8", "size: 8, interpolation: random", "no interpolation 'random'"),
        ("1./255.", "print(1)", "NormalizeImage.scale"),
        ("1./255.", "1/0", "divides by zero"),
        ("order: ''", "std: 0", "NormalizeImage.std"),
        ("  - ToCHWImage:\n", "", "make [1, 8, 8, 3]"),
        (", 猫", "", "2 labels for 3 classes"),
        ("Topk", "ThreshOutput", "ThreshOutput"),
        ("PostProcess:", "PostProcess:\n  Binarize:", "Binarize is not understood"),
        ("PreProcess", "#" * (4 << 20) + "\nPreProcess", "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, old, new, cause):
    found = StandIn(tmp_path, YML.replace(old, new), SCORES).found
    assert cause in found.refusal
    assert found.name is None and not found.task.functions


def test_the_settings_name_a_task_or_turn_it_off(tmp_path):
    assert StandIn(tmp_path, None, SCORES).found.name is None
    assert StandIn(tmp_path, None, SCORES, task="Classification").found.name == "classification"
    assert StandIn(tmp_path, YML, SCORES, task="none").found.name is None
    with pytest.raises(LoadError, match=r"no task 'dance'.*classification"):
        StandIn(tmp_path, YML, SCORES, task="dance")


def test_a_missing_extra_is_named_with_its_command(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "jitserve.tasks.vision.classification", raising=False)
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert "pip install '.[vision]'" in StandIn(tmp_path, YML, SCORES).found.refusal


def test_another_worker_builds_the_same_task_after_the_files_changed(tmp_path):
    first = StandIn(tmp_path, YML, SCORES)
    (tmp_path / "infer_cfg.yml").unlink()
    (tmp_path / "inference.yml").write_text("Deploy:")
    files = pickle.loads(pickle.dumps(first.materials.files))
    later = find_task(dataclasses.replace(first.materials, files=files))
    assert labels_of(later) == labels_of(first.found) == ["no", "007", "猫"]


@pytest.mark.parametrize("name", ["1/inference.yml", "1/labels.txt", "deploy.yaml"])
def test_a_task_s_files_are_part_of_the_version(tmp_path, name):
    (tmp_path / "1").mkdir()
    before = fingerprint(tmp_path / "1", None)
    (tmp_path / name).write_text("x")
    assert fingerprint(tmp_path / "1", None) != before


@pytest.mark.parametrize("name", ["birds.txt", "lists/birds.csv", "../utils/label_list.txt"])
def test_the_labels_that_a_yml_names_are_part_of_the_version(tmp_path, name):
    folder = tmp_path / "model"
    yml = YML.replace("label_list: [no, 007, 猫]", f"class_id_map_file: {name}")
    write(folder, {"inference.yml": yml.encode(), name: b"a\nb\nc"})
    before = fingerprint(folder, None)
    write(folder, {"notes.txt": b"unrelated"})
    assert fingerprint(folder, None) == before
    write(folder, {name: b"wren\nb\nc"})
    assert fingerprint(folder, None) != before
    assert labels_of(StandIn(folder, None, SCORES).found) == ["wren", "b", "c"]


@pytest.mark.parametrize(
    "text", ["0 a\n1 b, c\n2 d", "\ufeff2\td\r\n\r\n0\ta\r\n1\tb, c\r\n", "a\nb, c\nd\n\n"]
)
def test_labels_come_from_a_file_with_or_without_ids(tmp_path, text):
    (tmp_path / "names.txt").write_text(text, "utf-8")
    yml = YML.replace("label_list: [no, 007, 猫]", r"class_id_map_file: ..\utils\names.txt")
    assert labels_of(StandIn(tmp_path, yml, SCORES).found) == ["a", "b, c", "d"]


def test_a_yml_shows_no_other_file_as_labels(tmp_path):
    (tmp_path / "notes.txt").write_text("a\nb\nc")
    (folder := tmp_path / "model").mkdir()
    for path in ("../notes.txt", tmp_path / "notes.txt"):
        yml = YML.replace("label_list: [no, 007, 猫]", f"class_id_map_file: {path}")
        found = StandIn(folder, yml, SCORES).found
        assert (found.name, labels_of(found)) == ("classification", None)
