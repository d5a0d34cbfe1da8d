"""Which models and versions a path holds, and which step comes next."""

import os

import pytest

from jitserve.repository.copies import change_during_load
from jitserve.repository.plan import LoadVersion, RetireVersion, next_step
from jitserve.repository.scanning.scan import (
    Obstacle,
    Root,
    Scan,
    ScannedModel,
    ScannedVersion,
    scan,
)
from jitserve.repository.settings.model import ModelSettings, read_model_settings
from jitserve.repository.sources.registry import open_source
from jitserve.repository.watch import Settling
from jitserve.settings import SourceSettings
from jitserve_engines.errors import LoadError
from tests.layers import LAYERS
from tests.layouts import unpack_layout
from tests.onnx_models import adder


def versions(*paths):
    found = scan([open_source(str(path), SourceSettings()).root for path in paths])
    return {name: sorted(model.versions) for name, model in found.models.items()}


def test_a_model_is_named_after_its_folder_or_stem_or_outright(tmp_path):
    folder = adder(tmp_path / "a=b", 1, "my.net.onnx")
    assert versions(folder) == versions(tmp_path) == {"a=b": [1]}
    assert versions(folder / "my.net.onnx") == versions(folder / "my.net") == {"my.net": [1]}
    assert versions(f"other={folder}") == {"other": [1]}
    assert versions(LAYERS / "paddle2/multi_combined/model") == {"model": [1]}


def test_numbered_folders_win_over_loose_files_and_the_rest_is_ignored(tmp_path):
    for folder in ("m", "m/2", "m/10", "m/.3", ".hidden"):
        adder(tmp_path / folder, 1)
    for folder in ("m/11", "notes"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "config.json").write_text("{}")
    assert versions(tmp_path) == versions(tmp_path / "m") == {"m": [2, 10]}


def test_a_change_to_the_files_that_paddle_2_nests_is_seen(tmp_path):
    folder = unpack_layout("paddle2/before_forward", tmp_path)
    scanned = scan([Root(folder)]).models[folder.name].versions[1]
    assert change_during_load(scanned, any_file=False) is None
    next(folder.rglob("*.meta")).write_bytes(b"")
    assert ".meta changed" in change_during_load(scanned, any_file=False).reason


def test_a_stray_file_at_the_top_of_a_repository_hides_no_model(tmp_path):
    adder(tmp_path / "m", 1)
    (tmp_path / "model.pdiparams").touch()
    first = scan([Root(tmp_path)])
    adder(tmp_path, 1, "export.onnx")
    adder(tmp_path / "2024", 1)
    second = scan([Root(tmp_path)], repositories=first.repositories)
    assert list(first.models) == list(second.models) == ["m"]
    assert f"{tmp_path} is a repository, so a layer at its top is not served." in second.skipped


def test_unrelated_files_are_no_change_and_any_folder_name_becomes_text(tmp_path):
    folder = adder(tmp_path / os.fsdecode("模型文件".encode("gbk")), 1)
    before = scan([Root(tmp_path)]).models
    for name in ("notes.txt", "requests.csv", "server.log", "vdlrecords.1"):
        (folder / name).touch()
    assert scan([Root(tmp_path)]).models == before
    assert min(before).isprintable()


def test_a_folder_that_cannot_be_read_is_a_failing_model_and_not_an_absent_one(
    tmp_path, monkeypatch
):
    for folder in ("a", "b/1", "b/2", "lost+found"):
        adder(tmp_path / folder, 1)

    def scandir(path, scandir=os.scandir):  # Permissions would not stop root.
        if os.fspath(path).endswith(("/a", "/2", "found")):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert versions(tmp_path) == {"a": [1], "b": [1, 2]}


def test_two_models_with_one_name_clash(tmp_path):
    roots = [Root(adder(tmp_path / parent / "m", 1)) for parent in "ab"]
    assert "two models are named 'm'" in scan(roots).clashes[0]
    assert not scan([roots[0], Root(tmp_path / "a")]).clashes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_function_settings_override_the_models(tmp_path, encoding):
    text = 'engines = 3\r\nversions = "2"\r\n[functions.f]\r\nbatching = false\r\n'
    (tmp_path / "jitserve.toml").write_bytes(text.encode(encoding))
    settings = read_model_settings(tmp_path)
    f, g = settings.for_function("f"), settings.for_function("g")
    assert (settings.versions, f.engines, f.batching, g.batching) == ([2], 3, False, "auto")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("engine = 2", "unknown key 'engine'"),
        ("[functions.f]\nprefix = 'a'", "unknown key 'functions.f.prefix'"),
        ("engines = 0", "'engines' is 0"),
        ("batching = 'yes'", "true, false or"),
        ("keep = 2\nversions = [1]", "both"),
        ("keep =", "line 1|end of document"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, text, message):
    (tmp_path / "jitserve.toml").write_text(text)
    with pytest.raises(LoadError, match=message):
        read_model_settings(tmp_path)


def scanned(number, stamp=0):
    return ScannedVersion(number, None, ModelSettings(), frozenset([stamp]))


def model(*versions, **settings):
    return ScannedModel("m", LAYERS, {s.number: s for s in versions}, ModelSettings(**settings))


ONE, TWO, NEW_ONE = scanned(1), scanned(2), scanned(1, stamp=1)


@pytest.mark.parametrize(
    ("files", "loaded", "failed", "step"),
    [
        (model(ONE, TWO), [], [], LoadVersion(TWO)),
        (model(ONE, TWO), [], [TWO], LoadVersion(ONE)),
        (model(ONE, TWO), [ONE], [], LoadVersion(TWO)),
        (model(ONE, TWO), [ONE, TWO], [], RetireVersion(1)),
        (model(ONE, TWO), [ONE], [TWO], None),
        (model(TWO), [ONE], [TWO], None),
        (model(ONE), [TWO], [], LoadVersion(ONE)),
        (model(NEW_ONE), [ONE], [], LoadVersion(NEW_ONE)),
        (model(NEW_ONE), [ONE], [NEW_ONE], None),
        (model(ONE, TWO, keep=2), [TWO], [], LoadVersion(ONE)),
        (model(ONE, TWO, versions=[1]), [ONE, TWO], [], RetireVersion(2)),
        (model(ONE, TWO, versions=[7]), [TWO], [], None),
        (ScannedModel("m", LAYERS, obstacle=Obstacle("bad settings")), [ONE], [], None),
        (None, [ONE], [], RetireVersion(1)),
    ],
)
def test_the_plan_never_gives_up_a_working_version_for_nothing(files, loaded, failed, step):
    assert next_step(files, {each.number: each for each in loaded}, failed) == step


def test_a_change_counts_only_once_it_has_settled():
    settling, known = Settling(), {"m": model(ONE)}

    def settled(found, now, unreadable=()):
        return settling.settled(known, Scan(found, dict.fromkeys(unreadable, ""), ()), now)

    assert settled({"m": model(NEW_ONE)}, 0) == settled({"m": model(TWO)}, 5) == {}
    assert settled({"m": model(TWO)}, 6) == {"m": model(TWO)}
    assert settled({}, 7, [LAYERS]) == settled({}, 9, [LAYERS]) == settled({}, 10) == {}
    assert settled({}, 11) == {"m": None}
