"""A connection's bytes mean the same wherever its reads end."""

import itertools
import math
import random

import pytest

from jitserve.wire.grpc import frames


def events(found):
    """Frames that only carry on a stream's data may come joined."""
    joined = []
    for kind, flags, stream_id, payload in found:
        if kind == frames.DATA and joined and joined[-1][:3] == (kind, 0, stream_id) and flags < 2:
            payload = joined.pop()[3] + payload
        joined.append((kind, flags, stream_id, payload))
    return joined


@pytest.mark.parametrize("until", [0, math.inf], ids=["late", "in time"])
def test_frames_do_not_depend_on_where_the_reads_end(until):
    draw, found = random.Random(0), []
    for _ in range(300):
        sent = [
            (
                draw.choice([frames.DATA] * 5 + [frames.HEADERS]),
                draw.choice([0] * 5 + [frames.END_STREAM, frames.PADDED]),
                draw.choice([1] * 5 + [3]),
                draw.randbytes(draw.choice([0, 3, 5000, 5000, 16384])),
            )
            for _ in range(8)
        ]
        data = b"".join(itertools.starmap(frames.frame, sent))
        heads = itertools.accumulate(9 + len(each[3]) for each in sent)
        cuts = [end + draw.randint(-2, 12) for end in heads for _ in range(draw.choice([0, 0, 2]))]
        found.clear()
        reader = frames.FrameReader(lambda *frame: found.append(frame))
        for start, end in itertools.pairwise([0, *sorted(cuts), None]):
            rest = data[start:end]
            while rest := reader.feed(rest, until):
                pass
        assert events(found) == events(sent)
