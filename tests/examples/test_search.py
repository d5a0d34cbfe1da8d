"""examples/search, on the published model."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from tokenizers import Padding, Tokenizer, Truncation

from tests.published import MINILM, from_hub
from tests.service.functions.folders import post, result
from tests.serving import Server

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "search"
TEXTS = ["A cat sits on the mat.", "", "Zürich 东京 🙂", "tax law " * 100, "why " * 600]


@pytest.fixture(scope="module")
def server():
    with Server(from_hub(MINILM), EXAMPLE, "--allow-python") as server:
        yield server


def reference(folder):
    """One padded batch on plain onnxruntime, pooled as the model's card shows."""
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    batch = tokenizer.encode_batch(TEXTS, padding=Padding(), truncation=Truncation(512))
    ids = np.array([each.ids for each in batch], np.int64)
    mask = np.array([each.attention_mask for each in batch], np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    (states,) = onnxruntime.InferenceSession(folder / "onnx/model.onnx").run(None, inputs)
    means = (states * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def test_vectors_match_the_reference_pooling(server):
    vectors = result(post(server, "all-MiniLM-L6-v2.embed", texts=TEXTS, truncate=True))
    np.testing.assert_allclose(vectors, reference(from_hub(MINILM)), atol=1e-5)


def test_the_closest_document_comes_first(server):
    hits = result(post(server, "search.find", query="I want my money back"))
    assert len(hits) == 3 and "refund" in hits[0]["text"]
