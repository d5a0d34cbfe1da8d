"""Other products' routes, so that their clients work by changing the address.

To add one, write an `ApiCall` and give it a row in `API_CALLS`. It is then routed, limited, counted
and shown in `/docs` like any other call.
"""

from jitserve.transports.http.apis.call import ApiCall
from jitserve.transports.http.apis.paddlex_vision import (
    ImageClassification,
    ObjectDetection,
    SemanticSegmentation,
)

API_CALLS: tuple[type[ApiCall], ...] = (
    ImageClassification,
    ObjectDetection,
    SemanticSegmentation,
)
