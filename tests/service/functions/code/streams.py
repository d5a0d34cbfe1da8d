"""Functions that yield. `progress` tells how far the one with a given key has come."""

import asyncio
import contextlib
import itertools
import os
import threading
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

import jitserve

made, closed, gates = {}, set(), {}


class Point(BaseModel):
    x: int


@jitserve.function
def progress(key: str) -> dict:
    return {"made": made.get(key, 0), "closed": key in closed}


@jitserve.function
def release(key: str) -> None:
    gates.setdefault(key, threading.Event()).set()


@jitserve.function
def count(n: int, then: str = "") -> Iterator[int]:
    yield from range(n)
    if then == "refuse":
        raise jitserve.InputError("that is enough.")
    if then == "raise":
        raise ValueError("a secret")
    if then == "lie":
        yield "four"
    if then == "exit":
        os._exit(3)


@jitserve.function
async def acount(n: int, then: str = "") -> AsyncIterator[int]:
    async with asyncio.timeout(600):  # It spans the values, so they need one task.
        for number in count(n, then):
            yield number


@jitserve.function
def gated(key: str, context: jitserve.Context) -> Iterator[str]:
    yield "first"
    while not gates.setdefault(key, threading.Event()).wait(0.01) and context.seconds_left:
        pass
    yield "second"


@jitserve.function
async def until(path: str) -> AsyncIterator[None]:
    while not Path(path).exists():
        yield
        await asyncio.sleep(0.01)


@jitserve.function
def endless(key: str, size: int = 1) -> Iterator[str]:
    try:
        for made[key] in itertools.count(1):
            yield "x" * size
    finally:
        closed.add(key)


@jitserve.function
async def aendless(key: str, size: int = 1) -> AsyncIterator[str]:
    try:
        for made[key] in itertools.count(1):
            yield "x" * size
    finally:
        await asyncio.sleep(0.01)
        closed.add(key)


@jitserve.function
def reused(size: int = 2) -> Iterator[NDArray[np.float32]]:
    array = np.zeros(size, np.float32)
    for _ in range(3):
        array += 1
        yield array


@jitserve.function
def blobs() -> Iterator[bytes]:
    yield from (b"\xff\n\n", b"")


@jitserve.function
def anything(values: list):
    yield from values


@jitserve.function
def points() -> Iterator[Point]:
    return (Point(x=x) for x in range(2))


@jitserve.function
def size_of(data: bytes) -> int:
    return len(data)


@jitserve.function
def listed(context: jitserve.Context) -> list:
    (arrays,), (found,) = context.call("reused"), context.call("points")
    return [*(each.tolist() for each in arrays), *(each.x for each in found)]


@jitserve.function
def relay(name: str, inputs: dict, most: int, context: jitserve.Context):
    yield from itertools.islice(context.stream(name, **inputs), most)


@jitserve.function
async def arelay(name: str, inputs: dict, most: int, context: jitserve.Context):
    async with contextlib.aclosing(context.astream(name, **inputs)) as values:
        async for value in values:
            yield value
            if not (most := most - 1):
                return
