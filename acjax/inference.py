"""From observations to a policy and a value: the one path for acting, learning and evaluating."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from acjax.batch import Batch
from acjax.distributions import BeforeTanh, Gaussian, squash
from acjax.envs.spaces import MASK
from acjax.errors import InputError
from acjax.networks.outputs import Outputs, with_policy
from acjax.state import Memory

if TYPE_CHECKING:
    from acjax.agent import Agent


def observe(agent: Agent, moments: Any, obs: Any) -> Any:
    """Raw observations as the network takes them."""
    x = agent.env.spaces.encode(obs)
    return x if moments is None else moments.standardize(x)


def new_memory(agent: Agent, key: Array, lead: tuple[int, ...]) -> Memory:
    """For episodes that are about to begin."""
    zeros = jax.tree.map(lambda m: jnp.zeros(lead + m.shape, m.dtype), agent.network.zero_memory())
    return Memory(zeros, drift_noise(agent, key, lead))


def drift_noise(agent: Agent, key: Array, lead: tuple[int, ...]) -> Any:
    return agent.explorer.noise(key, (*lead, agent.env.spaces.action_size))


def forward(
    agent: Agent, params: Any, x: Any, memory: Any = (), first: Array | None = None
) -> tuple[Outputs, Any]:
    """The network on inputs with any leading axes, and its memory after each.

    Each input is one step from its own `memory`. With `first` `[T, N]`, which marks the steps that
    begin an episode, they are N sequences from N memories. An unused head costs nothing under jit.
    """
    spaces = agent.env.spaces
    lead = spaces.leading(x)

    def rows(tree: Any) -> Any:
        return jax.tree.map(lambda y: y.reshape(math.prod(lead), *y.shape[len(lead) :]), tree)

    if first is None:
        memory, first = rows(memory), jnp.zeros((1, math.prod(lead)), bool)
    found = agent.network.run(spaces, params, rows(x), memory, first)
    outputs, memory = jax.tree.map(lambda y: y.reshape(lead + y.shape[1:]), found)
    return with_policy(outputs, _restricted(agent, outputs.policy, x)), memory


def replay(agent: Agent, params: Any, b: Batch) -> tuple[Outputs, Any]:
    """`forward` on a batch, with the policy as it stood for each action.

    A flat batch of a recurrent agent must hold whole sequences, time-major.
    """
    memory, first = (), None
    if agent.network.recurrent:
        steps = len(b.time) if b.time.ndim == 2 else agent.rollout.length
        first = (b.time == 0).reshape(steps, -1)
        memory = jax.tree.map(
            lambda m: m.reshape(first.shape + m.shape[b.time.ndim :])[0], b.memory.network
        )
    outputs, memory = forward(agent, params, b.obs, memory, first)
    return with_policy(outputs, agent.explorer.given(outputs.policy, b.memory.drift)), memory


def for_env(agent: Agent, action: Array) -> Array:
    """A sampled action in the environment's units."""
    return squash(action, *agent.env.bounds) if agent.squashes else action


def _restricted(agent: Agent, policy: Any, x: Any) -> Any:
    """The policy, kept to the actions that the environment allows."""
    if agent.env.spaces.masked:
        if not hasattr(policy, "masked"):
            raise InputError(f"with an {MASK}, a policy needs the method masked(allowed)")
        return policy.masked(x[MASK] != 0)
    if agent.squashes:
        if not isinstance(policy, Gaussian):
            raise InputError("squash needs a Gaussian policy")
        return BeforeTanh(policy.mean, policy.log_std)
    return policy
