"""OpenAI's `/v1/embeddings`."""

import base64
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, StrictInt

from jitserve.transports.http.apis.call import Failure, FieldError, ModelCall

Text = Annotated[str, Field(min_length=1)]
TokenIds = Annotated[list[StrictInt], Field(min_length=1, fail_fast=True)]

_CODES = {401: "invalid_api_key", 404: "model_not_found"}


class Embeddings(ModelCall):
    """Embed texts.

    `model` may be left out if one model has the task. `truncate` and `prompt_name` are additions.
    """

    product: ClassVar[str] = "OpenAI"
    path: ClassVar[str] = "/v1/embeddings"
    task: ClassVar[str] = "embedding"
    function: ClassVar[str] = "embed_with_usage"

    input: Text | Annotated[list[Text | TokenIds], Field(min_length=1, fail_fast=True)] | TokenIds
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[StrictInt, Field(ge=1)] | None = None
    truncate: bool | None = None
    prompt_name: str | None = None

    def inputs(self) -> dict[str, Any]:
        is_one = isinstance(self.input, str) or isinstance(self.input[0], int)
        return {
            "texts": [self.input] if is_one else self.input,
            "truncate": self.truncate,
            "dimensions": self.dimensions,
            "prompt_name": self.prompt_name,
        }

    def answer(self, model: str, result: Any) -> Any:
        vectors, tokens = result["vectors"], result["tokens"]
        if self.encoding_format != "base64":
            vectors = [np.frombuffer(base64.b64decode(each), "<f4") for each in vectors]
        return {
            "object": "list",
            "data": [
                {"object": "embedding", "index": index, "embedding": vector}
                for index, vector in enumerate(vectors)
            ],
            "model": model,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }

    @classmethod
    def refusal(cls, failure: Failure) -> tuple[int, Any]:
        error = {
            "message": failure.message,
            "type": "invalid_request_error" if failure.status < 500 else "server_error",
            "param": failure.error.field if isinstance(failure.error, FieldError) else None,
            "code": _CODES.get(failure.status),
        }
        return failure.status, {"error": error}
