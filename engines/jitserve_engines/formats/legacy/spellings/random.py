"""Legacy ops that draw random numbers."""

from dataclasses import replace

from jitserve_engines.formats.legacy.spelling import LegacyOp, Spelling, apply_rule
from jitserve_engines.formats.program import Op

_SHAPE = "ShapeTensor|*ShapeTensorList|shape"


def _uniform(op: LegacyOp) -> list[Op]:
    attributes = {"shape": [], "min": -1.0, "max": 1.0, **op.attributes}
    rule = f"uniform({_SHAPE}, MinTensor|min, MaxTensor|max) -> Out"
    return [apply_rule(replace(op, attributes=attributes), rule)]


SPELLINGS: dict[str, Spelling] = {
    "binomial": "binomial(count, prob) -> out",
    "dirichlet": "dirichlet(Alpha) -> Out",
    "exponential": "exponential(X, lam=lambda) -> Out",
    "gaussian_inplace": "gaussian_inplace(x) -> out",
    "gaussian_random": f"gaussian({_SHAPE}) -> Out",
    "gaussian_random_batch_size_like": "gaussian_random_batch_size_like(Input) -> Out",
    "multinomial": "multinomial(X, num_samples) -> Out",
    "randint": f"randint({_SHAPE}) -> Out",
    "standard_gamma": "standard_gamma(x) -> out",
    "top_p_sampling": (
        "top_p_sampling(x, ps, threshold, topp_seed, seed=random_seed)"
        " -> out, ids, topk_scores, topk_ids"
    ),
    "uniform_random": _uniform,
    "uniform_random_batch_size_like": "uniform_random_batch_size_like(Input) -> Out",
    "uniform_random_inplace": "uniform_inplace(X) -> Out",
}
