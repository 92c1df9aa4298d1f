"""The steps that updates are made of: evaluate, estimate, differentiate, descend."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from acjax import inference
from acjax.batch import Batch, Metrics
from acjax.errors import InputError
from acjax.networks import parameter_names
from acjax.optimizers import join_roles, split_roles
from acjax.settings import label
from acjax.state import State

if TYPE_CHECKING:
    from acjax.agent import Agent


class Update:
    """What the loop asks of an update."""

    def init(self, agent: Agent, params: Any, key: Array) -> Any:
        """The update's own state: by default, an optimiser's for each network."""
        return {role: agent.descent.init(p) for role, p in split_roles(params).items()}

    def ignored(self, agent: Agent) -> dict[str, str]:
        """Settings that this update has no use for, each with the reason."""
        reasons = {}
        network = agent.network
        if not network.apart and "critic" not in parameter_names(network, agent.env.spaces):
            reasons["critic_lr_scale"] = "a shared network has one rate; use value_coef"
        if agent.rollout.num_steps == 1:
            reasons |= dict.fromkeys(("lam", "n", "target_lam"), "a rollout has only one step")
        return reasons

    def has_halves(self, agent: Agent) -> bool:
        """Whether it calls `pairing.by_role` on enough work to be worth a second core."""
        return False

    def behaviour(self, state: State) -> Any:
        """The parameters that act in the next rollout."""
        return state.params

    def __call__(
        self, agent: Agent, state: State, batch: Batch, key: Array
    ) -> tuple[State, Batch, Metrics]:
        """The new state, the batch with its values and advantages, and metrics."""
        raise NotImplementedError


def with_values(agent: Agent, params: Any, b: Batch) -> Batch:
    """Fill in V(s), V(s') and log π/μ. What no estimator reads is never computed."""

    def successors(since: int = 0) -> Array:
        """From the memory that each step left, before an episode's end could clear it."""
        inputs = jax.tree.map(lambda x: x[since:], (b.next_obs, memories))
        return inference.forward(agent, params, *inputs)[0].value

    outputs, memories = inference.replay(agent, params, b)
    b = b.replace(log_ratios=b.masked(outputs.policy.log_prob(b.actions) - b.log_probs))
    if not agent.has_critic:
        return b.replace(values=jnp.zeros_like(b.rewards), next_values=jnp.zeros_like(b.rewards))
    values = b.masked(outputs.value)
    if len(values) == 1:
        return b.replace(values=values, next_values=jnp.where(b.terminated, 0, successors()))
    # A successor is the next step's state, except at a time limit, so V(s') is mostly known.
    next_values = jax.lax.cond(
        b.truncated[:-1].any(), successors, lambda: jnp.concatenate([values[1:], successors(-1)])
    )
    return b.replace(values=values, next_values=jnp.where(b.terminated, 0, next_values))


def with_estimates(agent: Agent, b: Batch) -> Batch:
    """Fill in the critic's targets and the actor's advantages.

    They are constants to the losses because they are computed here, outside the differentiated
    function. A `stop_gradient` would also cut meta-gradients with respect to γ and λ.
    """
    advantages = estimate(agent.advantage, b)
    source = agent.advantage if agent.target is None else agent.target
    if hasattr(source, "target"):
        targets = estimate(source.target, b)
    else:
        targets = b.values + (advantages if agent.target is None else estimate(source, b))
    if agent.normalize_advantages and advantages.size > 1:
        advantages = (advantages - b.mean(advantages)) * (b.var(advantages) + 1e-16) ** -0.5
    if agent.discount_gradient:
        advantages *= b.gamma**b.time
    return b.replace(targets=targets, advantages=b.masked(advantages))


def gradient(agent: Agent, params: Any, b: Batch, losses: Iterable[Any]) -> tuple[Any, Metrics]:
    """The gradient of the sum of `losses` on a flat batch, and their metrics."""

    def objective(params: Any) -> tuple[Array, Metrics]:
        outputs, _ = inference.replay(agent, params, b)
        if b.mask is not None:
            outputs = jax.tree.map(lambda x: _held(x, b.mask), outputs)
        total: Array = jnp.zeros(())
        metrics: Metrics = {}
        for loss in losses:
            result = loss(outputs, b)
            if not (isinstance(result, tuple) and len(result) == 2 and jnp.ndim(result[0]) == 0):
                raise InputError(f"the loss {label(loss)} must return (scalar, metrics)")
            total, metrics = total + result[0], merge(metrics, result[1])
        # Losses are means over steps. With whole episodes their number is random, and dividing by
        # it would bias the gradient, so the objective is per episode.
        return total if b.mask is None else total * b.mask.sum() / agent.rollout.num_envs, metrics

    return jax.grad(objective, has_aux=True)(params)


def descend(
    agent: Agent, params: Any, grads: Any, opt_states: dict[str, Any], progress: Array
) -> tuple[Any, dict[str, Any], Metrics]:
    """One optimiser step for each network, with its own clipping and rate, and its norm."""
    roles, grads, opt_states, norms = split_roles(params), split_roles(grads), dict(opt_states), {}
    for role in roles:
        roles[role], opt_states[role], norms[role] = agent.descent.step(
            roles[role], grads[role], opt_states[role], agent.descent.rate(role, progress)
        )
    return join_roles(roles), opt_states, norms


def grad_norm(norms: dict[str, Array]) -> Metrics:
    """The whole gradient's norm, from each network's."""
    return {"grad_norm": jnp.sqrt(sum(norm**2 for norm in norms.values()))}


def merge(metrics: Metrics, more: Metrics) -> Metrics:
    """Both, with `more` averaged to scalars. No metric may hide another."""
    if not isinstance(more, dict):
        raise InputError(f"metrics must come as a dict, not {type(more).__name__}")
    if taken := sorted(more.keys() & {"steps", *metrics}):
        raise InputError(f"there is already a metric called {taken[0]!r}; choose another name")
    return metrics | {name: jnp.mean(jnp.asarray(x, float)) for name, x in more.items()}


def estimate(part: Any, b: Batch) -> Array:
    result = part(b)
    if jnp.shape(result) != b.rewards.shape:
        raise InputError(
            f"{label(part)} must return shape [T, N] = {b.rewards.shape}, not {jnp.shape(result)}"
        )
    return b.masked(result)


def _held(x: Array, mask: Array) -> Array:
    """With no gradient through padding, whatever a loss does with it."""
    return jnp.where(mask.reshape(-1, *(1,) * (x.ndim - 1)), x, jax.lax.stop_gradient(x))
