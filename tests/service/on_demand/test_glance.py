"""What lets `--watch` leave out a scan of a large repository."""

import shutil

import pytest

from jitserve.repository.scanning import glance
from jitserve.repository.scanning.scan import Root, scan
from tests import onnx_models
from tests.serving import wait_until

CHANGES = {
    "new model": lambda root: onnx_models.adder(root / "new", 1),
    "new version": lambda root: onnx_models.adder(root / "m/2", 1),
    "overwritten": lambda root: (root / "m/1/model.onnx").write_bytes(b"other"),
    "settings": lambda root: (root / "m/jitserve.toml").write_text("keep = 22"),
    "removed": lambda root: shutil.rmtree(root / "m"),
}


@pytest.fixture
def root(tmp_path):
    onnx_models.adder(tmp_path / "m/1", 1)
    (tmp_path / "m/jitserve.toml").write_text("keep = 2")
    (log := tmp_path / "m/train.log").write_text("")
    made_at = log.stat().st_ctime_ns
    wait_until(lambda: log.touch() or log.stat().st_ctime_ns > made_at, "the files' clock to tick")
    return tmp_path


@pytest.mark.parametrize("change", CHANGES)
def test_it_holds_until_something_changes(root, change, monkeypatch):
    monkeypatch.setattr(glance, "_CLOCK_TICK_NS", 0)
    taken = glance.Glance([root], scan([Root(root)]))
    (root / "m/train.log").write_text("more")
    assert taken.still_holds()
    CHANGES[change](root)
    assert not taken.still_holds()


def test_it_does_not_vouch_for_files_whose_next_change_might_get_the_same_time(root, monkeypatch):
    monkeypatch.setattr(glance, "_CLOCK_TICK_NS", 10**12)
    assert not glance.Glance([root], scan([Root(root)])).still_holds()


@pytest.mark.parametrize("change", CHANGES)
def test_many_paths_are_looked_at_in_turn_and_a_new_model_at_once(root, change, monkeypatch):
    monkeypatch.setattr(glance, "_CLOCK_TICK_NS", 0)
    monkeypatch.setattr(glance, "_PATHS_A_LOOK", 1)
    taken = glance.Glance([root], scan([Root(root)]))
    assert all(taken.still_holds() for _ in range(13))
    CHANGES[change](root)
    looks = 1 if change == "new model" else glance._MOST_LOOKS
    assert not all(taken.still_holds() for _ in range(looks))
