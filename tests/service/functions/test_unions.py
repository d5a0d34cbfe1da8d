"""Base64 and nested lists are decoded for the member of a union that the value is meant for."""

import enum
from dataclasses import dataclass
from datetime import date
from pathlib import PurePosixPath
from typing import Annotated, Literal
from uuid import UUID

import numpy as np
import pytest
from numpy.typing import NDArray
from pydantic import BaseModel, Field, HttpUrl

from jitserve.functions.definition import Definition
from jitserve_engines.errors import InputError

HI = "aGk="
ID = UUID(int=2**100)


class Picture(BaseModel):
    kind: Literal["picture"]
    data: bytes


class Words(BaseModel):
    kind: Literal["words"]
    data: str


@dataclass
class Scan:
    image: bytes


@dataclass
class Masked:
    image: bytes
    mask: bytes


class Choice(enum.Enum):
    AUTO = "auto"


def received(hint, value):
    def code(x: hint): ...

    return Definition("m", "f", code).check({"x": value})["x"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("members", "value", "expected"),
    [
        ((bytes, list[bytes]), HI, b"hi"),
        ((bytes, list[bytes]), [HI], [b"hi"]),
        ((bytes, list[bytes]), [], []),
        ((list[str], list[bytes]), [HI], [HI]),
        ((bytes, dict[str, bytes]), {"a": HI}, {"a": b"hi"}),
        ((bytes, dict[str, bytes]), {"b64": HI}, b"hi"),
        ((bytes, Scan), {"image": HI}, Scan(b"hi")),
        ((bytes, Scan), HI, b"hi"),
        ((bytes, Scan), Scan(b"as it is"), Scan(b"as it is")),
        ((bytes, int), HI, b"hi"),
        ((bytes, str), HI, HI),
        ((bytes, Literal["auto"]), "auto", "auto"),
        ((bytes, Choice), "auto", Choice.AUTO),
        ((bytes, UUID), HI, b"hi"),
        ((bytes, UUID), str(ID), ID),  # It is base64 too, in the alphabet for URLs.
        ((list[bytes], list[UUID]), [HI], [b"hi"]),
        ((list[bytes], list[UUID]), [str(ID)], [ID]),
        ((bytes, date), "2024-02-29", date(2024, 2, 29)),
        ((bytes, HttpUrl), "https://example.com/a.png", HttpUrl("https://example.com/a.png")),
        ((bytes, PurePosixPath), HI, b"hi"),
        ((bytes, PurePosixPath), "a.png", PurePosixPath("a.png")),
        ((str, list[bytes]), [HI], [b"hi"]),
        ((Scan, PurePosixPath), {"image": HI}, Scan(b"hi")),
        ((Scan, dict[str, bytes]), {"other": HI}, {"other": b"hi"}),
        ((list[bytes], list[Scan]), [{"image": HI}], [Scan(b"hi")]),
        ((Scan, Masked), {"image": HI}, Scan(b"hi")),
        ((Scan, Masked), {"image": HI, "mask": HI}, Masked(b"hi", b"hi")),
        ((Picture, Words), {"kind": "picture", "data": HI}, Picture(kind="picture", data=b"hi")),
        ((Picture, Words), {"kind": "words", "data": "test"}, Words(kind="words", data="test")),
        ((NDArray[np.float32], float), 0.1, 0.1),
        ((NDArray[np.float32], bytes), 0.1, np.float32(0.1)),
        ((NDArray[np.float32], list[bytes]), [HI], [b"hi"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_order_of_the_members_does_not_matter(members, value, expected, order):
    first, second = members[::order]
    assert received(first | second, value) == expected


def test_a_list_becomes_the_array_of_a_union():
    array = received(bytes | NDArray[np.float32], [[1, 2]])
    assert (array.dtype, array.tolist()) == (np.float32, [[1, 2]])


def test_each_item_of_a_tagged_list_is_its_own_kind():
    hint = list[Annotated[Picture | Words, Field(discriminator="kind")]]
    parts = received(hint, [{"kind": "words", "data": "test"}, {"kind": "picture", "data": HI}])
    assert [part.data for part in parts] == ["test", b"hi"]


@pytest.mark.parametrize(
    ("value", "place"), [("not base64!", "x"), ([HI, "not base64!"], r"x\[1\]")]
)
def test_what_is_not_base64_is_refused(value, place):
    with pytest.raises(InputError, match=f"input '{place}' is .* expected bytes in base64"):
        received(bytes | list[bytes] | int, value)


@pytest.mark.parametrize("other", [UUID, date, HttpUrl, Choice])
def test_what_suits_no_member_does_not_pass_as_its_letters(other):
    with pytest.raises(InputError, match="expected bytes in base64"):
        received(bytes | other, "not base64!")
    with pytest.raises(InputError, match="expected bytes in base64"):
        received(list[other] | list[bytes], ["not base64!"])
