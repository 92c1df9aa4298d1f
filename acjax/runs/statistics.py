"""Statistics over seeds, along the last axis. NaN, a missing score, is left out."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

__all__ = ["interval", "iqm", "probability_of_improvement"]

FEWEST_SEEDS = 4  # with fewer, a bootstrap interval is just their range


def iqm(scores: ArrayLike, axis: int = -1) -> Any:
    """The interquartile mean: the mean once the lowest and highest quarters are set aside."""
    x = np.sort(np.moveaxis(np.asarray(scores, float), axis, -1))  # NaN sorts last
    count = (~np.isnan(x)).sum(-1, keepdims=True)
    rank = np.arange(x.shape[-1])
    kept = (rank >= count // 4) & (rank < count - count // 4)
    with np.errstate(invalid="ignore"):
        return np.where(kept, x, 0).sum(-1) / kept.sum(-1)


def interval(scores: ArrayLike, confidence: float = 0.95, resamples: int = 2000) -> tuple[Any, Any]:
    """The ends of a percentile bootstrap interval for `iqm`; NaN with fewer than four seeds.

    Such an interval is too narrow when there are few seeds.
    """
    x = np.sort(np.asarray(scores, float))
    counts = (~np.isnan(x)).sum(-1)
    low, high = np.full(counts.shape, np.nan), np.full(counts.shape, np.nan)
    for count in np.unique(counts[counts >= FEWEST_SEEDS]):
        sample = x[counts == count][:, :count]
        with warnings.catch_warnings(action="ignore", category=stats.DegenerateDataWarning):
            result = stats.bootstrap(
                (sample,),
                iqm,
                n_resamples=resamples,
                batch=max(1, 2**21 // sample.size),
                axis=-1,
                confidence_level=confidence,
                method="percentile",
                rng=np.random.default_rng(0),
            )
        low[counts == count], high[counts == count] = result.confidence_interval
    return low[()], high[()]


def probability_of_improvement(a: ArrayLike, b: ArrayLike) -> float:
    """The chance that a run of `a` scores above a run of `b`, with ties counted as half.

    Here a NaN is not left out: a run that diverged loses to any that did not.
    """
    a, b = (np.nan_to_num(np.ravel(x).astype(float), nan=-np.inf) for x in (a, b))
    return float(stats.mannwhitneyu(a, b, method="asymptotic").statistic / (a.size * b.size))
