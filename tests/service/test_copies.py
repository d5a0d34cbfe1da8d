"""Copies in progress are never served, and nothing in a folder is passed over in silence."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import jitserve
from jitserve.repository.copies import change_during_load, is_only_recent, mark_unfinished
from jitserve.repository.scanning import writers
from jitserve.repository.scanning.scan import Root, scan
from tests.layers import LAYERS, assert_matches, cases
from tests.onnx_models import adder
from tests.service.tasks.stand_ins import COLOURS, colour_classifier
from tests.service.updating import answer, await_answer, await_error, errors, load, under_load
from tests.serving import Server, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="open files are seen on Linux")

CODE = "import jitserve\n@jitserve.function\ndef f(): return 1\n"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("copies")


@pytest.fixture(scope="module")
def server(root):
    with Server(root, "--watch", "--allow-python", env={"JITSERVE_ADMIN_KEYS": "root"}) as running:
        yield running


def two_functions(folder, amount):
    adder(folder, amount)
    return adder(folder, amount, "model.embed.onnx")


def swap(link, target):
    link.with_name(".new").symlink_to(target)
    link.with_name(".new").replace(link)


@pytest.mark.slow
def test_a_version_that_lacks_a_function_waits_until_it_is_whole(server, root):
    two_functions(root / "saving/1", 1)
    assert load(server, "saving").is_success
    with under_load(server, "saving") as seen:
        adder(root / "saving/2", 2)
        await_error(server, "saving", "version 2: held back, because it lacks 'embed'")
    assert seen == {(1, 1)}
    server.wait_for_log("saving version 2 is held back")
    adder(root / "saving/2", 2, "model.embed.onnx")
    await_answer(server, "saving", (2, 2))
    (root / "saving/2/model.embed.onnx").unlink()
    await_error(server, "saving", "lacks 'embed'")
    assert server.post("/v1/models/saving/functions/embed", {"inputs": [[0]]}).is_success


def test_a_version_whose_task_is_now_refused_waits_and_says_why(server, root):
    colour_classifier(root / "colours/1")
    assert load(server, "colours").is_success
    colour_classifier(root / "colours/2", COLOURS.replace("ResizeImage", "Sharpen"))
    await_error(server, "colours", "not understood: Sharpen")


@pytest.mark.slow
def test_a_loss_is_meant_with_a_load_an_exclude_or_a_rollback(server, root):
    adder(root / "meant/1", 1)
    two_functions(root / "meant/2", 2)
    assert load(server, "meant").is_success
    adder(root / "meant/3", 3)
    await_error(server, "meant", "lacks 'embed'")
    shutil.rmtree(root / "meant/2")
    await_answer(server, "meant", (3, 3))  # Version 1, which it fell back on, has no `embed`.
    two_functions(root / "meant/4", 4)
    assert load(server, "meant").is_success
    adder(root / "meant/5", 5)
    assert (load(server, "meant").status_code, answer(server, "meant")) == (200, (5, 5))
    two_functions(root / "meant/6", 6)
    assert load(server, "meant").is_success
    (adder(root / "meant/7", 7) / "jitserve.toml").write_text("exclude = ['embed']")
    await_answer(server, "meant", (7, 7))


def test_weights_that_are_half_overwritten_are_not_served(server, root):
    folder = Path(shutil.copytree(LAYERS / "paddle3/mlp", root / "mlp"))
    function, inputs, expected = next(cases(folder))
    assert load(server, "mlp").is_success
    weights = folder / "model.pdiparams"
    whole = weights.read_bytes()
    with weights.open("r+b", buffering=0) as file:
        file.seek(-16, os.SEEK_END)
        file.write(b"\x00\x00\x80\x42" * 4)
        await_error(server, "mlp", "model.pdiparams is still open for writing")
        reply = load(server, "mlp")
        assert (reply.status_code, "still open for writing" in reply.text) == (400, True)
        assert_matches(server.call("mlp", function, *inputs), expected)
        file.seek(0)
        file.write(whole)
    wait_until(lambda: errors(server, "mlp") == [])
    assert_matches(server.call("mlp", function, *inputs), expected)


@pytest.mark.slow
def test_every_kind_of_file_is_waited_for_and_closing_it_is_enough(server, root):
    texts = {
        "jitserve.toml": "keep = 1",
        "2/jitserve.toml": "timeout = 9",
        "2/functions.py": CODE,
        "2/inference.yml": "{}",
        "2/tokenizer.json": "{}",
        "2/model.onnx": "",
    }
    models = {f"open{n}": name for n, name in enumerate(texts)}
    with ExitStack() as files:
        for model, name in models.items():
            assert adder(root / model / "1", 1) and load(server, model).is_success
            staged = adder(root / model / ".2", 2)
            path = root / model / name.replace("2/", ".2/")
            files.enter_context(path.open("ab", buffering=0)).write(texts[name].encode())
            staged.rename(root / model / "2")
        for model, name in models.items():
            await_error(server, model, f"{name} is still open for writing")
            assert answer(server, model) == (1, 1)
    for model in models:
        await_answer(server, model, (2, 2))


@pytest.mark.slow
def test_a_server_without_watch_waits_for_the_copies_that_it_starts_with(serve, tmp_path):
    for folder, amount in (("a/1", 1), ("a/2", 2), ("b", 3)):
        adder(tmp_path / folder, amount)
    with (tmp_path / "a/2/model.onnx").open("ab"):
        with (tmp_path / "a/1/model.onnx").open("ab"), (tmp_path / "b/model.onnx").open("ab"):
            server = serve(tmp_path, wait=False)
            for model in "ab":
                await_error(server, model, "still open for writing")
            assert server.get("/v2/health/ready").status_code == 503
        await_answer(server, "a", (1, 1))
        await_answer(server, "b", (1, 3))
        adder(tmp_path / "b", 4)
    await_answer(server, "a", (2, 2))
    assert answer(server, "b") == (1, 3)


@pytest.mark.slow
def test_a_link_to_what_is_not_there_yet_keeps_the_model_serving(server, root, tmp_path):
    adder(root / "version/1", 0)
    (root / "code").mkdir()
    (adder(tmp_path / "old", 1) / "code.txt").write_text(CODE)
    links = {"whole": "whole", "version": "version/2", "only": "only/2"}
    for link in links.values():
        (root / link).parent.mkdir(exist_ok=True)
        (root / link).symlink_to(tmp_path / "old")
    (root / "code/functions.py").symlink_to(tmp_path / "old/code.txt")
    assert all(load(server, model).is_success for model in [*links, "code"])
    swap(root / "code/functions.py", tmp_path / "new/code.txt")
    for link in links.values():
        swap(root / link, tmp_path / "new")
    await_error(server, "code", "is a link to a file that is missing")
    assert server.post("/v1/models/code/functions/f").is_success
    for model in links:
        await_error(server, model, "where there is no model yet")
        assert answer(server, model)[1] == 1
    (tmp_path / "new").mkdir()
    for model in links:
        assert (load(server, model).status_code, answer(server, model)[1]) == (400, 1)
    adder(tmp_path / "new", 2)
    for model in links:
        wait_until(lambda model=model: answer(server, model)[1] == 2)
    (root / "whole").unlink()
    await_answer(server, "whole", 404)


def looked_at(path, known=None):
    return mark_unfinished(scan([Root(path)], allow_python=True), known or {}).models


def test_a_repositorys_link_unloads_a_model_only_if_its_new_target_has_others(tmp_path):
    adder(tmp_path / "old/a", 1)
    (tmp_path / "new").mkdir()
    (tmp_path / "current").symlink_to("old")
    known = looked_at(tmp_path / "current")
    swap(tmp_path / "current", "new")
    known = looked_at(tmp_path / "current", known)
    assert known["a"].obstacle.will_pass
    adder(tmp_path / "new/b", 1)
    known = looked_at(tmp_path / "current", known)
    assert list(known) == ["b"]
    shutil.rmtree(tmp_path / "new/b")
    assert looked_at(tmp_path / "current", known) == {}


def test_logs_and_databases_beside_a_model_hold_nothing_back(tmp_path):
    adder(tmp_path / "layer", 1)
    (adder(tmp_path / "code", 1) / "functions.py").write_text(CODE)
    names = ("layer/output", "layer/metrics.json", "code/workerlog.0", "code/log.txt", "code/a.db")
    with ExitStack() as files:
        for name in names:
            files.enter_context((tmp_path / name).open("w"))
        sources = [model.versions[1] for model in looked_at(tmp_path).values()]
        assert [source.obstacle for source in sources] == [None, None]
        for name in names:
            (tmp_path / name).write_text("more")
        assert [change_during_load(source, any_file=False) for source in sources] == [None, None]
        files.enter_context((tmp_path / "code/table.csv").open("w"))
        assert "table.csv is still open" in looked_at(tmp_path)["code"].versions[1].obstacle.reason


def test_without_leases_a_file_waits_for_visible_writers_and_a_quiet_time(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError

    monkeypatch.setattr(writers, "_can_lease", refuse)
    monkeypatch.setattr(writers, "QUIET_SECONDS", 3600)
    file = adder(tmp_path / "m", 1) / "model.onnx"
    assert is_only_recent(looked_at(tmp_path)["m"])
    os.utime(file, (0, 0))
    with file.open("rb"):
        assert looked_at(tmp_path)["m"].versions[1].obstacle is None
    with file.open("ab"):
        assert "is still open" in looked_at(tmp_path)["m"].versions[1].obstacle.reason


def test_another_users_overwrite_is_waited_for_however_long_it_pauses(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError

    def obstacle():
        return looked_at(tmp_path)["m"].versions[1].obstacle

    monkeypatch.setattr(writers, "_can_lease", refuse)
    monkeypatch.setattr(writers, "_descriptors", list)  # It runs in another container.
    monkeypatch.setattr(writers, "QUIET_SECONDS", 0)
    file = adder(tmp_path / "m", 1) / "model.onnx"
    assert obstacle() is None
    with file.open("r+b", buffering=0) as writer:
        writer.write(file.read_bytes()[:9])
        assert "is still open" in obstacle().reason
    assert obstacle() is None
    subprocess.run(["touch", "-mcd", "2020-01-01", file], check=True)
    assert obstacle() is None


def bind(path):
    with socket.socket(socket.AF_UNIX) as bound, pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)  # A socket's path must be short.
        bound.bind(path.name)


SPECIAL = {
    "pipe": os.mkfifo,
    "socket": bind,
    "device": lambda path: path.symlink_to("/dev/zero"),
    "loop": lambda path: path.symlink_to(path.name),
}
OPENED = ("jitserve.toml", "functions.py", "model.json", "model.pdiparams", "model.samples.npz")


@pytest.mark.parametrize("kind", SPECIAL)
def test_a_special_file_is_named_or_left_alone_and_hangs_nothing(server, root, kind):
    folder = root / kind
    shutil.copytree(LAYERS / "paddle3/mlp", folder)
    for name in ("stray", "config.json", "inference.yml", "labels.txt", "helper.py", "7"):
        SPECIAL[kind](folder / name)
    assert load(server, kind).is_success
    for name in OPENED:
        (folder / name).unlink(missing_ok=True)
        SPECIAL[kind](folder / name)
        reply = load(server, kind)
        assert (reply.status_code, name in reply.text) == (400, True)
        (folder / name).unlink()
        if (LAYERS / "paddle3/mlp" / name).exists():
            shutil.copy(LAYERS / "paddle3/mlp" / name, folder)
    assert server.get(f"/v2/models/{kind}/ready").is_success
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    "name", ["jitserve.TOML", "Jitserve.toml", "jitserve.toml.txt", "1/jitserve.toml"]
)
def test_settings_are_used_where_their_meaning_is_plain(server, root, name):
    folder = adder(root / name.replace("/", "-").replace(".", "-") / "1", 1).parent
    (folder / name).write_text("[functions.forward]\noutputs = ['sum']")
    assert load(server, folder.name).is_success
    reply = server.post(f"/v1/models/{folder.name}/functions/forward", {"inputs": [[0]]})
    assert reply.json()["outputs"] == {"sum": [[1]]}
    assert jitserve.load(folder).function("forward").outputs[0].name == "sum"


def test_a_versions_settings_add_to_its_models_and_a_mistake_fails_only_that_version(tmp_path):
    for number, text in enumerate(["[functions.f]\ntimeout = 2", "engine = 1", "keep = 5"], 1):
        (adder(tmp_path / str(number), 1) / "jitserve.toml").write_text(text)
    (tmp_path / "jitserve.toml").write_text("[functions.f]\ntimeout = 1\nengines = 3")
    found = scan([Root(tmp_path, "m")])
    one, two, three = found.models["m"].versions.values()
    f = one.settings.for_function("f")
    assert (f.timeout, f.engines, three.settings.for_function("f").timeout) == (2, 3, 1)
    assert "2/jitserve.toml: unknown key 'engine'" in two.obstacle.reason
    assert "3/jitserve.toml cannot choose versions" in min(found.skipped)


def test_the_log_names_all_that_is_passed_over(server, root):
    folders = ["named/2/export", "named/v3", "deep/export"]
    files = ["named/jitserve.tml", "named/jitserve.yaml", "named/1/jitserve.toml.bak"]
    files += ["named/Functions.py", "named/1/functions.py.txt", "named/function.py"]
    files += ["coded/functions.PY", "jitserve.toml"]
    for folder in ["named/1", "twice/2", "twice/02", *folders]:
        adder(root / folder, 1)
    for name in [*files, "unsure/jitserve.TOML", "unsure/jitserve.toml.txt"]:
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).touch()
    adder(root / "unsure", 1)
    assert (load(server, "named").status_code, answer(server, "named")) == (200, (1, 1))
    for name in [*folders, *files]:
        server.wait_for_log(f"{root / name} is not (served|read|imported)[,:] ")
    assert "are each version 2" in load(server, "twice").text
    assert "jitserve.TOML and jitserve.toml.txt" in load(server, "unsure").text
