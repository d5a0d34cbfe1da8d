"""The faults of the soak's mixed part. Each has its own model, and says what became of it."""

import asyncio
import contextlib
import gzip
import json
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.soak_calls import MIB, Caller, post
from tests import hungry_models
from tests.engines.runtime.graphs import LINEAR, save
from tests.onnx_models import adder
from tests.service.functions.folders import route, write_code
from tests.service.test_guarded_ops import EINSUM

CUT, WRONG, SENT = "cut", "wrong", "sent"
BROKEN = (ConnectionError, asyncio.IncompleteReadError)
_HURRIED = "X-Request-Timeout: 3"
_CODE = {
    "dying": """import ctypes, os
@jitserve.function
def segfault() -> int: ctypes.string_at(0)
@jitserve.function
def exit() -> int: os._exit(3)""",
    "stuck": """import re, time
@jitserve.function
def regex() -> int: re.match("(a+)+$", "a" * 64 + "b")
@jitserve.function
def hang() -> int: time.sleep(1e6)""",
    "leaking": """kept = []
@jitserve.function
def leak() -> int:
    kept.append(b"x" * (48 << 20))
    return len(kept)""",
    "busy": """@jitserve.function
def bulk(context: jitserve.Context) -> int:
    return len(context.call_many("target.forward", [[[1.0]]] * 500))
@jitserve.function
def shout() -> int:
    print(("x" * 99 + "\\n") * 2000, flush=True)
    return 1""",
}

Outcomes = AsyncIterator[int | str]


class Scene(NamedTuple):
    port: int
    root: Path


class Fault(NamedTuple):
    name: str
    cause: Callable[[Scene], Outcomes]
    """It goes on until it is cancelled."""
    due: set[int | str]
    """At least one of these must come."""
    allowed: frozenset[int | str] = frozenset()


def save_models(root: Path) -> None:
    hungry_models.save_all(root)
    save(root / "einsum/model.onnx", EINSUM)
    for name, code in _CODE.items():
        write_code(root / name, code)
    for name in ("target", "upload-a", "upload-b", "piped/1", ".old"):
        adder(root / name, 1)
    adder(adder(root / "saving/1", 1), 1, "model.embed.onnx")
    save(root / "overwritten/model.onnx", LINEAR, w=np.ones((64, 64), "float32"))
    (root / "linked").symlink_to(".old")


def call(name: str, inputs: object = None, *headers: str) -> bytes:
    return post(route(name), {} if inputs is None else {"inputs": inputs}, *headers)


def _infer(model: str, datatype: str, shapes: dict, data: list, **parameters: object) -> bytes:
    inputs = [
        {"name": n, "datatype": datatype, "shape": s, "data": data} for n, s in shapes.items()
    ]
    return post(f"/v2/models/{model}/infer", {"inputs": inputs, "parameters": parameters})


async def _ask(scene: Scene, request: bytes, is_right: Callable = lambda y: True) -> int | str:
    with contextlib.closing(Caller(scene.port)) as caller:
        try:
            status, body = await caller.send(request)
        except BROKEN:
            return CUT
    return WRONG if status == 200 and not is_right(json.loads(body)["outputs"]) else status


async def _repeated(requests: list[bytes], seconds: float, scene: Scene) -> Outcomes:
    while True:
        for outcome in await asyncio.gather(*(_ask(scene, each) for each in requests)):
            yield outcome
        await asyncio.sleep(seconds)


async def _abandoned(requests: list[bytes], scene: Scene) -> Outcomes:
    """Sends each on a connection of its own, and then neither reads nor writes."""
    while True:
        with contextlib.ExitStack() as stack:
            for request in requests:
                await stack.enter_context(contextlib.closing(Caller(scene.port))).write(request)
                yield SENT
                await asyncio.sleep(0.02)
            await asyncio.sleep(12)


async def _pipelined(scene: Scene) -> Outcomes:
    request = call("target.forward", [[1]], "X-Pad: " + "x" * 900)
    while True:
        with contextlib.closing(Caller(scene.port)) as caller:
            try:
                await caller.write(request * 200)
                for _ in range(200):
                    if caller.is_connected:  # A worker may ask it to move to another.
                        yield (await caller.read())[0]
            except BROKEN:
                yield CUT
        await asyncio.sleep(1)


async def _while_copying(
    steps: Callable[[Path], Iterator[None]], request: bytes, is_right: Callable, scene: Scene
) -> Outcomes:
    """The copy pauses at each of its steps, for long enough to be noticed."""
    with contextlib.closing(steps(scene.root)) as copy:
        for _ in copy:
            for _ in range(15):
                yield await _ask(scene, request, is_right)
                await asyncio.sleep(0.2)


def _save_slowly(root: Path) -> Iterator[None]:
    for number in count(2):
        for file in ("model.onnx", "model.embed.onnx"):
            adder(root / f"saving/{number}", 1, file)
            yield


def _overwrite_slowly(root: Path) -> Iterator[None]:
    for value in count(2):
        new = save(root / ".new.onnx", LINEAR, w=np.full((64, 64), value, "float32")).read_bytes()
        with (root / "overwritten/model.onnx").open("r+b", buffering=0) as file:
            file.write(new[: len(new) // 2])
            yield
            file.write(new[len(new) // 2 :])
        yield


def _link_early(root: Path) -> Iterator[None]:
    for number in count():
        (root / ".link").symlink_to(f".{number}")
        (root / ".link").replace(root / "linked")
        yield
        shutil.copytree(root / ".old", root / f".{number}")
        yield


def _add_a_fifo(root: Path) -> Iterator[None]:
    while True:
        os.mkfifo(root / "piped/jitserve.toml")
        yield
        (root / "piped/jitserve.toml").unlink()
        yield


def _is_two(outputs: dict) -> bool:
    return outputs["y"] == [[2]]


def _has_one_value(outputs: dict) -> bool:
    """The sum of the first rows of the weights, less that of the last."""
    return not np.any(outputs["y"])


def all_faults() -> list[Fault]:
    def repeated(name: str, requests: list[bytes], due: set, seconds: float = 1) -> Fault:
        return Fault(name, partial(_repeated, requests, seconds), due, frozenset({503}))

    def copying(name: str, steps: Callable, request: bytes, is_right: Callable = _is_two) -> Fault:
        return Fault(name, partial(_while_copying, steps, request, is_right), {200})

    empty = _infer("einsum", "FP32", {"a": [0, 5, 8], "b": [0, 4, 8]}, [])
    sizes = [call(f"{model}.forward", [1 << 29]) for model in ("expand", "tile", "range")]
    large = _infer("ones", "INT64", {"n": [1]}, [4 * MIB], binary_data_output=True)
    padded = gzip.compress(b'{"inputs": [[1]]}' + b" " * (62 * MIB))
    # Without a deadline, its wait for memory could outlast the soak, and so show nothing.
    bomb = post(route("target.forward"), padded, "Content-Encoding: gzip", "X-Request-Timeout: 10")
    stalled = [call(f"upload-{model}.forward", [[1] * 5000])[:-9] for model in "ab"]
    stuck = [call(f"stuck.{function}", None, _HURRIED) for function in ("regex", "hang")]
    halves = call("overwritten.forward", [[1] * 32 + [-1] * 32])
    return [
        repeated("Empty Einsum", [empty], {200}),
        repeated(
            "Attention over 40,000 tokens", [call("attention.forward", [[[2]] * 40_000])], {413}
        ),
        repeated("Sizes from values, 2 GiB or more", sizes, {413}),
        repeated("Sizes from values, 128 MiB", [call("expand.forward", [32 * MIB])], {200}),
        Fault("Unread replies of 16 MiB", partial(_abandoned, [large] * 100), {SENT}),
        repeated(
            "Python crashes and exits", [call("dying.segfault"), call("dying.exit")], {500}, 4
        ),
        repeated("Python hangs, and holds the interpreter", stuck, {504}, 4),
        repeated("Python leaks 48 MiB a call", [call("leaking.leak")], {200, 413}, 0.5),
        repeated("Bodies that inflate to 62 MiB", [bomb] * 2, {200, 503}, 2),
        Fault("Stalled uploads", partial(_abandoned, stalled * 100), {SENT}),
        repeated("500 inner calls a call", [call("busy.bulk")], {200}),
        repeated("Output that nobody reads", [call("busy.shout")], {200}),
        Fault("200 pipelined requests", _pipelined, {200}),
        copying("Half-saved versions", _save_slowly, call("saving.embed", [[1]])),
        copying("Paused overwrites", _overwrite_slowly, halves, _has_one_value),
        copying("A link ahead of its target", _link_early, call("linked.forward", [[1]])),
        copying("A FIFO for settings", _add_a_fifo, call("piped.forward", [[1]])),
    ]
