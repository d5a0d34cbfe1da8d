"""Normalisation layers, softmax and dropout."""

from jitserve_engines.formats.legacy.spelling import Spelling

_BATCH_NORM = (
    "(X, Mean, Variance, Scale, Bias, data_format=data_layout, _=MomentumTensor)"
    " -> Y, MeanOut, VarianceOut"
)
_DROPOUT = "dropout(X, Seed, dropout_prob, mode=dropout_implementation) -> Out, Mask"

SPELLINGS: dict[str, Spelling] = {
    "batch_norm": f"batch_norm{_BATCH_NORM}",
    "sync_batch_norm": f"sync_batch_norm{_BATCH_NORM}",
    "layer_norm": "layer_norm(X, Scale, Bias) -> Y, Mean, Variance",
    "instance_norm": "instance_norm(X, Scale, Bias) -> Y, SavedMean, SavedVariance",
    "group_norm": "group_norm(X, Scale, Bias, data_format=data_layout) -> Y, Mean, Variance",
    "rms_norm": (
        "rms_norm(x, norm_weight, _=quant_round_type, _=quant_max_bound, _=quant_min_bound) -> out"
    ),
    "affine_channel": "affine_channel(X, Scale, Bias) -> Out",
    "data_norm": "data_norm(X, BatchSize, BatchSum, BatchSquareSum) -> Y",
    "lrn": "lrn(X) -> Out, MidOut",
    "norm": "norm(X) -> Out, Norm",
    "spectral_norm": "spectral_norm(Weight, U, V) -> Out",
    "dropout": _DROPOUT,
    "dropout_nd": _DROPOUT,
}
