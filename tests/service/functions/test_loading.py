"""When a model's code is imported, how it fails, and what it leaves behind."""

import asyncio
import sys

import pytest
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from jitserve.functions.code import Code
from jitserve.functions.frame import Home
from jitserve.functions.processes import process
from jitserve.functions.processes.body import declared_in
from jitserve.functions.processes.messages import Setup
from jitserve.repository.scanning.scan import Root, scan
from tests import onnx_models
from tests.service.functions.folders import post, result, write_code
from tests.serving import FOR_PYTHON_TO_EXIT, children, wait_until

MARKED = "@jitserve.function\n"
FROM_SIBLING = f"{MARKED}async def f() -> int:\n    from .sibling import N\n    return N"


def import_in_a_process(folder):
    setup = Setup(Home("m", "1", folder, folder), folder / "functions.py", {})
    return asyncio.run(declared_in(setup))


def test_no_code_is_imported_unless_it_is_allowed(serve, tmp_path):
    models, mark = tmp_path / "models", tmp_path / "imported"
    code = f"open({str(mark)!r}, 'w').close()\n{MARKED}def extra(text: str): pass"
    write_code(onnx_models.adder(models / "adder", 1), code)
    (models / "adder" / "jitserve.toml").write_text("[functions.extra]\ntimeout = 1")
    write_code(models / "alone", code)
    server = serve(models)
    assert server.get("/v2/health/ready").status_code == 200
    assert post(server, "adder.forward", x=[[1]]).status_code == 200
    assert post(server, "adder.extra").status_code == 404
    assert server.log.count("functions.py is left out") == 2
    shown = CliRunner().invoke(app, ["inspect", str(models)])
    assert (shown.exit_code, shown.output.count("--allow-python")) == (0, 2)
    assert not mark.exists()
    shown = CliRunner().invoke(app, ["inspect", str(models), "--allow-python"])
    assert (shown.exit_code, shown.output.count("text: str")) == (0, 2)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def f(:", "SyntaxError at functions.py line 2"),
        ("\n1 / 0", "ZeroDivisionError at functions.py line 3"),
        ("raise SystemExit(3)", "SystemExit"),
        ("import sibling", "from . import sibling"),
        ("import no_such_package", "Install it"),
        (f"import socket\n{MARKED}def f(s: socket.socket): pass", "'s' has the type socket"),
        (f"{MARKED}def f(x: 'Unknown'): pass", "'Unknown' is not defined"),
        (f"{MARKED}def f(*values): pass", r"'\*values'"),
        (f"{MARKED}def f() -> list[int]: yield 1", "Write Iterator"),
        ("@jitserve.function(name='a.b')\ndef f(): pass", "only letters"),
    ],
)
def test_code_that_cannot_be_served_says_why(tmp_path, monkeypatch, code, message):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    (write_code(tmp_path, code) / "sibling.py").touch()
    with pytest.raises(jitserve.LoadError, match=message):
        Code("m", f"_{tmp_path.name}", tmp_path / "functions.py", {})


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import ctypes\nctypes.string_at(0)", "importing functions.py ended its process: SIGSEGV"),
        ("import os\nos._exit(0)", "ended its process: exit code 0"),
    ],
)
def test_an_import_that_ends_its_process_fails_the_load(tmp_path, code, message):
    with pytest.raises(jitserve.LoadError, match=message):
        import_in_a_process(write_code(tmp_path, code))


def test_an_import_that_does_not_end_fails_the_load(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "IMPORT_SECONDS", 0.05)
    with pytest.raises(jitserve.LoadError, match="still being imported"):
        import_in_a_process(write_code(tmp_path, "import time\ntime.sleep(1000)"))


def test_code_alone_does_not_hide_the_models_below_it(tmp_path):
    write_code(tmp_path / "top", "")
    onnx_models.adder(tmp_path / "top" / "inner", 1)
    roots = [Root(tmp_path / "top")]
    assert list(scan(roots, allow_python=True).models) == ["top", "inner"]
    assert list(scan(roots).models) == ["inner"]


@pytest.mark.slow
def test_versions_have_their_own_code_and_a_broken_one_leaves_the_old_serving(serve, tmp_path):
    def value(version):
        return result(server.post(f"/v1/models/m/versions/{version}/functions/f"))

    model = write_code(tmp_path / "m", FROM_SIBLING)
    (model / "sibling.py").write_text("N = 1")
    (model / "jitserve.toml").write_text("keep = 2")
    onnx_models.adder(model / "1", 1)
    (write_code(model / "2", FROM_SIBLING) / "sibling.py").write_text("N = 2")
    server = serve(tmp_path, "--allow-python", "--watch")
    assert (value(1), value(2)) == (1, 2)
    (model / "sibling.py").write_text("N = 3")
    wait_until(lambda: value(1) == 3)
    write_code(model, f"{MARKED}def forward(): pass")
    server.wait_for_log("'forward' is both a saved function and one in functions.py")
    assert (value(1), value(2)) == (3, 2)
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.slow
def test_reloads_take_each_rewrite_and_leave_nothing_behind(serve, tmp_path):
    code = f"""
import atexit
atexit.register(lambda: open({str(tmp_path / "exits")!r}, "a").write("x"))
{MARKED}async def f() -> int:
    return {{}}
"""
    model = tmp_path / "m"
    write_code(model, code.format(0))
    env = {"JITSERVE_ADMIN_KEYS": "root"}
    server = serve(model, "--allow-python", env=env, patient=[FOR_PYTHON_TO_EXIT])
    for number in range(1, 3):
        write_code(model, code.format(number))
        admin = {"Authorization": "Bearer root"}
        assert server.post("/v2/repository/models/m/load", headers=admin).is_success
        assert result(post(server, "m.f")) == number
    (worker,) = server.workers
    wait_until(lambda: len(children(worker)) == 1)
    server.stop()
    assert (tmp_path / "exits").read_text() == "xxx"
