"""Statistical checks. A right generator fails each less than once in 100,000 seeds."""

import math

import numpy as np

_DEVIATIONS = 5.5


def uniform_cdf(low, high):
    return lambda x: np.clip((x - low) / (high - low), 0, 1)


def normal_cdf(mean, std):
    return np.vectorize(lambda x: (1 + math.erf((x - mean) / std / math.sqrt(2))) / 2)


def assert_follows(numbers, cdf):
    """Kolmogorov and Smirnov's test."""
    shares = cdf(np.sort(numbers, axis=None).astype("float64"))
    distance = np.abs(shares - (np.arange(shares.size) + 0.5) / shares.size).max()
    assert distance * math.sqrt(shares.size) < 2.6


def assert_counts(values, chances):
    """Pearson's test, for the values 0, 1, ... Those that are rare count as one."""
    chances = np.asarray(chances, "float64")
    counts = np.bincount(np.ravel(values).astype("int64"), minlength=len(chances))
    assert len(counts) == len(chances) and not counts[chances == 0].any()
    expected = chances * counts.sum()
    rare = expected < 10
    counts = np.append(counts[~rare], counts[rare].sum())
    expected = np.append(expected[~rare], expected[rare].sum())
    statistic = ((counts - expected) ** 2 / np.maximum(expected, 10)).sum()
    spread = 2 / (9 * len(counts))  # Of the cube root, which is nearly normal.
    assert (statistic / len(counts)) ** (1 / 3) < 1 - spread + _DEVIATIONS * math.sqrt(spread)


def assert_independent(series):
    """No two are correlated, in their values or in their distances from the mean."""
    series = np.array([np.ravel(each) for each in series], "float64")
    for form in (series, np.abs(series - series.mean(axis=1, keepdims=True))):
        correlations = np.corrcoef(form) - np.eye(len(form))
        assert np.abs(correlations).max() * math.sqrt(form.shape[1]) < _DEVIATIONS
