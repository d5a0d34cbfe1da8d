"""Puts a sentence encoder and this example's code into a folder that jitserve can serve."""

import argparse
import shutil
from pathlib import Path

from huggingface_hub import snapshot_download

DEFAULT = "Xenova/all-MiniLM-L6-v2"
FILES = ["onnx/model.onnx", "tokenizer.json"]


def set_up(source: str, models: Path) -> None:
    folder = Path(
        source if Path(source).is_dir() else snapshot_download(source, allow_patterns=FILES)
    )
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise SystemExit(f"{source} has no {' and no '.join(missing)}.")
    shutil.copytree(Path(__file__).parent / "embeddings", models / "embeddings", dirs_exist_ok=True)
    for name in FILES:
        shutil.copyfile(folder / name, models / "embeddings" / Path(name).name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder to fill")
    parser.add_argument("--source", default=DEFAULT, help="a name on Hugging Face, or a folder")
    arguments = parser.parse_args()
    set_up(arguments.source, arguments.models)
    print(f"Now run: jitserve serve {arguments.models} --allow-python")
