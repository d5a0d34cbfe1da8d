"""examples/generation, on a tiny model of GPT-2's form and on distilgpt2."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from tests.published import from_hub
from tests.service.functions.folders import post
from tests.service.streams.reading import END, read
from tests.serving import Server

MAKE_MODEL = Path(__file__).parents[2] / "examples" / "generation" / "make_model.py"
LETTERS = "abcdefghijklmnopqrstuvwxyz"


def write_tiny(folder, width=16, layers=2, longest=32):
    sizes = {"n_layer": layers, "n_head": 2, "n_embd": width, "n_positions": longest}
    config = sizes | {"layer_norm_epsilon": 1e-5, "eos_token_id": len(LETTERS)}
    (folder / "config.json").write_text(json.dumps(config))
    model = {"type": "BPE", "vocab": {each: n for n, each in enumerate(LETTERS)}, "merges": []}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": model, "decoder": {"type": "Fuse"}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    block = {"ln_1": [width], "ln_2": [width]}
    block |= {"attn.c_attn": [width, 3 * width], "attn.c_proj": [width, width]}
    block |= {"mlp.c_fc": [width, 4 * width], "mlp.c_proj": [4 * width, width]}
    shapes = {f"h.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
    shapes |= {"wte": [len(LETTERS), width], "wpe": [longest, width], "ln_f": [width]}
    rng, weights = np.random.default_rng(1), {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = rng.standard_normal(shape, np.float32)
        weights[f"{name}.bias"] = rng.standard_normal(shape[-1], np.float32) / 10
    save_file(weights, folder / "model.safetensors")
    return folder


def plain_loop(folder, prompt, count):
    """It reads the whole text again for each token, so a fault in the cache would show."""
    config = json.loads((folder / "config.json").read_bytes())
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    heads, given, made = config["n_head"], list(tokenizer.encode(prompt).ids), []
    empty = np.zeros((config["n_layer"], 2, heads, 0, config["n_embd"] // heads), np.float32)
    for _ in range(count):
        logits, _ = session.run(None, {"ids": np.int64(given + made), "cache": empty})
        if (best := int(logits.argmax())) == config["eos_token_id"]:
            break
        made.append(best)
    return tokenizer.decode(made)


def streamed_text(source, folder, prompt, count):
    runpy.run_path(MAKE_MODEL)["main"](source, folder / "gpt2")
    with Server(folder / "gpt2", "--allow-python") as server:
        *pieces, end = read(server, "gpt2.generate", prompt=prompt, max_tokens=count)
        assert post(server, "gpt2.generate", prompt=prompt, max_tokens=9999).status_code == 400
    assert end == END and len(pieces) > count // 2
    assert "".join(pieces) == plain_loop(folder / "gpt2", prompt, count)
    return "".join(pieces)


@pytest.mark.slow
def test_the_text_is_that_of_a_plain_loop(tmp_path):
    assert len(set(streamed_text(write_tiny(tmp_path), tmp_path, "hello", 20))) > 2


@pytest.mark.slow
def test_distilgpt2_continues_a_count(tmp_path):
    source = from_hub("distilbert/distilgpt2", "model.safetensors")
    assert streamed_text(source, tmp_path, "1, 2, 3, 4, 5,", 8) == " 6, 7, 8, 9,"
