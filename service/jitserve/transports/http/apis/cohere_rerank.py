"""Cohere's `/v1/rerank` and `/v2/rerank`."""

from typing import Annotated, Any, ClassVar, Literal
from uuid import uuid4

from pydantic import BeforeValidator, Field, StrictInt

from jitserve.transports.http.apis.call import Failure, ModelCall

Count = Annotated[StrictInt, Field(ge=1)]


def _text_of(document: Any) -> Any:
    return document.get("text", document) if isinstance(document, dict) else document


class Rerank(ModelCall):
    """Rank documents for a query.

    A document is a string, or an object with `text`. `model` may be left out if one model has the
    task. `truncate` is an addition.
    """

    product: ClassVar[str] = "Cohere"
    path: ClassVar[str] = "/v1/rerank"
    task: ClassVar[str] = "reranking"
    function: ClassVar[str] = "rerank"

    query: str = Field(min_length=1)
    documents: list[Annotated[str, BeforeValidator(_text_of)]] = Field(min_length=1, fail_fast=True)
    top_n: Count | None = None
    return_documents: bool | None = None
    rank_fields: Annotated[list[Literal["text"]], Field(fail_fast=True)] | None = None
    max_tokens_per_doc: Count | None = None
    truncate: bool | None = None

    def inputs(self) -> dict[str, Any]:
        return {
            "query": self.query,
            "texts": self.documents,
            "top_k": self.top_n,
            "truncate": self.truncate,
            "max_text_tokens": self.max_tokens_per_doc,
        }

    def answer(self, model: str, result: Any) -> Any:
        results = [{"index": each["index"], "relevance_score": each["score"]} for each in result]
        for each in results if self.return_documents else ():
            each["document"] = {"text": self.documents[each["index"]]}
        version = self.path.split("/")[1].removeprefix("v")
        meta = {"api_version": {"version": version}, "billed_units": {"search_units": 1}}
        return {"id": str(uuid4()), "results": results, "meta": meta}

    @classmethod
    def refusal(cls, failure: Failure) -> tuple[int, Any]:
        return failure.status, {"id": str(uuid4()), "message": failure.message}


class RerankV2(Rerank):
    """Rank documents for a query, at the path that newer clients use."""

    path: ClassVar[str] = "/v2/rerank"
