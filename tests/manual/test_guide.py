"""The guide's commands run as they are written, page after page.

Servers get a port that the system picks. With PADDLE3_PYTHON, Paddle saves the guide's layer.
Otherwise the reader takes the saved one, as the guide says.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.manual.hub import ocr_hub
from tests.manual.markdown import DOCS, ROOT, code_blocks
from tests.serving import PATIENCE, Server, wait_until

GUIDE = DOCS / "guide"
PADDLE = os.environ.get("PADDLE3_PYTHON")
# tests/deploy checks the files that docker and kubectl would use.
NOT_RUN = ["pip install", "docker", "kubectl", "cp -r examples/" if PADDLE else "import paddle"]
STRICT_SHELL = 'set -e; curl() { command curl --silent --show-error --fail "$@"; echo; }\n'


class Reader:
    """Follows pages in a folder that stands for a clone, with one server at a time."""

    def __init__(self, folder, env):
        self.folder, self.env, self.server = folder, env, None
        (folder / "examples").symlink_to(ROOT / "examples")

    def follow(self, name):
        """What each block printed."""
        run = {"sh": self.shell, "python": self.python}
        return [
            run[language](text)
            for language, text in code_blocks(GUIDE / name)
            if not any(each in text for each in NOT_RUN)
        ]

    def shell(self, text):
        commands, _, arguments = text.partition("jitserve serve ")
        printed = self.run("bash", "-c", STRICT_SHELL + self.addressed(commands))
        if arguments:
            self.stop()
            self.server = Server(*shlex.split(arguments), env=self.env)
        elif "jitserve.toml" in text:
            self.wait_for_rollout()
        return printed

    def python(self, text):
        (self.folder / "block.py").write_text(self.addressed(text))  # Paddle reads the source.
        python = ROOT / PADDLE / "bin/python" if "import paddle" in text else sys.executable
        return self.run(python, "block.py")

    def addressed(self, text):
        return text.replace("localhost:8000", self.server.address) if self.server else text

    def run(self, *command):
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def wait_for_rollout(self):
        """A person types more slowly than the server notices an edit."""
        settings = tomllib.loads((self.folder / "repository/ranker/jitserve.toml").read_text())

        def is_in_force():
            rollout = self.server.get("/v1/models/ranker").json()["rollout"]
            has_shadow = bool(rollout.get("shadow")) == ("shadow" in settings)
            return has_shadow and rollout["traffic"] == settings["traffic"]

        wait_until(is_in_force, "the rollout's settings")

    def stop(self):
        if self.server is not None:
            self.server.stop()


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ocr_hub() as env:
        reader = Reader(tmp_path, env)
        yield reader
        reader.stop()


@pytest.mark.slow
def test_a_reader_can_follow_the_whole_guide(reader):
    _, page = reader.follow("published-model.md")
    assert json.loads(page)["outputs"]["result"][0]["text"] == "CORNER BAKERY"

    _, inspected, _, _, accepted = reader.follow("own-layer.md")
    assert "hidden" in inspected
    score = reader.server.call("ranker", "forward", np.float32([[1, 2, 3, 4]]))[0].item()
    assert json.loads(accepted)["outputs"] == {"result": score > 0.5}

    curl, client, call, triton = reader.follow("call.md")
    _, attributes, hidden = map(json.loads, curl.splitlines())
    assert attributes == {"attributes": {"threshold": 0.5}}
    assert json.loads(call)["outputs"] == hidden["outputs"]
    assert (client, triton) == ("(2, 1) 0.5\n", "(1, 8)\n")

    _, with_key = reader.follow("deploy.md")
    assert json.loads(with_key.splitlines()[0])["models"] == ["ranker"]
    assert reader.server.get("/v1/models").status_code == 401

    _, _, _, shadowed, _, canary, _ = reader.follow("roll-out.md")
    answer, status = map(json.loads, shadowed.splitlines())
    assert (answer["version"], status["rollout"]["shadow"]["version"]) == ("1", "2")
    assert json.loads(canary)["version"] == "2"

    watched, _, profiled = reader.follow("watch-and-tune.md")
    assert "jitserve_calls_total" in watched
    assert (reader.folder / "report.html").exists()
    assert "matmul" in profiled


def test_the_guide_can_be_read_in_twenty_minutes():
    assert sum(len(page.read_text().split()) for page in GUIDE.glob("*.md")) <= 2500


def test_the_commands_that_are_not_run_name_what_exists():
    text = (GUIDE / "deploy.md").read_text()
    paths, profiles = re.findall(r"\bdeploy/[\w./-]*\w", text), re.findall(r"--profile (\w+)", text)
    assert paths
    assert all((ROOT / path).exists() for path in paths)
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"].values()
    assert set(profiles) < {name for each in services for name in each.get("profiles", [])}
