"""Running statistics of observations and of discounted returns."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array


@struct.dataclass
class Moments:
    """The mean and variance of everything seen so far, feature by feature."""

    totals: Array  # count, mean and variance, stacked
    lost: Array  # what rounding has dropped from them

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Moments":
        totals = jnp.zeros((3, *shape)).at[2].set(1)
        return cls(totals, jnp.zeros_like(totals))

    @property
    def mean(self) -> Array:
        return self.totals[1]

    @property
    def var(self) -> Array:
        return jnp.maximum(self.totals[2], 0)

    def update(self, x: Array, mask: Array | None = None) -> "Moments":
        """Take in the samples along the leading axes of `x`, or those that `mask` keeps."""
        count, mean, var = self.totals
        x = x.reshape(-1, *mean.shape)
        keep = None if mask is None else mask.reshape(-1, *(1,) * mean.ndim)
        n = jnp.ones_like(x).sum(0, where=keep)
        share, shift = n / (count + n), x.mean(0, where=keep) - mean
        spread = x.var(0, where=keep) + (1 - share) * shift**2
        # Kahan summation: after 2^24 samples a change is too small for float32 to add alone.
        change = jnp.stack([n, share * shift, share * (spread - var)]) + self.lost
        totals = self.totals + change
        # The first samples replace the placeholder, which would round a small variance away.
        first = jnp.stack([n, shift, spread])
        return Moments(
            jnp.where(count == 0, first, totals),
            jnp.where(count == 0, 0, change - (totals - self.totals)),
        )

    def standardize(self, x: Array) -> Array:
        """Zero mean and unit variance, clipped so that a rare feature cannot swamp the rest."""
        return jnp.clip((x - self.mean) * (self.var + 1e-8) ** -0.5, -10, 10)

    def scale(self) -> Array:
        """The root mean square, or 1 while all is zero.

        The standard deviation would vanish, and blow rewards up, where returns barely vary.
        """
        square = self.var + self.mean**2
        return jnp.sqrt(jnp.where(square > 0, square, 1))


@struct.dataclass
class DictMoments:
    """The same for some entries of a dict. The others pass as they are."""

    entries: dict[str, Moments]

    def update(self, x: dict[str, Array], mask: Array | None = None) -> "DictMoments":
        return DictMoments({name: m.update(x[name], mask) for name, m in self.entries.items()})

    def standardize(self, x: dict[str, Array]) -> dict[str, Any]:
        return x | {name: m.standardize(x[name]) for name, m in self.entries.items()}
