"""Tiny Hugging Face folders, and their answers by plain numpy.

Each token's vector depends on its position and on all unmasked tokens, as in a transformer.
"""

import json

import numpy as np

from tests.onnx_models import save

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "query", ":", "cat", "dog", "mat", "tax", "law", "Cat"]
CLS, SEP = 2, 3
WIDTH, POSITIONS = 8, 40
INPUTS = ("input_ids", "attention_mask", "token_type_ids")

_random = np.random.default_rng(0)
_TOKENS, _PLACES, _TYPES = (
    _random.normal(0, 0.5, (rows, WIDTH)).astype("float32") for rows in (len(WORDS), POSITIONS, 2)
)


def ids_of(text):
    return [WORDS.index(word) if word in WORDS else 1 for word in text.split()]


def states_of(text, second=None):
    first = [CLS, *ids_of(text), SEP]
    ids = first + ([] if second is None else [*ids_of(second), SEP])
    own = _TOKENS[ids] + _PLACES[: len(ids)] + _TYPES[(np.arange(len(ids)) >= len(first)) * 1]
    return np.tanh(own + own.mean(0))


def unit(vector):
    return vector / np.linalg.norm(vector)


def vector_of(text):
    return unit(states_of(text).mean(0))


def score_of(query, text):
    return 1 / (1 + np.exp(-states_of(query, text)[0].sum()))


def graph(outputs=("last_hidden_state",), shape=(-1, -1), more_inputs=(), dtype="int64"):
    def build(g):
        ids, mask, types, *_ = (g.input(name, dtype, shape) for name in (*INPUTS, *more_inputs))
        places = g.op("CumSum", mask, np.int64(1)) - mask
        own = g.op("Gather", _TOKENS, ids) + g.op("Gather", _TYPES, types)
        own = own + g.op("Gather", _PLACES, places)
        weights = g.op("Unsqueeze", g.op("Cast", mask, to=1), np.int64([2]))
        total, count = (g.op("ReduceSum", x, np.int64([1])) for x in (own * weights, weights))
        states = g.op("Tanh", own + total / count)
        first = g.op("Gather", states, np.int64(0), axis=1)
        values = {
            "last_hidden_state": states,
            "sentence_embedding": first * 2,
            "logits": g.op("ReduceSum", first, np.int64([1])),
            "logits of 8 labels": first,
            "logits of each token": states,
        }
        for name in outputs:
            g.output(name.split()[0], values[name])

    return build


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        is_raw = isinstance(content, bytes)
        (folder / name).write_bytes(content if is_raw else json.dumps(content).encode())
    return folder


def hub_folder(folder, files=None, file="onnx/model.onnx", **options):
    save(folder / file, graph(**options))
    config = {"max_position_embeddings": POSITIONS, "hidden_size": WIDTH}
    return write(folder, {"tokenizer.json": _TOKENIZER, "config.json": config, **(files or {})})


def modules(*later):
    paths = ["", "1_Pooling", *later]
    kinds = ["Transformer", *(path.partition("_")[2] for path in paths[1:])]
    listed = zip(paths, kinds, strict=True)
    return [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in listed]


_TOKENIZER = {
    "version": "1.0",
    # As in published files, these two are left over from training.
    "truncation": {"direction": "Right", "max_length": 6, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": {"Fixed": 6},
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    },
    "added_tokens": [],
    "normalizer": None,
    "pre_tokenizer": {"type": "Whitespace"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", CLS], "sep": ["[SEP]", SEP]},
    "decoder": None,
    "model": {
        "type": "WordLevel",
        "vocab": {word: number for number, word in enumerate(WORDS)},
        "unk_token": "[UNK]",
    },
}
