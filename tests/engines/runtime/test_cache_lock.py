"""Loads of the same files at the same time compile once."""

import errno
import os
import subprocess
import sys

import pytest

from jitserve_engines.loading import load
from jitserve_engines.storage import locks
from tests.engines.runtime.graphs import LINEAR, random, save
from tests.layers import assert_matches

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs flock")

# It says when it has the lock, and compiles once its input is closed.
HOLDER = """
import sys
from jitserve_engines import loading
compile_now = loading._compile
def compile_later(*arguments):
    print("locked", flush=True)
    sys.stdin.read()
    return compile_now(*arguments)
loading._compile = compile_later
loading.load(sys.argv[1])
"""


@pytest.fixture
def model(tmp_path, cache):
    return save(tmp_path / "model" / "m.onnx", LINEAR, w=random(64, 64))


@pytest.fixture
def holder(model):
    command = [sys.executable, "-c", HOLDER, model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"locked\n"
        yield process
        process.kill()


def when_waiting(monkeypatch, act):
    """Call `act` whenever this process finds the lock taken."""
    attempt = locks._try_to_lock

    def watched(path):
        if (descriptor := attempt(path)) is None:
            act()
        return descriptor

    monkeypatch.setattr(locks, "_try_to_lock", watched)


def assert_loads(model):
    assert_matches(load(model).forward(random(2, 64)), [random(2, 64) @ random(64, 64)])


def suffixes(cache):
    return sorted(path.suffix for path in cache.iterdir())


@pytest.mark.slow
def test_a_second_process_waits_and_takes_the_entry_of_the_first(model, cache, holder, monkeypatch):
    monkeypatch.delattr("jitserve_engines.loading._compile")
    when_waiting(monkeypatch, holder.stdin.close)
    assert_loads(model)
    assert (holder.wait(), suffixes(cache)) == (0, [".store"])


def test_the_death_of_the_holder_frees_the_lock(model, cache, holder, monkeypatch):
    when_waiting(monkeypatch, holder.kill)
    assert_loads(model)
    assert holder.wait() != 0
    assert suffixes(cache) == [".store"]


def test_a_stuck_holder_is_not_awaited_for_ever(model, cache, holder, monkeypatch):
    monkeypatch.setattr(locks, "_LONGEST_WAIT_SECONDS", 0.05)
    assert_loads(model)
    assert suffixes(cache) == [".lock", ".store"]


def test_other_files_do_not_wait_and_clear_away_a_dead_lock(tmp_path, cache, holder, monkeypatch):
    when_waiting(monkeypatch, pytest.fail)
    assert_loads(save(tmp_path / "a" / "a.onnx", LINEAR, w=random(64, 64)))
    holder.kill()
    holder.wait()
    assert_loads(save(tmp_path / "b" / "b.onnx", LINEAR, w=random(64, 64)))
    assert suffixes(cache) == [".store", ".store"]


def test_a_read_only_cache_needs_no_lock(model, cache, monkeypatch):
    """Permissions would not stop root."""

    def read_only(call):
        def checked(path, *arguments, **named):
            if str(path).startswith(str(cache)):
                raise OSError(errno.EROFS, "Read-only file system")
            return call(path, *arguments, **named)

        return checked

    cache.mkdir(exist_ok=True)
    monkeypatch.setattr(os, "open", read_only(os.open))
    monkeypatch.setattr(os, "mkdir", read_only(os.mkdir))
    when_waiting(monkeypatch, pytest.fail)
    assert_loads(model)
    assert suffixes(cache) == []
