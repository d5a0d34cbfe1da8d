"""Files to programs, parameters and attributes. See docs/internals/file-formats.md."""

from jitserve_engines.formats.attributes import attributes_from_metadata, attributes_to_metadata
from jitserve_engines.formats.finding import find_layer, holds_layer
from jitserve_engines.formats.layer_files import LayerFiles
from jitserve_engines.formats.misplaced import misplaced_folders
from jitserve_engines.formats.overwriting import refuse_overwritten
from jitserve_engines.formats.reading import OnnxFunction, PaddleFunction, SavedLayer, read_layer

__all__ = [
    "LayerFiles",
    "OnnxFunction",
    "PaddleFunction",
    "SavedLayer",
    "attributes_from_metadata",
    "attributes_to_metadata",
    "find_layer",
    "holds_layer",
    "misplaced_folders",
    "read_layer",
    "refuse_overwritten",
]
