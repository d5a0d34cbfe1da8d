"""A newcomer's mistakes. Each gets one line that says what to do."""

import base64
import logging
import re
import shlex
import socket
import subprocess
import sys
from importlib import metadata

import pytest
import typer

from jitserve.cli import main
from jitserve.cli.commands import app
from jitserve.cli.predicting.predictor import _in_one_line
from jitserve.cli.variables import warn_of_unknown_variables
from jitserve.output import progress
from jitserve.repository.sources.registry import open_source
from jitserve.server.listeners import listen
from jitserve.settings import Settings
from jitserve_engines.advice import install_advice, nearest
from jitserve_engines.errors import Error
from tests.onnx_models import adder
from tests.serving import PATIENCE, wait_until

PNG = b"\x89PNG\r\n\x1a\n" + bytes(100)
JPEG = base64.b64encode(b"\xff\xd8\xff\xe0" + bytes(100)).decode()
COMMANDS = typer.main.get_command(app).commands


@pytest.fixture
def mistake(tmp_path, monkeypatch, capsys):
    """Runs a command line that must fail, and returns the one line that it prints."""
    monkeypatch.chdir(tmp_path)
    adder(tmp_path / "models/adder", 1)
    (tmp_path / "empty").mkdir()
    (tmp_path / "trained").mkdir()
    (tmp_path / "trained/best.pdparams").write_bytes(b"\x80\x04}.")
    (tmp_path / "photo.png").write_bytes(PNG)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["jitserve", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            main()
        code = ended.value.code
        assert code
        (said,) = ("".join(capsys.readouterr()) + (code if type(code) is str else "")).splitlines()
        return said

    return run


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("sreve", "Did you mean 'serve'? See `jitserve --help`."),
        ("serve --wach", "--watch"),
        ("serve --model models", "without a flag"),
        ("serve --model-repository=models", "without a flag"),
        ("serve --model-memroy 1GiB", "--model-memory"),
        ("inspect PaddlePaddle/PP-OCRv5_mobile_det", "give hf://PaddlePaddle/PP-OCRv5_mobile_det"),
        ("predict models", "Missing argument"),
        ("bench --duration long", "See `jitserve bench --help`."),
        ("serve --max-body big", "a size such as 64MiB"),
        ("profile models/adder -f forwad", "Did you mean 'forward'?"),
        *(
            (command.format(path), advice)
            for command in ("inspect {}", "verify {}", "export {} out", "profile {}", "pull {}")
            for path, advice in [
                ("models/ader", "Did you mean 'adder'?"),
                ("modles/adder", "Did you mean 'models'?"),
                ("empty", "paddle.jit.save"),
                ("trained/best.pdparams", "is a training checkpoint"),
            ]
        ),
    ],
)
def test_a_wrong_command_line(mistake, line, advice):
    assert advice in mistake(line)


@pytest.mark.parametrize("line", ["predict {} photo.png", "compare {} models"])
@pytest.mark.slow
def test_commands_that_serve_in_their_own_process_name_a_checkpoint_once(mistake, line):
    command = [sys.executable, "-m", "jitserve", *line.format("trained").split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    (said,) = result.stderr.splitlines()
    assert result.returncode and said.count("is a training checkpoint") == 1


@pytest.mark.slow
def test_a_server_with_nothing_to_serve_ends_with_the_cause(tmp_path):
    command = [sys.executable, "-m", "jitserve", "serve", tmp_path, "--port=0", "--workers=1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    _listening, cause = result.stderr.splitlines()
    assert result.returncode == 1 and "paddle.jit.save" in cause


def test_a_hub_s_page_is_told_from_its_files_and_from_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "PaddlePaddle").mkdir()
    for text in ("PaddlePaddle/det", "https://huggingface.co/org/det/resolve/main/det.tar"):
        open_source(text, Settings())  # It fetches nothing yet.
    with pytest.raises(Error, match=r"give hf://org/det$"):
        open_source("https://huggingface.co/org/det/tree/main", Settings())


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("max_batch_row = 4", "Did you mean 'max_batch_rows'?"),
        ("[functions.forward]\ntimout = 1", "Did you mean 'timeout'?"),
        ("[functions.forward.state]\nx = { from = 'y', shap = [1] }", "Did you mean 'shape'?"),
        ("[guard]\nmax_latancy = 1", "Did you mean 'max_latency'?"),
        ("colour = 1", "The keys at the top are: batching, "),
    ],
)
def test_a_misspelt_key_in_the_settings_file(mistake, tmp_path, text, advice):
    (tmp_path / "models/adder/jitserve.toml").write_text(text)
    assert advice in mistake("inspect models")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("call {} ader", "error: there is no model 'ader'. Did you mean 'adder'?"),
        ("bench {} ader", "error: there is no model 'ader'. Did you mean 'adder'?"),
        ("call {} multi_combined.Infer", "Did you mean 'infer'?"),
        ("call {} lookup id=ids.npy", "Did you mean 'ids'?"),
        ("call {} adder photo.png", "takes tensors. An image goes to"),
        ("bench {} adder --input photo.png", "takes tensors. An image goes to"),
    ],
)
def test_a_wrong_call(mistake, shared_server, line, advice):
    assert advice in mistake(line.format(shared_server.url))


@pytest.mark.parametrize("command", ["call", "bench"])
def test_a_server_that_is_not_running(mistake, command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        said = mistake(f"{command} 127.0.0.1:{unused.getsockname()[1]} m")
    assert "cannot reach" in said and "that it is up" in said


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = Settings(port=taken.getsockname()[1])
        with pytest.raises(Error, match=r"already in use.*another --port"):
            listen(settings)


@pytest.mark.parametrize(
    "path",
    ["/v1/models/adder/functions/forward", "/v1/models/adder:predict", "/v2/models/adder/infer"],
)
@pytest.mark.parametrize(
    "request_",
    [
        {"content": PNG},
        {"content": PNG + bytes(1 << 20), "headers": {"Content-Type": "image/png"}},
        {"files": {"image": PNG}},
        {"json": {"inputs": {"image": JPEG}}},
        {"json": {"instances": [{"b64": base64.b64encode(PNG).decode()}]}},
        {"json": {"inputs": {"x": f"data:image/jpeg;base64,{JPEG}"}}},
    ],
)
def test_an_image_sent_to_a_tensor_function(shared_server, path, request_):
    reply = shared_server.http.post(path, **request_)
    assert reply.status_code == 400
    assert "takes tensors (x: float32[-1, -1]), not an image" in reply.json()["error"]


@pytest.mark.parametrize(
    ("body", "meant"),
    [({"inputs": {"IDs": [[1]]}}, "ids"), ({"inputs": [[1]], "outputs": ["value"]}, "values")],
)
def test_a_misspelt_name_in_a_request(shared_server, body, meant):
    reply = shared_server.post("/v1/models/lookup/functions/forward", body)
    assert f"Did you mean '{meant}'?" in reply.json()["error"]


@pytest.mark.parametrize("path", ["/predict", "/v1/models/adder", "/v1/models/adder/forward"])
def test_a_guessed_route(shared_server, path):
    assert "POST /v1/models/MODEL/functions/" in shared_server.post(path, {}).json()["error"]


def test_a_name_like_no_other_gets_no_guess():
    assert nearest("train", ["forward", "embed"]) is None


def test_only_variables_that_mean_nothing_are_warned_of(monkeypatch, caplog):
    variables = {"PROT": "1", "API_KEY": "secret", "ZZZ": "1", "CACHE_MB": "1", "GRACE": "1"}
    links = {"SERVICE_HOST": "x", "PORT_8000_TCP_ADDR": "x", "HEADLESS_PORT": "tcp://x:1"}
    for name, value in (variables | links).items():
        monkeypatch.setenv(f"JITSERVE_{name}", value)
    with caplog.at_level(logging.WARNING, "jitserve"):
        warn_of_unknown_variables()
    assert caplog.messages == [
        "JITSERVE_API_KEY is no setting. Did you mean JITSERVE_API_KEYS?",
        "JITSERVE_PROT is no setting. Did you mean JITSERVE_PORT?",
        "JITSERVE_ZZZ is no setting. `jitserve serve --help` lists them.",
    ]


def test_a_cache_size_with_a_unit_is_not_ignored_in_silence(monkeypatch, caplog):
    monkeypatch.setenv("JITSERVE_CACHE_MB", "2GiB")
    with caplog.at_level(logging.WARNING, "jitserve"):
        warn_of_unknown_variables()
    assert "JITSERVE_CACHE_MB is ignored" in caplog.text


@pytest.mark.parametrize(("origin", "target"), [("dir_info", "."), ("vcs_info", "jitserve")])
def test_the_command_for_an_extra_fits_the_installation(tmp_path, monkeypatch, origin, target):
    (tmp_path / "direct_url.json").write_text(f'{{"{origin}": {{}}}}')
    monkeypatch.setattr(
        metadata, "distributions", lambda name: [metadata.Distribution.at(tmp_path)]
    )
    assert install_advice("text").endswith(f"pip install '{target}[text]'")


def test_long_work_shows_progress(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_FIRST_SECONDS", 0.01)
    with caplog.at_level(logging.INFO, progress.log.name), progress.showing_progress("loading m"):
        wait_until(lambda: caplog.text.count("still loading m") > 1)


def test_help_is_grouped_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "jitserve", "serve", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and not imported & {"numpy", "onnxruntime", "fastapi", "httpx"}
    assert all(heading in result.stdout for heading in ("Serving", "Security", "Examples:"))
    assert "serve [OPTIONS] [PATH]... " in result.stdout
    assert re.search(r"--no-watch +Pick up", result.stdout) and "<bool>" not in result.stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_it_accepts(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, *examples = COMMANDS[name].epilog.split("\n\n")
    assert examples
    for example in examples:
        COMMANDS[name].make_context(name, shlex.split(example)[2:])


def test_several_models_that_lack_an_extra_end_the_line_with_one_command():
    det, rec = (f"{name} has no task. {install_advice('vision')}" for name in ("det", "rec"))
    assert _in_one_line([det, "cls has no yml.", rec]) == f"cls has no yml. {det}"
