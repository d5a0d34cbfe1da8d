"""Feeds a recording to the recogniser chunk by chunk, and prints its tokens as they come."""

import sys
from itertools import groupby
from pathlib import Path

import numpy as np

import jitserve


def recognise(model, features):
    """Yields each chunk's encoded frames and their CTC scores."""
    sizes = model.attributes
    stride = sizes["chunk_size"] * sizes["subsampling_rate"]
    window = stride - sizes["subsampling_rate"] + sizes["right_context"] + 1
    with model.sequence() as sequence:
        for start in range(0, len(features) - sizes["right_context"], stride):
            chunk = features[None, start : start + window]
            [encoded] = sequence.function("forward_encoder_chunk")(chunk)
            [scores] = sequence.function("ctc_activation")(encoded)
            yield encoded, scores


if __name__ == "__main__":
    features = np.load(Path(__file__).with_name("recording.npz"))["features"]
    with jitserve.Client(sys.argv[1], "recogniser") as model:
        for _, scores in recognise(model, features):
            print(*(token for token, _ in groupby(scores[0].argmax(1)) if token))  # 0 is the blank.
