"""A Hugging Face folder's settings, as transformers and sentence-transformers save them."""

import json
from typing import Any, Literal, TypeVar

from pydantic import ConfigDict, Field

from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials
from jitserve.tasks.sections import Section, read_section

S = TypeVar("S", bound=Section)

# These count positions from the id after their padding token's.
_LATE_POSITIONS = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet", "longformer")


class _Excerpt(Section):
    """Of a file whose other keys only repeat what the graph and the tokenizer hold."""

    model_config = ConfigDict(extra="ignore", protected_namespaces=())


class ModelConfig(_Excerpt):
    """`config.json`"""

    model_type: str = ""
    hidden_size: int | None = None
    vocab_size: int | None = None
    max_position_embeddings: int = 0
    position_embedding_type: str = ""
    pad_token_id: int | None = None
    id2label: dict[str, Any] = Field({})

    @property
    def first_position(self) -> int:
        return 2 if self.model_type in _LATE_POSITIONS else 0

    @property
    def has_position_table(self) -> bool:
        """Rotary and relative positions go on beyond `max_position_embeddings`."""
        return self.position_embedding_type == "absolute" or self.first_position > 0


class TokenizerConfig(_Excerpt):
    """`tokenizer_config.json`"""

    model_max_length: float = 0
    """10**30 stands for none."""
    truncation_side: Literal["left", "right"] = "right"


class SentenceConfig(Section):
    """`sentence_bert_config.json`"""

    max_seq_length: int = Field(0, ge=0)
    do_lower_case: bool = False
    transformer_task: Literal["feature-extraction", "sequence-classification"] | None = None
    module_output_name: Literal["token_embeddings", "scores"] | None = None
    # These only say how to load and run PyTorch's weights.
    modality_config: Any = None
    model_args: Any = None
    config_args: Any = None
    unpad_inputs: Any = None


class Usage(_Excerpt):
    """`config_sentence_transformers.json`"""

    prompts: dict[str, str | None] = Field({})
    default_prompt_name: str | None = None
    truncate_dim: int | None = Field(None, ge=1)


def read_json(materials: Materials, name: str) -> Any:
    """None if there is no such file. Raises `TaskError`."""
    if (path := materials.find(name)) is None:
        return None
    try:
        return json.loads(materials.files.text(path))
    except (ValueError, RecursionError) as error:
        raise TaskError(f"{name} is not valid JSON: {error}.") from error


def read_settings(kind: type[S], materials: Materials, name: str) -> S:
    """A missing file gives the defaults. Raises `TaskError`."""
    return read_section(kind, read_json(materials, name), name)
