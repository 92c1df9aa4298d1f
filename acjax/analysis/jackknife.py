"""Standard errors from independent groups of samples, by leaving one group out at a time.

A statistic here is an array of *replicates*: its value on all G groups, then without each one.
Arithmetic on replicates gives the replicates of the result.
"""

from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A value and its standard error."""

    value: float
    error: float

    def __str__(self) -> str:
        return f"{self.value:.3g} ± {self.error:.2g}"


def mean(x: np.ndarray) -> np.ndarray:
    """Of one number per group."""
    return np.append(x.mean(), (x.sum() - x) / (len(x) - 1))


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """⟨E a, E b⟩, from one vector per group.

    No group is paired with itself, as that would add its noise. So the estimate is unbiased, and a
    square whose true value is 0 comes out negative about half the time.
    """
    gram, g = a @ b.T, len(a)
    np.fill_diagonal(gram, 0)
    without = gram.sum() - gram.sum(0) - gram.sum(1)
    return np.append(gram.sum() / (g * (g - 1)), without / ((g - 1) * (g - 2)))


def estimate(replicates: np.ndarray) -> Estimate:
    partial = replicates[1:]
    return Estimate(float(replicates[0]), float(np.sqrt((len(partial) - 1) * partial.var())))
