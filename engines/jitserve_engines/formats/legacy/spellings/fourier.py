"""Signals. The other complex and Fourier ops have the default slots."""

from jitserve_engines.formats.legacy.spelling import Spelling

SPELLINGS: dict[str, Spelling] = {"stft": "stft(X, Window) -> Out"}
