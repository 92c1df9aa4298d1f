"""Eligibility traces, the backward view of GAE: e ← γλ e + ∇, then Δθ = α δ e."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from acjax import inference
from acjax.advantages import GAE, TD, LambdaReturn, MonteCarlo
from acjax.batch import Batch, Metrics
from acjax.errors import InputError
from acjax.optimizers import join_roles, owner, split_roles
from acjax.speed.packing import pack, squared_norm, unpack
from acjax.state import State
from acjax.updates.common import Update, grad_norm, gradient, merge, with_values

if TYPE_CHECKING:
    from acjax.agent import Agent

ROLES = ("actor", "critic")


@struct.dataclass
class Traces(Update):
    """Each environment has its own actor and critic traces; their steps are averaged."""

    def check(self, agent: Agent) -> None:
        if agent.rollout.num_steps != 1:
            raise InputError("traces learn after every step, so num_steps must be 1")
        if agent.normalize_advantages:
            raise InputError("traces never hold an advantage, so they cannot normalise one")
        _lambdas(agent)

    def ignored(self, agent: Agent) -> dict[str, str]:
        return {"value_coef": "the critic's step is set by critic_kappa and critic_lr_scale"}

    def init(self, agent: Agent, params: Any, key: Array) -> dict[str, list[Array]]:
        n = agent.rollout.num_envs
        return {
            role: [jnp.zeros((n, *x.shape)) for x in _packed(agent, params, role)] for role in ROLES
        }

    def __call__(
        self, agent: Agent, state: State, batch: Batch, key: Array
    ) -> tuple[State, Batch, Metrics]:
        batch = with_values(agent, state.params, batch)
        delta = TD()(batch)
        batch = batch.replace(advantages=delta, targets=batch.values + delta)
        b = batch.flatten()
        # The built-in losses are only measured. A user's add their ordinary gradients.
        metrics = gradient(agent, state.params, b, agent.all_losses)[1]
        extra = gradient(agent, state.params, b, agent.losses)[0] if agent.losses else None

        roles, traces, norms = split_roles(state.params, agent.network.apart), {}, {}
        for role in ROLES:
            pull = _packed(agent, extra, role) if extra and role in roles else None
            learn = functools.partial(_learn, agent, state, role, pull)
            traces[role], steps, ascents = _each(learn, state.update_state[role], b)
            held = owner(role, roles)
            step = unpack([x.mean(0) for x in steps], roles[held])
            roles[held] = jax.tree.map(jnp.add, roles[held], step)
            norms[role] = jnp.sqrt(squared_norm([x.mean(0) for x in ascents]))
        state = state.replace(params=join_roles(roles), update_state=traces)
        return state, batch, merge(metrics, grad_norm(norms))


def _learn(agent: Agent, state: State, role: str, pull: Any, e: list[Array], b: Batch) -> Any:
    """For one environment's transition: its next trace, its step, and that step's direction."""
    score = _packed(agent, jax.grad(_score)(state.params, agent, role, b), role)
    decay, delta = agent.gamma * _lambdas(agent)[role], b.advantages
    e = [decay * x + g for x, g in zip(e, score, strict=True)]
    ascent, length = [delta * x for x in e], jnp.maximum(abs(delta), 1) * _l1(e)
    if pull:
        ascent, length = jax.tree.map(jnp.subtract, ascent, pull), length + _l1(pull)
    alpha = agent.descent.size(role, length, state.progress)
    return (
        [jnp.where(b.terminated | b.truncated, 0, x) for x in e],
        [alpha * x for x in ascent],
        ascent,
    )


def _score(params: Any, agent: Agent, role: str, b: Batch) -> Array:
    """What the trace follows: V for the critic, and log π + c sign(δ) H for the actor."""
    outputs, _ = inference.replay(agent, params, b)
    if role == "critic":
        return outputs.value
    weight = agent.gamma**b.time if agent.discount_gradient else 1
    # The trace is multiplied by δ, so with its sign the bonus always favours entropy.
    bonus = agent.entropy.weight(b) * jnp.sign(b.advantages) * outputs.policy.entropy()
    return weight * outputs.policy.log_prob(b.actions) + bonus


def _each(fn: Any, traces: list[Array], b: Batch) -> Any:
    """`fn` over the environments. For one, `vmap` would only add a transpose of every gradient."""

    def one(e: list[Array], i: Any) -> Any:
        return fn(e, b.map(lambda x: x[i]))

    if len(b.rewards) > 1:
        return jax.vmap(one)(traces, jnp.arange(len(b.rewards)))
    return jax.tree.map(lambda x: x[None], one([x[0] for x in traces], 0))


def _lambdas(agent: Agent) -> dict[str, Any]:
    def lam(part: Any, name: str) -> Any:
        kind = type(part)
        if kind in (GAE, LambdaReturn):
            return part.lam if kind is GAE else part.target_lam
        if kind in (TD, MonteCarlo):
            return float(kind is MonteCarlo)
        raise InputError(f"{name}={agent.settings[name]} has no backward view; use gae, td or mc")

    actor = lam(agent.advantage, "advantage")
    return {
        "actor": actor,
        "critic": actor if agent.target is None else lam(agent.target, "target"),
    }


def _packed(agent: Agent, params: Any, role: str) -> list[Array]:
    roles = split_roles(params, agent.network.apart)
    return pack(roles[owner(role, roles)])


def _l1(packed: list[Array]) -> Any:
    return sum(abs(x).sum() for x in packed)
