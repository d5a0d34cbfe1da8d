"""From the vectors of a text's tokens to one for the text, by sentence-transformers' modules."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import BeforeValidator, ConfigDict, Field

from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials
from jitserve.tasks.sections import Section, read_section
from jitserve.tasks.text.settings import read_json, read_settings
from jitserve_engines.tensors.signature import Array

Step = Callable[[Array], Array]
"""Takes and gives a row for each text."""

Mode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]

_USUAL_POOLING = "1_Pooling"
_LARGEST_WEIGHTS = 128 << 20
_ACTIVATIONS: dict[str, Step] = {"Identity": lambda x: x, "Tanh": np.tanh}
# Each takes a text's token vectors, and how many of the first belong to a prompt that is left out.
_POOLS: dict[Mode, Callable[[Array, int], Any]] = {
    "cls": lambda states, _: states[0],
    "max": lambda states, n: states[n:].max(0),
    "mean": lambda states, n: states[n:].sum(0) / (len(states) - n),
    "mean_sqrt_len_tokens": lambda states, n: states[n:].sum(0) / (len(states) - n) ** 0.5,
    "weightedmean": lambda states, n: np.average(states[n:], 0, np.arange(n, len(states)) + 1),
    "lasttoken": lambda states, _: states[-1],
}


class Pooling(Section):
    """Several modes are laid end to end."""

    pooling_mode: Annotated[
        list[Mode], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
    ] = Field([])
    pooling_mode_cls_token: bool = False
    pooling_mode_max_tokens: bool = False
    pooling_mode_mean_tokens: bool = False
    pooling_mode_mean_sqrt_len_tokens: bool = False
    pooling_mode_weightedmean_tokens: bool = False
    pooling_mode_lasttoken: bool = False
    include_prompt: bool = True
    word_embedding_dimension: int | None = None
    embedding_dimension: int | None = None

    @property
    def modes(self) -> list[Mode]:
        switches = (
            self.pooling_mode_cls_token,
            self.pooling_mode_max_tokens,
            self.pooling_mode_mean_tokens,
            self.pooling_mode_mean_sqrt_len_tokens,
            self.pooling_mode_weightedmean_tokens,
            self.pooling_mode_lasttoken,
        )
        return self.pooling_mode or [m for m, on in zip(_POOLS, switches, strict=True) if on]

    def __call__(self, states: Array, prompt_length: int) -> Array:
        skipped = 0 if self.include_prompt else min(prompt_length, len(states) - 1)
        return np.concatenate([_POOLS[mode](states, skipped) for mode in self.modes])


class _Module(Section):
    """An entry of `modules.json`."""

    model_config = ConfigDict(extra="ignore")

    type: str
    path: str = ""

    @property
    def kind(self) -> str:
        """A class of the model's own code keeps its full name, whatever that ends in."""
        is_standard = self.type.startswith("sentence_transformers.")
        return self.type.rpartition(".")[2] if is_standard else self.type


class _Dense(Section):
    in_features: int
    out_features: int
    bias: bool = True
    activation_function: str = "torch.nn.modules.activation.Tanh"
    module_input_name: Literal["sentence_embedding"] | None = None
    module_output_name: Literal["sentence_embedding"] | None = None


class Modules:
    """What follows the transformer. Without `modules.json`, that ends in normalising."""

    def __init__(self, materials: Materials) -> None:
        """Raises `TaskError`."""
        self._materials = materials
        listed = _listed_modules(materials)
        self._pooling_path = _USUAL_POOLING if listed is None else listed[1].path
        self._later = [_Module(type="Normalize")] if listed is None else listed[2:]
        self.normalises = any(each.kind == "Normalize" for each in self._later[-1:])
        self.are_given = bool(listed or materials.find(f"{_USUAL_POOLING}/config.json"))

    def pooling(self) -> Pooling:
        name = f"{self._pooling_path}/config.json"
        if not self.are_given:
            return Pooling(pooling_mode=["mean"])
        if self._materials.find(name) is None:
            raise TaskError(f"modules.json names {name}, which is missing. Copy all of the files.")
        if not (pooling := read_settings(Pooling, self._materials, name)).modes:
            raise TaskError(f"{name} turns no pooling mode on.")
        return pooling

    def steps(self, width: int | None) -> list[Step]:
        """`width` is that of the pooled vectors, if it is known."""
        steps: list[Step] = []
        for module in self._later:
            if module.kind == "Normalize":
                steps.append(normalised)
            elif module.kind == "Dense":
                step, width = _dense(self._materials, module.path, width)
                steps.append(step)
            else:
                raise TaskError(f"modules.json has {module.type:.100}, which is not understood.")
        return steps


def normalised(vectors: Array) -> Array:
    scaled: Array = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return scaled


def _listed_modules(materials: Materials) -> list[_Module] | None:
    if (entries := read_json(materials, "modules.json")) is None:
        return None
    if not isinstance(entries, list):
        raise TaskError("modules.json holds no list of modules.")
    modules = [read_section(_Module, each, "modules.json") for each in entries]
    if [each.kind for each in modules[:2]] != ["Transformer", "Pooling"]:
        types = ", ".join(each.type for each in modules[:2]) or "nothing"
        raise TaskError(f"modules.json starts with {types:.200}, expected Transformer, Pooling.")
    for path in (PurePosixPath(each.path) for each in modules):
        if path.is_absolute() or ".." in path.parts:
            raise TaskError(f"modules.json has the path {path}, which leaves the model's folder.")
    return modules


def _dense(materials: Materials, folder: str, width: int | None) -> tuple[Step, int]:
    """Also gives the width after it."""
    dense = read_settings(_Dense, materials, f"{folder}/config.json")
    activation = _ACTIVATIONS.get(dense.activation_function.rpartition(".")[2])
    if activation is None:
        raise TaskError(f"{folder} has {dense.activation_function:.100}, which is not understood.")
    if width not in (None, dense.in_features):
        raise TaskError(f"{folder} takes {dense.in_features} numbers, but is given {width}.")
    tensors = _read_weights(materials, f"{folder}/model.safetensors")
    expected = {"linear.weight": (dense.out_features, dense.in_features)}
    biases = {"linear.bias": (dense.out_features,)} if dense.bias else {}
    if {name: each.shape for name, each in tensors.items()} != {**expected, **biases}:
        raise TaskError(f"the weights in {folder} do not fit its config.json.")
    weight, bias = tensors["linear.weight"].T, tensors.get("linear.bias", 0)
    return lambda vectors: activation(vectors @ weight + bias), dense.out_features


def _read_weights(materials: Materials, name: str) -> dict[str, Array]:
    if (path := materials.find(name)) is None:
        raise TaskError(f"{name} is missing. A pickle, such as pytorch_model.bin, is never read.")
    try:
        tensors = safetensors.numpy.load(materials.files.read(path, _LARGEST_WEIGHTS))
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise TaskError(f"{name} cannot be read: {error}.") from error
    return {key: each.astype(np.float32) for key, each in tensors.items()}
