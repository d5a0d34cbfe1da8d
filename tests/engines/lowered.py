"""A saved layer's functions as ONNX models, for tests that look at graphs."""

from jitserve_engines.compiler.compiling import lower_layer
from jitserve_engines.compiler.shared_weights import rewrite_together
from jitserve_engines.formats import read_layer
from jitserve_engines.formats.versions import find_files


def function_models(path, rewritten=True):
    models = lower_layer(read_layer(find_files(path), ()))
    return rewrite_together(models) if rewritten else models
