"""Tensor specs, and a caller's values as tensors. Light to import."""
