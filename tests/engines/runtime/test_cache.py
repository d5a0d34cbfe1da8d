import errno
import gc
import os
import shutil
import subprocess
import sys
import tempfile

import onnx
import pytest

from jitserve_engines import formats
from jitserve_engines.compiler import compiling
from jitserve_engines.errors import LoadError
from jitserve_engines.loading import load
from jitserve_engines.storage import folders
from jitserve_engines.storage.store import Store
from tests.engines.runtime.graphs import LINEAR, proto, random, save
from tests.layers import LAYERS, assert_matches

X = random(2, 64, seed=9)


@pytest.fixture
def model(tmp_path, cache):
    return save(tmp_path / "model" / "m.onnx", LINEAR, w=random(64, 64))


def assert_answers(layer, seed=0):
    assert_matches(layer.forward(X), [X @ random(64, 64, seed=seed)])


def test_a_warm_start_compiles_nothing_and_keeps_everything(cache, monkeypatch):
    cold = load(LAYERS / "paddle3/multi_combined")
    monkeypatch.delattr(compiling, "compile_layer")
    warm = load(LAYERS / "paddle3/multi_combined")
    assert repr(warm) == repr(cold)
    assert warm.saved_attributes == cold.saved_attributes
    assert warm.parameter_bytes == cold.parameter_bytes > 0
    assert warm.function("infer").traits == cold.function("infer").traits


def test_a_warm_start_imports_no_compiler(model):
    load(model)
    script = (
        "import sys; from jitserve_engines.loading import load; load(sys.argv[1]);"
        "print({'onnx', 'onnx_ir', 'jitserve_engines.compiler', 'openvino'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, model], text=True) == "set()\n"


def test_content_decides_and_not_the_files_size_or_time(model):
    load(model)
    stamp = model.stat()
    save(model, LINEAR, w=random(64, 64, seed=1))
    os.utime(model, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert_answers(load(model), seed=1)


def test_external_data_is_part_of_the_content(model):
    onnx.save(proto(LINEAR, w=random(64, 64)), model, save_as_external_data=True, location="w")
    first = load(model)
    (model.parent / "w").write_bytes(random(64, 64, seed=1).tobytes())
    assert_answers(load(model), seed=1)
    assert_answers(first)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:100] + bytes([data[100] ^ 64]) + data[101:],
        lambda data: data[:-20] + bytes(20),
        lambda data: bytes(len(data)),
    ],
)
def test_a_damaged_entry_is_replaced(model, cache, damage):
    load(model)
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert_answers(load(model))
    (replacement,) = cache.iterdir()
    assert replacement != entry


def test_a_layer_outlives_its_files_and_the_cache(model, cache):
    layer = load(model)
    shutil.rmtree(cache)
    shutil.rmtree(model.parent)
    assert_answers(layer)
    assert_answers(layer.to("cpu:0"))


@pytest.mark.parametrize("setting", ["off", "/dev/null/cache"])
def test_without_a_cache_a_temporary_folder_serves_and_is_removed(
    model, tmp_path, monkeypatch, setting
):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("JITSERVE_CACHE_DIR", setting)
    layer = load(model)
    assert_answers(layer)
    assert len(list(temporary.iterdir())) == 1
    del layer
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("writes", range(0, 8, 2))
def test_full_disks_leave_memory_to_serve_from(model, cache, monkeypatch, writes):
    append, left = Store._append, [writes]

    def fill_up(store, data):
        left[0] -= 1
        if left[0] < 0 and not store.in_memory:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(store, data)

    monkeypatch.setattr(Store, "_append", fill_up)
    layer = load(model)
    assert layer.engines["forward"].compiled.store.in_memory
    assert_answers(layer)
    assert_answers(layer.to("cpu:0"))
    assert list(cache.iterdir()) == []


def test_files_that_change_during_a_load_do_not_poison_the_cache(model, monkeypatch):
    def overwrite_and_read(files, exclude):
        monkeypatch.setattr(formats, "read_layer", read_layer)
        save(model, LINEAR, w=random(64, 64, seed=1))
        return read_layer(files, exclude)

    read_layer = formats.read_layer
    monkeypatch.setattr(formats, "read_layer", overwrite_and_read)
    with pytest.raises(LoadError, match="changed while they were read"):
        load(model)
    assert_answers(load(save(model, LINEAR, w=random(64, 64))))


@pytest.mark.parametrize("reason", ["age", "size"])
def test_eviction_spares_entries_in_use_and_other_files(model, cache, monkeypatch, reason):
    in_use = load(model)
    (kept,) = cache.iterdir()
    load(save(model, LINEAR, w=random(64, 64, seed=1)))
    (unused,) = set(cache.iterdir()) - {kept}
    (cache / "notes.txt").write_text("the user's")
    if reason == "size":
        monkeypatch.setenv("JITSERVE_CACHE_MB", "0")
    else:
        for path in cache.iterdir():
            os.utime(path, (0, 0))
    load(save(model, LINEAR, w=random(64, 64, seed=2)))
    assert (unused.exists(), kept.exists(), (cache / "notes.txt").exists()) == (False, True, True)
    assert_answers(in_use)


def test_folders_that_a_killed_process_left_are_removed(tmp_path):
    living = folders.PrivateFolder(tmp_path)
    abandoned = tmp_path / ".jitserve-private-abandoned"
    abandoned.mkdir()
    for path in (living.path, abandoned):
        os.utime(path, (0, 0))
    folders.PrivateFolder(tmp_path)
    gc.collect()
    assert list(tmp_path.iterdir()) == [living.path]
