"""Other products' routes, so that their clients work by changing the address.

To add one, write an `ApiCall` and give it a row in `API_CALLS`. It is then routed, limited, counted
and shown in `/docs` like any other call.
"""

from jitserve.transports.http.apis.call import ApiCall
from jitserve.transports.http.apis.cohere_rerank import Rerank, RerankV2
from jitserve.transports.http.apis.ocr_routes import Ocr, OcrSystem
from jitserve.transports.http.apis.openai_embeddings import Embeddings
from jitserve.transports.http.apis.paddlex_vision import (
    ImageClassification,
    ObjectDetection,
    SemanticSegmentation,
)

API_CALLS: tuple[type[ApiCall], ...] = (
    Embeddings,
    Rerank,
    RerankV2,
    Ocr,
    OcrSystem,
    ImageClassification,
    ObjectDetection,
    SemanticSegmentation,
)
