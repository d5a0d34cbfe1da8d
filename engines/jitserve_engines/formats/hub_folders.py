"""A text model as Hugging Face publishes it: a tokenizer, and ONNX variants of one graph."""

# ruff: noqa: PTH112, PTH113 (unlike those of Path, these checks never raise)

import os
from pathlib import Path

from jitserve_engines.formats.listing import Folder, list_folder

TOKENIZER_FILE = "tokenizer.json"
VARIANTS_FOLDER = "onnx"
_PLAIN = "model"  # Quantised and optimised variants have longer names, and give other answers.
_BARE_WEIGHTS = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)


def is_hub_folder(path: Path) -> bool:
    return os.path.isfile(path / TOKENIZER_FILE)


def holds_variants(path: Path) -> bool:
    """Whether it is a part of the model above it, and no model of its own."""
    return path.name == VARIANTS_FOLDER and is_hub_folder(path.parent)


def list_layer_folder(path: Path) -> Folder:
    """The files among which its layer is: its own, or else those of its ONNX variants."""
    folder, below = list_folder(path), path / VARIANTS_FOLDER
    if not folder.programs and holds_variants(below) and os.path.isdir(below):
        return list_folder(below)
    return folder


def plain_variant(path: Path, folder: Folder) -> str | None:
    """The prefix that is meant where none is given. `folder` lists the layer at `path`."""
    return _PLAIN if folder.first(f"{_PLAIN}.onnx") and is_hub_folder(path) else None


def export_advice(path: Path) -> str:
    """For a folder that holds no layer. It is empty unless that is a hub's."""
    graph = f"{VARIANTS_FOLDER}/{_PLAIN}.onnx"
    if not any(os.path.isfile(path / name) for name in _BARE_WEIGHTS):
        return f" It has {TOKENIZER_FILE}, but no {graph}. Download that too." * is_hub_folder(path)
    found = " It has PyTorch weights, but no graph to run them."
    if not is_hub_folder(path):
        return f"{found} Download a copy of the model with Paddle's files, or export it to ONNX."
    return (
        f"{found} Download a copy with {graph}, or make one with `optimum-cli export onnx --model "
        "FOLDER --task feature-extraction OUT` (for a reranker, `--task text-classification`)."
    )
