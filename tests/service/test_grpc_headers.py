"""Our reader of header blocks agrees with hpack's, on sound blocks and on damaged ones."""

import random

import hpack
import pytest

from jitserve.wire.grpc.frames import ProtocolError
from jitserve.wire.grpc.headers import MAX_BYTES, HeaderReader


def blocks(draw, count):
    encoder = hpack.Encoder()
    names = [b":path", b"te", b"user-agent", *(b"x-%d" % n for n in range(90))]
    for _ in range(count):
        if draw.random() < 0.1:
            encoder.header_table_size = draw.choice((0, 100, 4096))
        values = [b"", b"1", draw.randbytes(9), b"a" * draw.choice((126, 127, 128, 300))]
        fields = [
            (draw.choice(names), draw.choice(values), draw.random() < 0.2)
            for _ in range(draw.randrange(12))
        ]
        yield encoder.encode(fields, huffman=draw.random() < 0.5)


def damaged(draw, block):
    place = draw.randrange(len(block) + 1)
    return block[:place] + draw.choice((b"", draw.randbytes(1) + block[place + 1 :]))


@pytest.mark.parametrize("damage", [0, 0.1])
def test_it_reads_and_refuses_what_hpack_does(damage):
    refusals = 0
    for draw in map(random.Random, range(60)):
        ours, theirs = HeaderReader(), hpack.Decoder(MAX_BYTES)
        for sound in blocks(draw, 30):
            block = damaged(draw, sound) if draw.random() < damage else sound
            try:
                expected = dict(theirs.decode(block, raw=True))
            except hpack.HPACKError:
                with pytest.raises(ProtocolError):
                    ours.read(block)
                refusals += 1
                break
            assert ours.read(block) == expected
    assert bool(refusals) == bool(damage)


def test_a_field_far_back_in_the_table_is_found():
    encoder, reader = hpack.Encoder(), HeaderReader()
    fields = [(b"%d" % n, b"v") for n in range(100)]
    assert [reader.read(encoder.encode(fields)) for _ in range(2)] == [dict(fields)] * 2


def test_a_short_block_that_repeats_a_long_field_is_too_large():
    with pytest.raises(ProtocolError, match="metadata is over"):
        HeaderReader().read(hpack.Encoder().encode([(b"x", b"a" * 4000)] * 20))
