"""Pooling."""

from jitserve_engines.formats.legacy.spelling import Spelling

SPELLINGS: dict[str, Spelling] = {
    "pool2d": "pool2d(X, ksize) -> Out",
    "pool3d": "pool3d(X, ksize) -> Out",
    "max_pool2d_with_index": "max_pool2d_with_index(X, kernel_size=ksize) -> Out, Mask",
    "max_pool3d_with_index": "max_pool3d_with_index(X, kernel_size=ksize) -> Out, Mask",
    "unpool": "unpool(X, Indices, output_size) -> Out",
    "unpool3d": "unpool3d(X, Indices, output_size) -> Out",
}
