"""Properties of the codecs, which must hold whichever parser a body's size selects."""

import functools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from jitserve.transports.decoding_process import DecodingProcess, ProcessLost
from jitserve.transports.http.codecs.messages import Envelope
from jitserve.transports.http.codecs.v1 import decode_call, decode_predict
from jitserve.transports.http.codecs.v2 import decode_inference
from jitserve.wire import json_writing
from jitserve.wire.datatypes import DATATYPES, to_bytes
from jitserve.wire.json_writing import LongArrays, dumps, tensor_json
from jitserve.wire.signature import Signature
from jitserve_engines.errors import Error, InputError
from jitserve_engines.tensors.signature import TensorSpec

PADDING = b" " * 20_000  # Makes a body large enough for simdjson.
NUMERIC = [dtype for dtype in DATATYPES if dtype.kind in "biuf"]
TENSORS = arrays.arrays(st.sampled_from(NUMERIC), arrays.array_shapes(min_dims=0, max_side=7))


def envelope(body, dtype, json_length=None, names=("x",)):
    specs = tuple(TensorSpec(name, np.dtype(dtype), None) for name in names)
    signature = Signature.of_tensors("forward", specs, specs)
    return Envelope(body, json_length, {"forward": signature}, "forward")


def outcome(decoder, body, dtype, **options):
    try:
        inputs = decoder(envelope(body, dtype, **options)).inputs.values()
    except Error:
        return "refused"
    return [(array.dtype, array.shape, repr(array.tolist())) for array in inputs]


@given(TENSORS, st.sampled_from([b"", PADDING]))
def test_what_is_written_reads_back_the_same(array, padding):
    text = dumps({"inputs": tensor_json(array)})
    json.loads(text, parse_constant=pytest.fail)
    (read,) = decode_call(envelope(text + padding, array.dtype)).inputs.values()
    np.testing.assert_array_equal(read, array, strict=True)


@given(TENSORS, st.sampled_from(["flat", "nested", "binary"]), st.sampled_from([b"", PADDING]))
def test_every_v2_form_of_a_tensor_means_the_same(array, form, padding):
    tensor = {"name": "x", "shape": array.shape, "datatype": DATATYPES[array.dtype]}
    tail = bytes(to_bytes(array)) if form == "binary" else b""
    if form == "binary":
        tensor["parameters"] = {"binary_data_size": len(tail)}
    else:
        tensor["data"] = (array.ravel() if form == "flat" else array).tolist()
    head = json.dumps({"inputs": [tensor]}).encode() + padding
    (read,) = decode_inference(envelope(head + tail, array.dtype, len(head))).inputs.values()
    np.testing.assert_array_equal(read, array, strict=True)


@pytest.mark.parametrize("shape", [(40_000,), (3, 20_000), (20_000, 2), (2, 1, 3, 9_000)])
def test_a_large_array_is_written_whole(shape):
    array = np.arange(np.prod(shape), dtype="float64").reshape(shape).T
    array[(-1,) * array.ndim] = np.inf
    np.testing.assert_array_equal(np.array(json.loads(dumps(tensor_json(array))), float), array)


@pytest.mark.parametrize(
    "shape", [(300_000,), (2, 1, 150_000), pytest.param((300_000, 1, 1), marks=pytest.mark.slow)]
)
def test_long_results_are_written_in_their_places(shape):
    longest = np.full(shape, -1.2345678901234567e-308)
    results = [longest, np.ones(3), np.arange(300_000.0).reshape(shape)]
    tensors = [{"name": name, "datatype": "FP64", "shape": [1], "data": [1]} for name in "abc"]
    for decoder, inputs in (decode_call, dict.fromkeys("abc", 1)), (decode_inference, tensors):
        body = json.dumps({"id": "\0", "inputs": inputs}).encode()
        reply = decoder(envelope(body, "float64", names="abc")).encode("m", "1", results)
        outputs = json.loads(bytes(reply.body))["outputs"]
        if decoder is decode_call:
            assert list(outputs.values()) == [each.tolist() for each in results]
        else:
            assert [each["data"] for each in outputs] == [each.ravel().tolist() for each in results]


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0), (2, 3, 0, 4)])
def test_an_empty_array_is_written_as_its_lists(shape):
    assert json.loads(dumps(tensor_json(np.empty(shape)))) == np.empty(shape).tolist()


ODD = st.sampled_from(
    [None, True, "NaN", "1", 1.5, 2.0, 2**53 + 1, 2**63, 1e60, [], [1], [1, 2], {}]
)


@settings(max_examples=300)
@given(st.data(), st.sampled_from(["float32", "int64", "uint8"]))
def test_the_quick_parser_never_reads_a_body_differently(data, dtype):
    rows = np.arange(80).reshape(2, 40).tolist()
    for _ in range(data.draw(st.integers(0, 2))):
        row, position = data.draw(st.sampled_from(rows)), data.draw(st.integers(0, 37))
        row[position : position + data.draw(st.integers(0, 2))] = data.draw(
            st.lists(ODD, max_size=1)
        )
    forms = [{"inputs": rows}, {"instances": rows}, {"instances": [{"x": row} for row in rows]}]
    text = json.dumps(data.draw(st.sampled_from(forms)))
    exact = outcome(decode_call, text.encode("utf-16"), dtype)
    assert outcome(decode_call, text.encode(), dtype) == exact
    assert outcome(decode_call, text.encode() + PADDING, dtype) == exact


def test_a_list_hidden_among_numbers_is_found_in_a_large_body():
    body = json.dumps({"inputs": [*range(10_000), [], [1, 2]]}).encode()
    with pytest.raises(InputError, match=r"ragged: it has a list of 0 at \[10000\]"):
        decode_call(envelope(body, "float32"))


KEYS = "inputs instances outputs name shape datatype data parameters binary_data_size id x y"
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["x", "FP32", ""]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
    max_leaves=12,
)
VALID = {
    decode_call: {"instances": [{"x": [1], "y": 2}], "outputs": ["x"]},
    decode_predict: {"inputs": {"x": [1], "y": 2}, "signature_name": "forward"},
    decode_inference: {
        "id": "a",
        "parameters": {"timeout": 1, "binary_data_output": True},
        "inputs": [
            {"name": "x", "shape": [1], "datatype": "FP32", "data": [1]},
            {"name": "y", "shape": [], "datatype": "FP32", "parameters": {"binary_data_size": 4}},
        ],
        "outputs": [{"name": "x", "parameters": {"binary_data": False}}],
    },
}


def with_one_change(data, value):
    if not isinstance(value, list | dict) or not value or not data.draw(st.integers(0, 4)):
        return data.draw(ANY_JSON | st.just(list(range(40))))
    changed = value.copy()
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed[key] = with_one_change(data, value[key])
    return changed


@settings(max_examples=600)
@given(st.data(), st.sampled_from(list(VALID)), st.sampled_from([b"", PADDING]))
@pytest.mark.slow
def test_a_damaged_request_gives_only_our_own_errors(data, decoder, padding):
    head = json.dumps(with_one_change(data, VALID[decoder])).encode() + padding
    body = head + bytes(4 * (decoder is decode_inference))
    try:
        decoded = decoder(envelope(body, "float32", len(head), names=("x", "y")))
        assert decoded.encode("m", "1", list(decoded.inputs.values())).status == 200
    except Error as error:
        assert len(str(pickle.loads(pickle.dumps(error)))) < 600


@given(st.binary(max_size=40), st.sampled_from(list(VALID)), st.none() | st.integers(0, 50))
def test_arbitrary_bytes_are_refused_or_read_whole(body, decoder, json_length):
    result = outcome(decoder, body, "uint8", json_length=json_length)
    assert result == "refused" or result[0][1] == (len(body),)


def test_a_decoding_process_returns_arrays_and_errors_and_may_die():
    process = DecodingProcess()
    decoder = functools.partial(envelope(b"", "int8").decode_with, decode_call)
    assert process.decode(decoder, b'{"inputs": 3}').inputs["x"] == 3
    with pytest.raises(InputError, match="300"):
        process.decode(decoder, bytearray(b'{"inputs": 300}'))
    process._process.kill()
    with pytest.raises(ProcessLost):
        process.decode(decoder, b'{"inputs": 3}')
    process.close()


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
@pytest.mark.parametrize("shape", [(60,), (60, 1, 1), (3, 4, 5)])
def test_a_long_array_has_room_for_its_longest_numbers_and_little_more(dtype, shape, monkeypatch):
    monkeypatch.setattr(json_writing, "LONG", 1)
    if dtype.kind == "f":
        numbers = -np.finfo(dtype).smallest_normal, -1.2345678901234567e-5, -np.inf
    else:
        numbers = (False,) if dtype.kind == "b" else (np.iinfo(dtype).min or np.iinfo(dtype).max,)
    for number in numbers:
        array, long = np.full(shape, number, dtype), LongArrays()
        text = long.fill(long.gap_for(array))
        assert text == dumps(tensor_json(array))
        assert dtype.kind == "f" or len(text.obj) < 1.5 * len(text)
