"""Served as a model's functions.py: functions that call others."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import jitserve
from jitserve import Context

meeting = threading.Barrier(2)


@jitserve.function
def relay(name: str, x: np.ndarray, context: Context) -> np.ndarray:
    return context.call(name, x)[0]


@jitserve.function
def misuse(context: Context, catch: bool = False) -> str:
    try:
        return context.call("adder.forward", np.zeros(3))
    except jitserve.InputError:
        if catch:
            return "caught"
        raise


@jitserve.function
def many(count: int, context: Context) -> list[float]:
    rows = [np.full((1, 1), n, np.float32) for n in range(count)]
    return [y.item() for (y,) in context.call_many("adder.forward", rows)]


@jitserve.function
async def gathered(count: int, context: Context) -> list[float]:
    first = await asyncio.gather(*(context.acall("adder", x=[[n]]) for n in range(count)))
    return [y.item() for (y,) in await context.acall_many("adder", first)]


@jitserve.function
def count(n: int, context: Context) -> int:
    return context.call("counter.forward", n)[0]


@jitserve.function
def ping(context: Context, then: str | None = None) -> str:
    if then is None:
        return "ping"
    meeting.wait(60)
    return context.call(then)[0]


@jitserve.function
def pong(context: Context, then: str | None = None) -> str:
    return ping(context, then) if then else "pong"


@jitserve.function
async def stalling(context: Context) -> str:
    return context.call("through")[0]


@jitserve.function
def through(context: Context) -> str:
    return context.call("awaited")[0]


@jitserve.function
async def awaited() -> str:
    await asyncio.sleep(0)
    return "reached"


@jitserve.function
def hen(context: Context) -> str:
    return context.call("egg")[0]


@jitserve.function
async def egg(context: Context) -> str:
    return (await context.acall(f"{context.model}.hen"))[0]


@jitserve.function
def stuck(mark: Path) -> None:
    mark.touch()
    threading.Event().wait()


@jitserve.function
async def stuck_async(mark: Path) -> None:
    stuck(mark)


@jitserve.function
async def patient(mark: Path) -> None:
    try:
        await asyncio.Event().wait()
    finally:
        mark.touch()


@jitserve.function
def twice(started: Path, go: Path, context: Context) -> list[float]:
    first = context.call("adder", [[0]])[0].item()
    started.touch()
    while not go.exists() and context.seconds_left:
        threading.Event().wait(0.01)
    return [first, context.call("adder", [[0]])[0].item()]


@dataclass
class Box:
    content: np.ndarray


@jitserve.function
def doubled(box: Any) -> Any:
    return Box(2 * box.content) if type(box) is Box else None


@jitserve.function
def objects(context: Context) -> list:
    (box,) = context.call("doubled", Box(np.ones(1 << 20)))
    (note,) = context.call("values.answer", {"title": "mine", "data": b"ab"})
    (again,) = context.call("values.answer", note)
    return [type(box) is Box, box.content.sum(), note.replies[0].title, again.model_dump()["title"]]


@jitserve.function
def large(context: Context) -> bool:
    """Results stay as they are while later ones cross, also from threads of its own."""
    rows = [np.full((50_000 * n, 1), n, np.float32) for n in range(1, 9)]
    with ThreadPoolExecutor(3) as pool:
        sums = list(pool.map(lambda x: context.call("adder", x)[0], rows))
    sums[0] += 0  # They are writable.
    return all(np.array_equal(x + 1, y) for x, y in zip(rows, sums, strict=True))
