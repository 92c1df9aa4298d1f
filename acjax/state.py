"""Everything that changes during training, as one pytree."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from acjax import counting
from acjax.errors import InputError
from acjax.log import Log
from acjax.normalization import DictMoments, Moments


class Memory(NamedTuple):
    """What a policy carries from step to step. Each is `()` where there is none."""

    network: Any = ()  # a recurrent layer's; it is cleared as an episode's first step reads it
    drift: Any = ()  # of coherent exploration


class Workers(struct.PyTreeNode):
    """N environments in the middle of their episodes."""

    obs: Any
    env_state: Any
    memory: Memory
    time: Array
    episode_return: Array
    discounted_return: Array  # R ← γR + r, whose size sets the reward scale


class Learned(NamedTuple):
    """All that the policy and the critic depend on."""

    params: Any
    obs_moments: Moments | DictMoments | None
    return_moments: Moments | None

    def replaced_by(self, other: "Learned") -> "Learned":
        causes = ("network or spaces", "normalize_obs or observations", "normalize_rewards")
        for cause, mine, theirs in zip(causes, self, other, strict=True):
            if jax.tree.map(jnp.shape, mine) != jax.tree.map(jnp.shape, theirs):
                raise InputError(f"cannot start from a run that differs in its {cause}")
        return other


class State(struct.PyTreeNode):
    """A run, between two iterations."""

    params: Any  # the network's plain Flax tree
    update_state: Any  # the optimisers', and whatever else the update keeps
    workers: Workers
    obs_moments: Moments | DictMoments | None
    return_moments: Moments | None
    key: Array  # the root; iteration i draws from `fold_in(key, i)`
    iteration: Array
    taken: Array  # environment steps so far, as `counting` digits
    budget: Array
    log: Log

    @property
    def learned(self) -> Learned:
        return Learned(self.params, self.obs_moments, self.return_moments)

    @property
    def progress(self) -> Array:
        """The share of the budget that is spent."""
        return jnp.minimum(counting.total(self.taken) / counting.total(self.budget), 1)

    @property
    def reward_scale(self) -> Array:
        return jnp.ones(()) if self.return_moments is None else self.return_moments.scale()


def check_state(state: Any) -> None:
    if not isinstance(state, State):
        raise InputError(f"expected a State, such as run.state, not a {type(state).__name__}")
    if jnp.ndim(state.iteration):
        raise InputError("this state holds several runs; pick one, or use jax.vmap")


def check_key(key: Any) -> None:
    if not hasattr(key, "dtype"):
        raise InputError(f"key must be a JAX key, such as jax.random.key(0), not {key!r}")
