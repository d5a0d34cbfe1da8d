"""Small inputs that would take minutes or gigabytes, if any step were worse than linear."""

import io
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image
from pydantic import BaseModel

from jitserve.core.target import splits
from jitserve.functions.adapting import adapter_for, to_array
from jitserve.functions.definition import Definition
from jitserve.tasks.documents import open_document
from jitserve.tasks.documents.selection import select_pages
from jitserve.tasks.text.embedding import TokenIds
from jitserve.tasks.text.tokenizing import check_pairs
from jitserve.transports.http.codecs.file_inputs import with_query
from jitserve.transports.http.codecs.forms import read_form
from jitserve.wire.values import from_tensor
from jitserve_engines.errors import InputError, TooLargeError


class Tree(BaseModel):
    data: bytes = b""
    children: list["Tree"] = []


def takes_json(value: dict[str, list]) -> int:
    return len(value)


def takes_tokens(texts: list[str | TokenIds]) -> int:
    return len(texts)


def picture(format):
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), format)
    return file.getvalue()


def test_a_name_longer_than_any_model_and_function_is_not_split():
    assert len(list(splits("." * 500))) == 500
    assert next(splits("." * 60_000), None) is None


def test_a_bad_value_deep_in_a_tree_is_found_in_one_pass():
    value = {"data": "!!!"}
    for _ in range(60):
        value = {"children": [value]}
    with pytest.raises(InputError, match=r"tree(\.children\[0\]){3}"):
        adapter_for(Tree)(value, "tree")


def test_only_the_first_bad_token_of_a_text_is_reported():
    with pytest.raises(InputError, match=r"texts\[0\]\[0\]") as refusal:
        Definition("m", "f", takes_tokens).check({"texts": [[None] * 9]})
    assert "[0][1]" not in str(refusal.value)


def test_one_long_string_does_not_widen_the_others():
    value = [["a" * 5000]] + [[""]] * 5000
    tracemalloc.start()
    try:
        array = to_array(None, value, "x")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert array.tolist() == value
    assert peak < 5000 * 5000


def test_a_field_or_an_element_holds_long_text_but_not_endless_values():
    signature = Definition("m", "f", takes_json).signature
    readers = (
        lambda text: with_query(signature, {}, {"value": [text]})[0]["value"],
        lambda text: from_tensor(signature.by_name["value"], np.array([text], object)),
    )
    for read in readers:
        assert read(b'{"a": ["%b"]}' % (b"x" * 2**21)) == {"a": ["x" * 2**21]}
        with pytest.raises(TooLargeError, match="1,048,576 values"):
            read(b'{"a": [%b[]]}' % (b"[]," * 2**19))


def test_the_headers_of_a_form_are_limited_together():
    part = b"--b\r\nContent-Disposition: form-data; name=a%b\r\n\r\n1\r\n" % (b" " * 4000)
    kind = b"multipart/form-data; boundary=b"
    assert read_form(part * 2 + b"--b--", kind) == {"a": [b"1", b"1"]}
    with pytest.raises(TooLargeError, match="headers"):
        read_form(part * 200 + b"--b--", kind)


def test_a_query_may_be_long_only_beside_few_texts():
    check_pairs("a" * 1_000_000, ["b"] * 16)
    with pytest.raises(TooLargeError, match="it may have 7,812"):
        check_pairs("a" * 1_000_000, ["b"] * 2048)


def test_every_page_may_be_listed_but_not_without_end():
    assert select_pages(", ".join(map(str, range(500))), 500) == list(range(500))
    with pytest.raises(TooLargeError, match="pages"):
        select_pages("0," * 5000, 500)


@pytest.mark.parametrize(
    ("format", "start", "part", "count"),
    [
        ("JPEG", 2, b"\xff\xe1\0\x08Exif\0\0", 300),
        ("JPEG", 2, b"\xff\xe5\0\x03x", 60_000),
        ("PNG", 33, b"\0\0\0\0prIv" + struct.pack(">I", zlib.crc32(b"prIv")), 110_000),
    ],
    ids=["exif", "segments", "chunks"],
)
def test_an_image_of_endless_parts_is_refused(format, start, part, count):
    data = picture(format)
    with open_document(data[:start] + part * 3 + data[start:]) as document:
        assert document.page(0).pixels.shape == (8, 8, 3)
    padded = data[:start] + part * count + data[start:]
    with pytest.raises(TooLargeError, match="parts"), open_document(padded):
        pass
