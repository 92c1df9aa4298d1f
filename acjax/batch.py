"""The experience that advantages, losses and metrics are given."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

Metrics = dict[str, Array]


class Batch(struct.PyTreeNode):
    """A rollout. Arrays are `[T, N, ...]`, except in a loss, which sees a minibatch `[M, ...]`.

    Rewards, values and targets are in the critic's units: raw rewards over `reward_scale`.
    """

    obs: Any  # as the network takes them: encoded and normalised
    next_obs: Any  # the true successors, before any reset
    actions: Array  # as sampled, before clipping or squashing to the environment's bounds
    log_probs: Array  # of the actions, under the policy that took them
    rewards: Array
    terminated: Array
    truncated: Array
    time: Array  # steps since the episode began
    memory: Any  # the policy's, before each step
    info: dict[str, Any]  # the environment's
    gamma: Array  # scalar
    reward_scale: Array  # scalar
    progress: Array  # scalar: the share of the budget that was spent before this rollout

    mask: Any = None  # with whole episodes: False after an episode's end

    # Filled in, in this order, before any loss or metric sees the batch.
    values: Any = None
    next_values: Any = None  # zero where terminated
    log_ratios: Any = None  # log π − log μ: the policy that learns, over the one that acted
    targets: Any = None
    advantages: Any = None

    def mean(self, x: Array) -> Array:
        """The mean of a per-step quantity, over real steps."""
        return jnp.mean(x, where=self.mask)

    def masked(self, x: Array) -> Array:
        """A per-step quantity, zero after an episode's end."""
        return x if self.mask is None else jnp.where(self.mask, x, 0)

    def var(self, x: Array) -> Array:
        return self.mean((x - self.mean(x)) ** 2)

    def map(self, fn: Any) -> "Batch":
        """Apply `fn` to every per-step array."""
        names = {f.name for f in dataclasses.fields(self)} - {"gamma", "reward_scale", "progress"}
        return self.replace(**jax.tree.map(fn, {name: getattr(self, name) for name in names}))

    def flatten(self) -> "Batch":
        """`[T, N, ...]` as `[T × N, ...]`."""
        return self.map(lambda x: x.reshape(self.rewards.size, *x.shape[2:]))
