"""Determinants and inverses. The solvers have the default slots."""

from jitserve_engines.formats.legacy.spelling import Spelling

SPELLINGS: dict[str, Spelling] = {
    "determinant": "det(Input) -> Out",
    "slogdeterminant": "slogdet(Input) -> Out",
    "inverse": "inverse(Input) -> Output",
}
