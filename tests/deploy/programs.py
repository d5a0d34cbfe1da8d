"""Finds and runs the outside programs that `make deploy-tools` installs."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from tests.serving import PATIENCE

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
TOOLS = ROOT / ".cache" / "tools"


def missing(what):
    message = f"{what} is missing; `make deploy-tools` installs it"
    if os.environ.get("REQUIRE_DEPLOY_TOOLS"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def _find(name):
    return shutil.which(name, path=TOOLS / "bin") or shutil.which(name)


def program(name):
    return _find(name) or missing(name)


@cache
def compose():
    if _find("docker-compose") or not _find("docker"):
        return [program("docker-compose")]
    has_plugin = subprocess.run(["docker", "compose", "version"], capture_output=True)
    return ["docker", "compose"] if has_plugin.returncode == 0 else missing("docker-compose")


def kustomize():
    if _find("kustomize") or not _find("kubectl"):
        return [program("kustomize"), "build"]
    return ["kubectl", "kustomize"]


def output(*command, timeout=PATIENCE, **options):
    arguments = list(map(str, command))
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(*command):
    """Yields a function that returns the log, and fails if the program has ended."""
    with tempfile.NamedTemporaryFile() as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file)

        def log():
            text = Path(file.name).read_text()
            assert process.poll() is None, f"{command[0]} exited:\n{text}"
            return text

        try:
            yield log
        finally:
            process.kill()
            process.wait()


def substituted(text, replacements):
    for old, new in replacements.items():
        assert text.count(old) == 1, f"expected '{old}' once"
        text = text.replace(old, new)
    return text
