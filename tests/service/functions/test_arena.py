"""Large buffers between two processes."""

import os
import random
import sys

import numpy as np
import pytest

from jitserve.functions.processes.arena import ArenaReader, ArenaWriter
from jitserve.functions.processes.messages import Kind, Packed, Parser
from jitserve.system.shared_files import shared_file


@pytest.fixture
def file():
    with shared_file() as opened:
        yield opened


def written(writer, value):
    packed = Packed.of(value)
    blocks = writer.reserve([each.nbytes for each in packed.large])
    for block, data in zip(blocks, packed.large, strict=True):
        writer.fill(block, 0, data)
    return packed.frame(Kind.ANSWER, 1, 2, blocks)


def test_no_array_changes_while_a_view_of_it_is_held(file):
    writer, parser, chance = ArenaWriter(file), Parser(ArenaReader(file)), random.Random(0)
    held = {}
    for number in range(0, 600, 2):
        arrays = [np.full(chance.randrange(2, 50_000), number + n) for n in range(2)]
        frame = written(writer, arrays)
        cut = chance.randrange(len(frame))
        (message,) = [*parser.feed(frame[:cut]), *parser.feed(frame[cut:])]
        held |= {number + n: each[1:] for n, each in enumerate(message.value.load(False))}
        while len(held) > 8:
            del held[chance.choice(list(held))]
        if chance.random() < 0.2:
            writer.trim()
        assert all((view == key).all() for key, view in held.items())
    assert os.fstat(file.fileno()).st_size < 20 << 20  # A sixth of what has gone through it.


def test_large_values_do_not_go_through_the_socket(file):
    value = np.arange(1 << 20).reshape(1024, -1).T, np.arange(1 << 20)[::2], bytes(1 << 20)
    frame = written(ArenaWriter(file), value)
    (message,) = Parser(ArenaReader(file)).feed(frame)
    assert len(frame) < 1000
    np.testing.assert_equal(message.value.load(False), value)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes the pages back")
def test_unused_pages_are_given_back(file):
    writer = ArenaWriter(file)
    list(Parser(ArenaReader(file)).feed(written(writer, np.ones(1 << 20))))
    writer.trim()
    assert os.fstat(file.fileno()).st_blocks * 512 >= 8 << 20
    writer.trim()
    assert os.fstat(file.fileno()).st_blocks == 0


def test_a_value_brings_no_module_into_the_worker():
    with pytest.raises(Exception, match="takes no value of type this"):
        Packed(b"cthis\nThing\n.", []).load(may_import=False)
    assert "this" not in sys.modules
