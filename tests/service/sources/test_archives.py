"""Archives: how they are named, and all that they may not do."""

import gzip
import os
import subprocess
import sys
import tarfile

import pytest
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from jitserve.repository.sources import unpacking
from jitserve_engines.errors import LoadError
from tests.layers import LAYERS, assert_matches, cases
from tests.service.sources.servers import amounts, fetched, files_of, opened, packed


def saved(path, data):
    path.write_bytes(data)
    return path


def linked(target, kind=tarfile.SYMTYPE):
    def change(member):
        member.type, member.linkname = kind, target

    return change


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "tar.xz", "zip"])
def test_a_published_archive_gives_paddles_answers_to_every_command(tmp_path, kind):
    layer = LAYERS / "paddle2/mlp"
    files = {**files_of(layer, "./mlp_infer/"), "._mlp_infer": b"x", "__MACOSX/a/b.onnx": b"x"}
    archive = saved(tmp_path / f"download.{kind.upper()}", packed(files, kind))
    assert "mlp_infer, version 1" in CliRunner().invoke(app, ["inspect", str(archive)]).stdout
    assert CliRunner().invoke(app, ["export", str(archive), str(tmp_path / "out")]).exit_code == 0
    function, inputs, expected = next(cases(layer))
    assert_matches(jitserve.load(tmp_path / "out").function(function)(*inputs), expected)


@pytest.mark.parametrize(
    ("names", "models"),
    [
        (["model.onnx"], {"pack": 1}),
        (["1/model.onnx", "2/model.onnx"], {"pack": 2}),
        (["m\\1\\model.onnx"], {"m": 1}),
        (["a/model.onnx", "b/3/model.onnx"], {"a": 1, "b": 2}),
        (["out/all/a/model.onnx", "out/all/b/model.onnx"], {"a": 1, "b": 2}),
    ],
)
def test_models_are_named_as_in_a_folder(tmp_path, adds, names, models):
    archive = saved(
        tmp_path / "pack.zip", packed(dict(zip(names, adds.values(), strict=False)), "zip")
    )
    assert amounts(fetched(archive)) == models
    if len(models) == 1:
        assert list(amounts(fetched(f"given={archive}"))) == ["given"]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_a_link_within_the_archive_becomes_a_copy(tmp_path, adds, kind):
    files = {"blob": adds[2], "model.onnx": linked("blob", kind)}
    source = fetched(saved(tmp_path / "m.tar", packed(files, "tar")))
    assert amounts(source) == {"m": 2} and not (source.path / "model.onnx").is_symlink()


def test_nothing_is_written_outside_and_a_refused_archive_leaves_nothing(tmp_path, adds):
    outside = tmp_path / "outside"
    outside.mkdir()
    climbing = "../" * 30 + str(outside / "x")
    archives = [
        *(
            (kind, {name: b"x"}, "outside its folder")
            for name in (climbing, str(outside / "x"), "a\\..\\..\\x", "C:/x")
            for kind in ("tar", "zip")
        ),
        ("tar", {"a": linked(str(outside)), "a/x": b"x"}, "link to no file"),
        ("tar", {"a": linked(str(tmp_path / "m.tar"), tarfile.LNKTYPE)}, "link to no file"),
        ("tar", {"a": linked("a")}, "link to no file"),
        ("tar", {"a": linked("", tarfile.FIFOTYPE)}, "special file"),
        ("tar.gz", {"n" * (2 << 20): b""}, "header"),
    ]
    for kind, files, cause in archives:
        archive = saved(tmp_path / f"m.{kind}", packed({"model.onnx": adds[1], **files}, kind))
        with pytest.raises(LoadError, match=cause):
            fetched(archive)
    assert list(outside.iterdir()) == []
    assert files_of(tmp_path / "cache") == {}


def test_an_archive_may_not_grow_past_its_limits(tmp_path, monkeypatch):
    for kind in ("tar.gz", "zip"):
        bomb = saved(tmp_path / f"m.{kind}", packed({"a": bytes(2 << 20)}, kind))
        with pytest.raises(LoadError, match=r"limit of 1\.0 MiB: --max-download"):
            fetched(bomb, max_download="1MiB")
    copies = {"a": bytes(600 << 10), "b": linked("a")}
    with pytest.raises(LoadError, match="grows past"):
        fetched(saved(tmp_path / "links.tar.gz", packed(copies)), max_download="1MiB")
    monkeypatch.setattr(unpacking, "_ANY_GROWTH_UP_TO", 1 << 20)
    with pytest.raises(LoadError, match="100 times its own size"):
        fetched(bomb)
    monkeypatch.setattr(unpacking, "_MOST_MEMBERS", 3)
    with pytest.raises(LoadError, match="limit of 3 members"):
        fetched(saved(tmp_path / "many.tar", packed(dict.fromkeys("abcd", b""), "tar")))


def test_a_damaged_archive_is_refused_and_the_earlier_one_stays(tmp_path, adds):
    files = {"model.onnx": adds[2], "model.embed.onnx": adds[2]}
    tar, zipped = packed(files, "tar"), packed(files, "zip")
    stored = gzip.compress(tar, compresslevel=0)
    flipped = stored[:600] + bytes([stored[600] ^ 1]) + stored[601:]
    source = fetched(archive := saved(tmp_path / "m.tgz", packed({"model.onnx": adds[1]})))
    for data in (tar[:1024], tar[:1100], tar[:600], flipped, stored[:-4], zipped[:-30], b"<html>"):
        archive.write_bytes(data)
        source.refresh()
        assert "damaged" in source.problem and "cached copy" in source.problem
        assert amounts(source) == {"m": 1}
    archive.write_bytes(tar)
    source.refresh()
    assert (source.problem, amounts(source)) == (None, {"m": 2})


def test_the_cache_may_be_off_and_lost_files_come_back(tmp_path, adds, monkeypatch):
    archive = saved(tmp_path / "m.tar", packed({"model.onnx": adds[1]}, "tar"))
    os.truncate(fetched(archive).path / "model.onnx", 5)
    assert amounts(fetched(archive)) == {"m": 1}
    monkeypatch.setenv("JITSERVE_CACHE_DIR", "off")
    assert amounts(fetched(archive)) == {"m": 1}


@pytest.mark.slow
def test_a_missing_library_is_named_and_a_folder_imports_none(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    monkeypatch.delitem(sys.modules, "jitserve.repository.sources.s3", raising=False)
    monkeypatch.delattr("jitserve.repository.sources.s3", raising=False)
    with pytest.raises(LoadError, match=r"boto3 is missing.*pip install '\.\[remote\]'"):
        opened("s3://models")
    script = (
        "import sys, jitserve.cli.commands as c, jitserve.server.supervisor; c.pull.opened('.');"
        "assert not {'boto3', 'google.cloud', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
