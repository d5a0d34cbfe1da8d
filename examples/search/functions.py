"""Search over a few documents, with the built-in `embed` of a model beside this one."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

import jitserve

EMBED = "all-MiniLM-L6-v2.embed"
LINES = Path(__file__).with_name("documents.txt").read_text("utf-8-sig").splitlines()
DOCUMENTS = [line for line in LINES if line.strip()]


class Hit(BaseModel):
    text: str
    score: float


@jitserve.function
def find(
    query: str, context: jitserve.Context, count: Annotated[int, Field(ge=1)] = 3
) -> list[Hit]:
    """The documents that are closest to the query in meaning, best first."""
    (vectors,) = context.call(EMBED, [query, *DOCUMENTS])
    scores = vectors[1:] @ vectors[0]
    return [Hit(text=DOCUMENTS[n], score=scores[n]) for n in (-scores).argsort()[:count]]
