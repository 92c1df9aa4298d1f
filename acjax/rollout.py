"""Collecting experience from N environments in lockstep."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from acjax import inference
from acjax.distributions import Distribution
from acjax.envs import Env, Transition
from acjax.errors import InputError
from acjax.fields import internal, static
from acjax.sharding import share
from acjax.state import Memory, Workers

if TYPE_CHECKING:
    from acjax.agent import Agent


class Trajectory(NamedTuple):
    """Raw experience, `[T, N, ...]`. The returns include the step's own reward."""

    obs: Any
    memory: Memory
    policy: Distribution
    action: Array
    outcome: Transition
    time: Array
    episode_return: Array
    discounted_return: Array
    mask: Any = None  # False after an episode's end, in a rollout of whole episodes
    cut: Any = None  # [N]: which of those episodes the rollout was too short for


@struct.dataclass
class Steps:
    """A fixed number of steps from each environment; episodes run on across rollouts."""

    whole_episodes: ClassVar[bool] = False
    num_envs: int = static(16, "environments stepped in parallel")
    num_steps: int = static(64, "steps per environment in a rollout")

    @property
    def length(self) -> int:
        """T: the rows of a rollout."""
        return self.num_steps

    @property
    def size(self) -> int:
        """The most environment steps that one rollout takes."""
        return self.num_envs * self.length

    def fitted(self, env: Env, changes: Mapping[str, Any]) -> Steps:
        """This rollout, for an environment whose settings have changed."""
        return self

    def __call__(
        self, agent: Agent, params: Any, moments: Any, workers: Workers, key: Array
    ) -> tuple[Workers, Trajectory]:
        def step(workers: Workers, random: Any) -> tuple[Workers, Trajectory]:
            return take_step(agent, params, moments, workers, *random)

        random = randomness(agent, params, workers, key, self.num_steps)
        return jax.lax.scan(step, share(workers), random)


@struct.dataclass
class Episodes(Steps):
    """One whole episode from each environment, padded to a fixed length."""

    whole_episodes: ClassVar[bool] = True
    num_envs: int = static(16, "episodes in a rollout")
    num_steps: int | None = static(None, "episodes are cut here; none is the time limit")  # type: ignore[assignment]
    horizon: int = internal(0)  # the padded length

    @property
    def length(self) -> int:
        return self.horizon

    def fitted(self, env: Env, changes: Mapping[str, Any]) -> Steps:
        limit = self.num_steps or getattr(env.params, "max_steps_in_episode", None)
        if limit is not None and not isinstance(limit, jax.core.Tracer):
            return dataclasses.replace(self, horizon=int(limit))
        if limit is None or {"env", "env.max_steps_in_episode", "num_steps"} & changes.keys():
            raise InputError(
                "whole episodes need a fixed time limit; give the longest as num_steps"
            )
        return self

    def __call__(
        self, agent: Agent, params: Any, moments: Any, workers: Workers, key: Array
    ) -> tuple[Workers, Trajectory]:
        key, next_key = jax.random.split(key)
        random = randomness(agent, params, workers, key, self.horizon)
        trajectory = finish_episodes(agent, params, moments, workers, random)
        agent.env.release(workers.env_state)
        return start(agent, next_key), trajectory


def finish_episodes(
    agent: Agent, params: Any, moments: Any, workers: Workers, random: Any
) -> Trajectory:
    """Each environment to its episode's end, or to the end of `random`, which truncates it."""

    def play(workers: Workers, alive: Array, random: Any) -> tuple[Any, Trajectory]:
        workers, t = take_step(agent, params, moments, workers, *random)
        ended = t.outcome.terminated | t.outcome.truncated
        return (workers, alive & ~ended), t._replace(mask=alive)

    def step(carry: Any, random: Any) -> tuple[Any, Trajectory]:
        def idle(*_: Any) -> tuple[Any, Trajectory]:
            blank = jax.eval_shape(play, *carry, random)[1]
            return carry, jax.tree.map(jnp.zeros_like, blank)

        return jax.lax.cond(carry[1].any(), play, idle, *carry, random)

    (_, cut), t = jax.lax.scan(step, share((workers, jnp.ones_like(workers.time, bool))), random)
    outcome = t.outcome._replace(
        reward=jnp.where(t.mask, t.outcome.reward, 0),
        terminated=t.outcome.terminated | ~t.mask,
        truncated=t.mask & t.outcome.truncated.at[-1].set(t.outcome.truncated[-1] | cut),
    )
    return t._replace(outcome=outcome, cut=cut)


def start(agent: Agent, key: Array, n: int | None = None) -> Workers:
    """Fresh environments: `n` of them, or the agent's number."""
    n = n or agent.rollout.num_envs
    return begin(agent, *agent.env.reset_all(jax.random.split(key, n)), key, n)


def begin(agent: Agent, obs: Any, env_state: Any, key: Array, n: int) -> Workers:
    """`n` environments in these states, with nothing counted or remembered."""
    memory, zeros = inference.new_memory(agent, key, (n,)), jnp.zeros(n)
    return Workers(obs, env_state, memory, jnp.zeros(n, jnp.int32), zeros, zeros)


def resumed(agent: Agent, workers: Workers, key: Array) -> Workers:
    """`workers`, or fresh ones if they are on the host and no longer as they were left."""
    if not agent.env.on_host:
        return workers
    current = agent.env.is_current(workers.env_state)  # type: ignore[attr-defined]
    return jax.lax.cond(current, lambda: workers, lambda: start(agent, key))


def randomness(agent: Agent, params: Any, workers: Workers, key: Array, steps: int) -> Any:
    """Every step's action noise, and its other events: one large draw beats many small ones."""
    noise_key, env_key = jax.random.split(key)
    x, lead = inference.observe(agent, None, workers.obs), (steps, len(workers.time))
    outputs, _ = inference.forward(agent, params, x, workers.memory.network)  # for its shape alone
    prepared = jax.vmap(jax.vmap(agent.env.prepare))(jax.random.split(env_key, lead))
    events = prepared, inference.drift_noise(agent, noise_key, lead)
    return share((outputs.policy.noise(noise_key, (steps,)), events), axis=1)


def take_step(
    agent: Agent, params: Any, moments: Any, w: Workers, noise: Array, events: Any
) -> tuple[Workers, Trajectory]:
    (prepared, drift_noise), x = events, inference.observe(agent, moments, w.obs)
    outputs, network = inference.forward(agent, params, x, w.memory.network, w.time[None] == 0)
    policy = agent.explorer.given(outputs.policy, w.memory.drift)
    memory = Memory(network, agent.explorer.next_drift(w.memory.drift, drift_noise))
    action = policy.draw(noise)
    obs, env_state, outcome = agent.env.step_all(
        prepared, w.env_state, inference.for_env(agent, action)
    )
    total = w.episode_return + outcome.reward
    discounted = agent.gamma * w.discounted_return + outcome.reward
    ended = outcome.terminated | outcome.truncated
    running = (jnp.where(ended, 0, x) for x in (w.time + 1, total, discounted))
    step = Trajectory(w.obs, w.memory, policy, action, outcome, w.time, total, discounted)
    return Workers(obs, env_state, memory, *running), step
