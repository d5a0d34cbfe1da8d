"""The shortcuts in C give what the general code gives, or nothing."""

import json
import random
import shutil
import sysconfig
from decimal import Decimal, localcontext

import numpy as np
import pytest

from jitserve.scheduling import shared, statistics
from jitserve.transports.http.codecs.large_json import decode_numbers
from jitserve.transports.http.codecs.v1 import decode_call, decode_predict
from jitserve.transports.http.codecs.v2 import decode_inference
from jitserve.wire import compiled
from jitserve.wire.datatypes import DATATYPES
from jitserve_engines.errors import InputError
from tests.service.test_codecs import envelope, outcome
from tests.service.test_http_parser import parse

pytestmark = pytest.mark.skipif(
    not compiled.IS_BUILT and not shutil.which(sysconfig.get_config_var("CC").split()[0]),
    reason="there is no C compiler",
)


def read(text, code="d"):
    out = np.zeros(len(text), code)
    if (found := compiled.read_into(text, 0, out, code)) is None:
        return None
    end, shape = found
    assert text[end - 1 : end] == b"]"
    return out[: np.prod(shape)].reshape(shape)


def damaged(draw, text, alphabet):
    text = bytearray(text)
    for _ in range(draw.randint(0, 2)):
        start = draw.randrange(len(text))
        text[start : start + draw.randint(0, 2)] = draw.choice(alphabet)
    return bytes(text)


def near_a_tie(draw):
    """Within 19 digits of the middle between two floats, where the last bit is hardest to tell."""
    low = draw.uniform(1, 10) * 10.0 ** draw.randint(-70, 14)
    with localcontext(prec=400):
        return f"{(Decimal(low) + Decimal(np.nextafter(low, np.inf))) / 2:.18e}"


def test_every_number_is_the_nearest_float():
    draw = random.Random(0)
    texts = ["0", "-0", "-0.0", "0e9999", "1e-9999", "5e-324", "0.9999999999999999999", "1E+2"]
    texts += ["4503599627370495.25", "4503599627370494.75", "0." + "0" * 40 + "1234567890123456789"]
    for _ in range(10_000):
        digits = draw.randrange(10 ** draw.randint(1, 19))
        texts += [f"-{digits}e{draw.randint(-90, -4)}", near_a_tie(draw)]
        texts += [repr(draw.gauss(0, 1) * 10.0 ** draw.randint(-46, 14)), f"{draw.random():.3f}"]
    text = f"[{','.join(texts)}]".encode()
    for code in "df":
        assert read(text, code).tobytes() == np.array(json.loads(text), "d").astype(code).tobytes()


def test_a_plain_float32_is_rounded_by_way_of_float64():
    draw, texts = random.Random(0), ["0.0", "-0.0", "999999999.5", "1234567890.5", "16777217.0"]
    for _ in range(5000):
        low = np.float32(draw.uniform(-10, 10) * 10.0 ** draw.randint(-12, 8))
        tie = (float(low) + float(np.nextafter(low, np.float32("inf")))) / 2
        for number in (float(low), tie, np.nextafter(tie, 0)):
            texts.append(f"{number:.{draw.randint(1, 30)}f}")
    texts = [text for text in texts if len(text.replace(".", "").lstrip("-0")) <= 19]
    text = f"[{', '.join(texts)}]".encode()
    assert read(text, "f").tobytes() == np.array(json.loads(text), "d").astype("f").tobytes()


@pytest.mark.parametrize(
    ("code", "number", "fits"),
    [
        ("i", "2147483647", True),
        ("i", "2147483648", False),
        ("q", "-9223372036854775807", True),
        ("q", "9223372036854775808", False),
        ("q", "18446744073709551617", False),
        ("q", "1.5", False),
        ("f", "3.4028235e38", True),
        ("f", "-3.4028236e38", False),
        ("d", "4503599627370497", False),
        ("d", "1e999", False),
        ("d", "1e4294967296", False),
    ],
)
def test_a_number_that_would_change_is_left(code, number, fits):
    array = read(f"[{number}]".encode(), code)
    assert array == np.array(json.loads(number), code) if fits else array is None


def test_only_valid_rectangles_are_read():
    draw, count = random.Random(0), 0
    alphabet = [b"", b"\0", b"\xb5", b"true", b"1" * 20, *(bytes([c]) for c in b"[],.-+eE0 \n:/")]
    for _ in range(20_000):
        text = damaged(draw, b"[[1.5, -20,3e-2],\n [0.12345678901234567,0 ,1E5]]", alphabet)
        if (array := read(text)) is not None:
            count += 1
            assert array.tolist() == json.JSONDecoder().raw_decode(text.decode("latin-1"))[0]
    assert count > 5000
    assert read(b"[" * 5000 + b"1" + b"]" * 5000) is None


def test_only_valid_floats_are_read():
    draw, count, room = random.Random(0), 0, b",0.5" * 9 + b"]"
    alphabet = [b"", b"\0", b"\xb5", b"1" * 9, *(bytes([c]) for c in b"[],.-+e0 :/")]
    for _ in range(10_000):
        text = b"[" + damaged(draw, b"1.5,-20.25, 0.1234567890123,-0.0", alphabet) + room
        if (array := read(text, "f")) is not None:
            count += 1
            numbers = json.JSONDecoder().raw_decode(text.decode("latin-1"))[0]
            assert array.tobytes() == np.array(numbers, "d").astype("f").tobytes()
    assert count > 2500


@pytest.mark.parametrize("text", [b"", b"," * 1000, b"1, 22," * 481], ids=len)
def test_commas_are_counted(text):
    assert compiled.count_commas(memoryview(text)) == text.count(b",")


def test_nothing_is_written_past_the_end():
    space = np.zeros(4, "int32")
    assert compiled.read_into(b"[1,2,3,4]", 0, space[:3], "i") is None
    assert compiled.read_into(b"[1,2,3,4]", 0, space[:3], "q") is None
    assert compiled.read_into(b"[" + b"1.5," * 20 + b"1]", 0, space[:3], "f") is None
    assert space[3] == 0


def bodies(dtype):
    rows = np.arange(80).reshape(2, 40).tolist()
    tensor = {"name": "x", "shape": [2, 40], "datatype": DATATYPES[np.dtype(dtype)]}
    return [
        (decode_call, {"inputs": rows, "id": '":[' + "1," * 40 + "1]\\"}),
        (decode_call, {"inputs": {"x": [*rows[0], 0.5]}}),
        (decode_predict, {"signature_name": "serving_default", "instances": rows}),
        (decode_inference, {"inputs": [{**tensor, "data": rows}]}),
        (decode_inference, {"inputs": [{"data": rows[0] + rows[1], **tensor}]}),
    ]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool"])
def test_a_large_body_means_the_same_with_its_lists_lifted_out(dtype):
    draw, lifted = random.Random(0), []
    alphabet = [b"", b"null", b'"NaN"', b"1e60", b'"inputs":1,', *(bytes([c]) for c in b'[]{,."\\')]

    def decode(envelope):
        lifted.append(decoded := decode_numbers(decoder, envelope))
        return decoded or decoder(envelope)

    for decoder, body in bodies(dtype) * 100:
        text = damaged(draw, json.dumps(body, indent=draw.choice([None, 1])).encode(), alphabet)
        assert outcome(decode, text, dtype) == outcome(decoder, text, dtype)
    assert sum(map(bool, lifted)) > 100 or dtype == "bool"


def test_lists_of_several_inputs_are_kept_apart():
    inputs = {"a": list(range(50_000)), "b": [0.5] * 50_000}
    call = decode_numbers(
        decode_call, envelope(json.dumps({"inputs": inputs}).encode(), "float32", names="ab")
    )
    assert {name: array.tolist() for name, array in call.inputs.items()} == inputs
    with pytest.raises(InputError, match=r"has 256 at \[256\]"):
        decode_numbers(decode_call, envelope(b'{"inputs":%r}' % inputs["a"], "uint8"))


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": [[1] * 50_000, [1]]},
        {"instances": [{"x": [1] * 50_000}, {"x": [0.5] * 50_000}]},
        {"inputs": [1] * 100, "id": "a" * 50_000},
    ],
)
def test_what_would_hold_the_interpreter_is_left_to_a_process(body):
    assert decode_numbers(decode_call, envelope(json.dumps(body).encode(), "float32")) is None


def test_a_plain_request_is_what_httptools_reads(monkeypatch):
    def parsed(data):
        return parse([data, request])

    request = (
        b"POST /a/b?c=d HTTP/1.1\r\nHost: a\r\nX_1-b:  v w \r\nEmpty:\r\n"
        b"Connection: keep-alive\r\nContent-Length: 4\r\n\r\n1234"
    )
    lines = b"Transfer-Encoding: chunked|Content-Length: 4|Connection: close|Upgrade: h2c|Host: b"
    alphabet = [b"", b"\r\n", *(bytes([c]) for c in range(256))]
    alphabet += [b"\r\n" + line for line in (lines + b"|Proxy-Connection: close").split(b"|")] * 20
    draw = random.Random(0)
    plain = [
        data
        for _ in range(20_000)
        if compiled.read_request(data := damaged(draw, request, alphabet))
    ]
    quick = list(map(parsed, plain))
    monkeypatch.setattr(compiled, "IS_BUILT", False)
    assert len(set(plain)) > 500
    for data, messages in zip(plain, quick, strict=True):
        assert messages == parsed(data), data


def test_a_plain_request_has_exactly_the_body_that_it_announces():
    head = b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n"
    assert [size for size in range(100) if compiled.read_request(head % size + b"1234")] == [4]


def test_counting_gives_the_numbers_that_python_gives():
    draw, bounds = random.Random(0), statistics.SECONDS
    quick, slow = (memoryview(bytearray(8 * (len(bounds) + 2))).cast("d") for _ in range(2))
    for value in [0, -1.0, 1e9, *bounds, *(10 ** draw.uniform(-5, 2) for _ in range(500))]:
        compiled.observe(quick, bounds, value)
        statistics._observe(slow, bounds, value)
        compiled.add_each(quick[3:], 1, -1, value)
        shared._add_each(slow[3:], 1, -1, value)
        assert quick == slow


@pytest.mark.parametrize(
    "call",
    [
        lambda numbers: compiled.add_each(numbers, 1, 2, 3, 4, 5),
        lambda numbers: compiled.add_each(numbers, "1"),
        lambda numbers: compiled.add_each(numbers[::2], 1),
        lambda numbers: compiled.add_each(numbers.cast("B"), 1),
        lambda numbers: compiled.observe(numbers, (1, 2, 3), 9),
        lambda numbers: compiled.observe(numbers, [1, 2], 9),
    ],
)
def test_counting_writes_nothing_for_arguments_that_do_not_fit(call):
    memory = bytearray(64)
    with pytest.raises((TypeError, IndexError, BufferError, SystemError)):
        call(memoryview(memory).cast("d")[:4])
    assert not any(memory)
