"""Builds a servable folder from a GPT-2's published weights: make_model.py SOURCE OUT."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx_ir
from safetensors.numpy import load_file

import jitserve

HERE = Path(__file__).parent


def build(config, weights):
    """`forward(ids, cache)` gives the next token's `logits`, and `new_cache`."""
    layers, heads, width = config["n_layer"], config["n_head"], config["n_embd"]
    g = jitserve.Graph()
    ids = g.input("ids", "int64", [-1])
    cache = g.input("cache", "float32", [layers, 2, heads, -1, width // heads])

    def pair(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def normed(x, name):
        return g.op("LayerNormalization", x, *pair(name), epsilon=config["layer_norm_epsilon"])

    def dense(x, name):
        return g.op("Gemm", x, *pair(name))

    def pick(x, index):
        return g.op("Gather", x, np.int64(index))

    known = g.size(cache, 3)
    total = known + g.size(ids, 0)
    places, all_places = (g.op("Range", start, total, np.int64(1)) for start in (known, known * 0))
    is_ahead = all_places > g.reshape(places, [-1, 1])
    vocabulary = g.constant(weights["wte.weight"])
    x = g.op("Gather", vocabulary, ids) + g.op("Gather", weights["wpe.weight"], places)
    new_cache = []
    for n in range(layers):
        mixed = dense(normed(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn")
        mixed = g.op(
            "Transpose", g.reshape(mixed, [-1, 3, heads, width // heads]), perm=[1, 2, 0, 3]
        )
        memory = g.op("Concat", pick(cache, n), pick(mixed, [1, 2]), axis=2)  # Keys and values.
        new_cache.append(g.op("Unsqueeze", memory, np.int64([0])))
        scores = pick(mixed, 0) @ g.op("Transpose", pick(memory, 0), perm=[0, 2, 1])
        scores = g.op("Where", is_ahead, np.float32(-np.inf), scores / (width // heads) ** 0.5)
        seen = g.op("Transpose", g.op("Softmax", scores) @ pick(memory, 1), perm=[1, 0, 2])
        x = x + dense(g.reshape(seen, [-1, width]), f"h.{n}.attn.c_proj")
        hidden = dense(normed(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")
        x = x + dense(g.op("Gelu", hidden, approximate="tanh"), f"h.{n}.mlp.c_proj")
    logits = g.op("Gemm", normed(pick(x, [-1]), "ln_f"), vocabulary, transB=1)
    g.output("logits", pick(logits, 0))
    g.output("new_cache", g.op("Concat", *new_cache, axis=0))
    return g


def main(source, out):
    config = json.loads((source / "config.json").read_bytes())
    saved = load_file(source / "model.safetensors")
    weights = {name.removeprefix("transformer."): array for name, array in saved.items()}
    out.mkdir(parents=True, exist_ok=True)
    onnx_ir.save(build(config, weights).model(), out / "model.onnx")
    for file in (source / "config.json", source / "tokenizer.json"):
        shutil.copy(file, out)
    for file in (HERE / "functions.py", HERE / "jitserve.toml"):
        shutil.copy(file, out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
