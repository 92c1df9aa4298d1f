"""An agent: the pytree of parts that the one loop runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from flax import struct
from jax import Array

from acjax import settings
from acjax.advantages import ADVANTAGES, GAE, TARGETS
from acjax.batch import Batch, Metrics
from acjax.envs import Env
from acjax.errors import InputError
from acjax.exploration import EXPLORATIONS, Independent
from acjax.fields import FRACTION, choice, internal, setting, static
from acjax.losses import EntropyBonus, PolicyGradient, ValueLoss
from acjax.networks import MLP, NETWORKS
from acjax.optimizers import Descent
from acjax.rollout import Steps
from acjax.updates import Joint, Update


class Chosen(frozenset[str]):
    """The names that the user set. They do not make agents unequal, which would recompile."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Chosen)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return 0


class Agent(struct.PyTreeNode):
    """An algorithm, an environment and their settings. What is learned lives in a `State`."""

    algorithm: str = internal()
    env: Env = struct.field(default=None)
    gamma: float = setting(0.99, "γ: the discount", FRACTION)
    rollout: Steps = Steps()
    advantage: Any = choice(GAE(), "the actor's advantage estimator", ADVANTAGES)
    target: Any = choice(
        None, "the critic's target is V plus this; none follows advantage", TARGETS
    )
    update: Update = Joint()
    policy_loss: Any = PolicyGradient()
    entropy: EntropyBonus = EntropyBonus()
    value_loss: ValueLoss = ValueLoss()
    losses: tuple[Any, ...] = ()
    descent: Any = Descent()
    network: Any = choice(MLP(), "the kind of network; cnn is the default for images", NETWORKS)
    squash: bool = static(False, "bound continuous actions by tanh, instead of clipping them")
    exploration: Any = choice(Independent(), "continuous actions' noise over time", EXPLORATIONS)
    normalize_obs: bool | None = static(
        None, "standardise observations; none does so unless they lie in [0, 1]"
    )
    normalize_rewards: bool = static(True, "scale rewards by the size of the discounted return")
    normalize_advantages: bool = static(True, "standardise each rollout's advantages")
    discount_gradient: bool = static(False, "weight step t's policy gradient by γ^t")
    metrics: tuple[Callable[[Batch], Metrics], ...] = ()
    chosen: Chosen = internal(Chosen())

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting in effect, by name."""
        return {name: slot.shown for name, slot in settings.slots(self).items()}

    @property
    def has_critic(self) -> bool:
        return self.target is not None or getattr(self.advantage, "uses_critic", True)

    @property
    def all_losses(self) -> tuple[Any, ...]:
        critic = (self.value_loss,) if self.has_critic else ()
        return (self.policy_loss, self.entropy, *critic, *self.losses)

    @property
    def squashes(self) -> bool:
        return self.squash and not self.env.spaces.choices

    @property
    def explorer(self) -> Any:
        return Independent() if self.env.spaces.choices else self.exploration

    def new_params(self, key: Array) -> Any:
        params = self.network.new_params(self.env.spaces, key)
        return jax.tree.map(lambda x: x.astype(float), params)

    def check(self) -> None:
        """Refuse parts that cannot work together."""
        for part in (self.network, self.update, self.advantage, self.target):
            if hasattr(part, "check"):
                part.check(self)
        if self.rollout.size >= 2**30:
            raise InputError(f"num_envs × num_steps must be below 2^30, not {self.rollout.size}")
        if self.network.recurrent and self.rollout.length == 1:
            raise InputError(
                f"{self.algorithm} cannot use memory here: it learns from rollouts of one step, so "
                "no gradient goes back in time; use ppo or a2c, with num_steps above 1"
            )
        if self.squashes and not self.env.spaces.bounded:
            raise InputError(f"squash needs finite bounds, and {self.env.name}'s actions have none")

    def ignored(self) -> dict[str, str]:
        """Settings that parts hold but this combination does not use, each with the reason."""
        reasons = self.update.ignored(self)
        if not self.has_critic:
            reasons |= dict.fromkeys(("value_coef", "critic_lr_scale"), "there is no critic")
        if not self.network.recurrent:
            reasons["memory_size"] = "there is no memory"
        if self.env.spaces.choices:
            names = ("squash", "exploration", "coherence", "coherence_time")
            reasons |= dict.fromkeys(names, "actions are discrete")
        return reasons | self.descent.ignored()
