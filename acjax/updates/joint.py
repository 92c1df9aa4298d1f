"""Actor and critic stepped together, on advantages from the critic as it was."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from acjax.batch import Batch, Metrics
from acjax.errors import InputError
from acjax.fields import static
from acjax.optimizers import join_roles, split_roles
from acjax.sharding import share
from acjax.speed import pairing
from acjax.speed.shuffle import permutations
from acjax.state import State
from acjax.updates.common import (
    Update,
    descend,
    grad_norm,
    gradient,
    merge,
    with_estimates,
    with_values,
)

if TYPE_CHECKING:
    from acjax.agent import Agent


@struct.dataclass
class Joint(Update):
    """One step on the whole batch."""

    def __call__(
        self, agent: Agent, state: State, batch: Batch, key: Array
    ) -> tuple[State, Batch, Metrics]:
        batch = with_estimates(agent, with_values(agent, state.params, batch))
        state, metrics = self.learn(agent, state, batch.flatten(), key)
        return state, batch, metrics

    def learn(self, agent: Agent, state: State, b: Batch, key: Array) -> tuple[State, Metrics]:
        state, metrics, norms = _step(agent, state, b)
        return state, merge(metrics, grad_norm(norms))


@struct.dataclass
class Epochs(Joint):
    """Several passes over the batch, in shuffled minibatches."""

    epochs: int = static(4, "passes over each rollout")
    minibatches: int = static(8, "steps per pass")

    def check(self, agent: Agent) -> None:
        if agent.network.recurrent and agent.rollout.num_envs % self.minibatches:
            raise InputError(
                f"with memory a minibatch holds whole sequences, so minibatches={self.minibatches} "
                f"must divide num_envs={agent.rollout.num_envs}"
            )
        if agent.rollout.size % self.minibatches:
            raise InputError(
                f"minibatches={self.minibatches} does not divide the batch of "
                f"num_envs × num_steps = {agent.rollout.size}"
            )

    def has_halves(self, agent: Agent) -> bool:
        apart = agent.network.apart and not agent.losses
        return apart and self.epochs * self.minibatches >= 4

    def learn(self, agent: Agent, state: State, b: Batch, key: Array) -> tuple[State, Metrics]:
        def step(state: State, rows: Any) -> tuple[State, Any]:
            def take(x: Array) -> Array:
                return share(x.at[rows].get(mode="promise_in_bounds"))

            state, *measured = _step(agent, state, b if rows is None else b.map(take))
            return state, measured

        def passes() -> tuple[dict[str, Any], ...]:
            new, (metrics, norms) = jax.lax.scan(step, state, order, length=steps)
            return split_roles(new.params), new.update_state, metrics, norms

        steps = self.epochs * self.minibatches
        order = self._order(agent, key) if self.minibatches > 1 else None
        roles, opt_states, metrics, norms = pairing.by_role(passes)  # `passes()`, on two cores
        state = state.replace(params=join_roles(roles), update_state=opt_states)
        return state, merge(jax.tree.map(jnp.mean, metrics), grad_norm(norms))

    def _order(self, agent: Agent, key: Array) -> Array:
        """The rows of each minibatch: any, or with memory all the steps of some environments."""
        steps, rollout = self.epochs * self.minibatches, agent.rollout
        if not agent.network.recurrent:
            return permutations(key, self.epochs, rollout.size).reshape(steps, -1)
        envs = permutations(key, self.epochs, rollout.num_envs).reshape(steps, 1, -1)
        return (jnp.arange(rollout.length)[:, None] * rollout.num_envs + envs).reshape(steps, -1)


def _step(agent: Agent, state: State, b: Batch) -> tuple[State, Metrics, Metrics]:
    grads, metrics = gradient(agent, state.params, b, agent.all_losses)
    params, opt_states, norms = descend(
        agent, state.params, grads, state.update_state, state.progress
    )
    return state.replace(params=params, update_state=opt_states), metrics, norms
