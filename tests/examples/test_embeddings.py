"""examples/embeddings, set up as its README says."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Padding, Tokenizer, Truncation

from tests.service.functions.folders import post, result

SET_UP = Path(__file__).parents[2] / "examples" / "embeddings" / "set_up.py"
TEXTS = ["A cat sits on the mat.", "The kitten is on a rug", "", "Zürich 东京 🙂", "tax law " * 200]


def reference(folder):
    """One padded batch on plain onnxruntime, pooled as the model's card shows."""
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    batch = tokenizer.encode_batch(TEXTS, padding=Padding(), truncation=Truncation(256))
    ids = np.array([each.ids for each in batch], np.int64)
    mask = np.array([each.attention_mask for each in batch], np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    (states,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, inputs)
    means = (states * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def test_vectors_match_the_reference_pooling(serve, tmp_path):
    subprocess.run([sys.executable, SET_UP, tmp_path], check=True)
    server = serve(tmp_path, "--allow-python")
    vectors = np.array(result(post(server, "embeddings.embed", texts=TEXTS)))
    np.testing.assert_allclose(vectors, reference(tmp_path / "embeddings"), atol=1e-5)
    assert vectors[0] @ vectors[1] > 0.5 > vectors[0] @ vectors[4]
    for texts in ([], [1], "one string"):
        assert post(server, "embeddings.embed", texts=texts).status_code == 400
