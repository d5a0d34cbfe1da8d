"""Served as a model's functions.py: a function for each kind of value."""

from __future__ import annotations

import enum
import sys
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

import jitserve


class Mood(enum.Enum):
    GLAD = "glad"


class Note(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    title: str
    data: bytes = b""
    weights: NDArray[np.float32] | None = None
    replies: list[Note] = []


@jitserve.function
def add(a: int, b: float = 0.5) -> float:
    """Adds two numbers."""
    return a + b


@jitserve.function
async def shout(text: str, times: Annotated[int, Field(ge=1, le=3)] = 1) -> str:
    return text.upper() * times


@jitserve.function
def reverse(data: bytes, keep: int = Field(1 << 30, ge=0), tag: str = "") -> bytes:
    return tag.encode() + data[::-1][:keep]


@jitserve.function
def sizes(files: list[bytes]) -> list[int]:
    return np.array([len(file) for file in files])


@jitserve.function
def double(x: NDArray[np.float32]) -> NDArray[np.float32]:
    x *= 2
    return x


@jitserve.function
def dtype(x: np.ndarray) -> str:
    return x.dtype.name


@jitserve.function
def total(numbers: list[int]) -> int:
    assert type(numbers) is list and type(numbers[0]) is int
    return sum(numbers)


@jitserve.function
def answer(note: Note) -> Note:
    assert note.weights is None or note.weights.dtype == np.float32
    return Note(title=f"{len(note.data)} bytes", data=note.data[::-1], replies=[note])


@jitserve.function(name="odd-values")
def odd_values(mood: Mood = Mood.GLAD, side: Literal["left", "right"] = "left"):
    return {"mood": mood, side: (np.float32(1.4), np.nan, np.array([-np.inf])), 3: 2**70}


@jitserve.function
def fail(how: str) -> int:
    if how == "refuse":
        raise jitserve.InputError("that is no good.")
    if how == "exit":
        sys.exit("secret")
    if how == "device":
        raise jitserve.DeviceError("secret")
    return "secret" if how == "result" else int("secret")


@jitserve.function
async def exit_later() -> None:
    sys.exit("secret")


def unmarked():
    pass
