"""examples/recogniser gives Paddle's answers."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import jitserve
from tests.serving import Server

EXAMPLE = Path(__file__).parents[2] / "examples" / "recogniser"


@pytest.mark.slow
def test_chunk_by_chunk_it_gives_paddles_answers():
    recognise = runpy.run_path(EXAMPLE / "listen.py")["recognise"]
    stored = dict(np.load(EXAMPLE / "recording.npz"))
    with Server(EXAMPLE) as server, jitserve.Client(server.url, "recogniser") as model:
        with ThreadPoolExecutor(4) as callers:
            runs = list(callers.map(list, [recognise(model, stored["features"]) for _ in range(4)]))
        for chunks in runs:
            encoded, scores = (np.concatenate(each, 1) for each in zip(*chunks, strict=True))
            np.testing.assert_allclose(scores, stored["ctc"], rtol=1e-5, atol=1e-5)
        [decoded] = model.function("forward_attention_decoder")([range(8)], encoded)
        np.testing.assert_allclose(decoded, stored["decoder"], rtol=1e-5, atol=1e-5)
        assert server.metric("jitserve_sequences_closed_total", cause="ended") == 4
