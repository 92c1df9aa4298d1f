"""Gymnasium vector environments, kept on the host. The compiled loop calls back to these.

Their state cannot be copied, so a run's state holds only a ticket: which pool it was stepping, and
how far. A ticket is stale once the pool has moved on, or in another process.
"""

import contextlib
import functools
import itertools
import secrets
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from acjax.envs.contract import require_tuple
from acjax.envs.spaces import MASK
from acjax.errors import InputError, blamed

MOST_POOLS = 8  # beyond this, the one that has been idle longest is closed


class Pools:
    """Makes pools of any size from functions that each make one environment."""

    def __init__(self, makers: Sequence[Callable[[], Any]], size: int | None = None) -> None:
        """`size` is that of the vector environment that the user gave, if they gave one."""
        example = makers[0]()
        with _mujoco_quiet():
            other = makers[0]()
        if example.unwrapped is other.unwrapped:
            raise InputError(
                "the function must make a new environment every time that it is called"
            )
        self.makers, self.size, spec = makers, size, example.spec
        self.name = spec.id if spec else type(example.unwrapped).__name__
        self.time_limit = spec.max_episode_steps if spec else None
        with blamed(f"playing {self.name}"), contextlib.closing(example), contextlib.closing(other):
            _try_out(example)
        self._spaces = example.observation_space, example.action_space
        self._live: OrderedDict[bytes, tuple[SyncVectorEnv, int]] = OrderedDict()
        self._spare: dict[int, SyncVectorEnv] = {}  # by size; making one can take seconds

    def observation_space(self, params: Any = None) -> gymnasium.Space:
        return self._spaces[0]

    def action_space(self, params: Any = None) -> gymnasium.Space:
        return self._spaces[1]

    def reset(self, seeds: np.ndarray) -> tuple[Any, np.ndarray]:
        """First observations, and a ticket `[3]`: two numbers for the pool, and its steps."""
        pool = self._spare.pop(len(seeds), None) or self._new(len(seeds))
        ticket = np.array([secrets.randbits(32), secrets.randbits(32), 0], np.uint32)
        self._live[ticket[:2].tobytes()] = pool, 0
        if len(self._live) > MOST_POOLS:
            self._live.popitem(last=False)[1][0].close()
        return pool.reset(seed=seeds.tolist())[0], ticket

    def step(self, ticket: np.ndarray, actions: np.ndarray) -> tuple[Any, ...]:
        """Observations to go on from, the next ticket, true successors, rewards and the flags."""
        name, ticket = ticket[:2].tobytes(), ticket + np.array([0, 0, 1], np.uint32)
        pool, _ = self._live.pop(name)
        result: Any = pool.step(actions.astype(self._spaces[1].dtype))
        successors, rewards, terminated, truncated, _ = result
        obs, ended = successors, terminated | truncated
        if ended.any():
            obs, _ = pool.reset(options={"reset_mask": ended})
        self._live[name] = pool, int(ticket[2])
        return obs, ticket, successors, rewards, terminated, truncated

    def is_current(self, ticket: np.ndarray) -> np.bool_:
        _, steps = self._live.get(ticket[:2].tobytes(), (None, None))
        if steps != ticket[2]:
            warnings.warn(
                f"{self.name} runs on the host and cannot be put back where this state left it; "
                "training goes on with new episodes, so not bit for bit",
                stacklevel=1,
            )
        return np.bool_(steps == ticket[2])

    def release(self, ticket: np.ndarray) -> None:
        pool, _ = self._live.pop(ticket[:2].tobytes())
        if old := self._spare.get(pool.num_envs):
            old.close()
        self._spare[pool.num_envs] = pool

    def _new(self, size: int) -> SyncVectorEnv:
        # Gymnasium's default would reset in a step of its own, with a made-up reward and action.
        makers = list(itertools.islice(itertools.cycle(self.makers), size))
        with _mujoco_quiet():
            return SyncVectorEnv(makers, autoreset_mode=AutoresetMode.DISABLED)


@contextlib.contextmanager
def _mujoco_quiet() -> Iterator[None]:
    """The first environment has shown any warning about its model; each copy would repeat it."""
    with contextlib.ExitStack() as stack:
        if mujoco := sys.modules.get("mujoco"):
            stack.callback(mujoco.set_mju_user_warning, mujoco.get_mju_user_warning())
            mujoco.set_mju_user_warning(lambda message: None)
        yield


def _try_out(env: Any) -> None:
    """One step in plain Python, where a fault can still be named; in a callback it cannot."""
    layer = env
    while isinstance(layer, gymnasium.Wrapper):
        if isinstance(layer, NormalizeObservation | NormalizeReward):
            raise InputError(
                f"{type(layer).__name__}'s statistics would be neither shared with evaluation nor "
                "saved; remove it, as normalize_obs and normalize_rewards do its job"
            )
        layer = layer.env
    first = env.reset(seed=0)
    require_tuple("reset", first, ("obs", "info"))
    env.action_space.seed(0)
    action, obs = env.action_space.sample(), first[0]
    if isinstance(obs, dict) and np.any(obs.get(MASK, 0)) and hasattr(env.action_space, "start"):
        action = _first_allowed(env.action_space, obs[MASK])
    result = env.step(action)
    require_tuple("step", result, ("obs", "reward", "terminated", "truncated", "info"))
    if shapes := [np.shape(x) for x in result[1:4] if np.size(x) != 1]:
        raise InputError(f"the reward and the flags must be scalars, not of shape {shapes[0]}")
    declared = jax.tree.map(np.shape, env.observation_space.sample())
    for obs in (first[0], result[0]):
        if (found := jax.tree.map(np.shape, obs)) != declared:
            raise InputError(f"an observation has shape {found}, and its space says {declared}")


def _first_allowed(space: Any, mask: np.ndarray) -> Any:
    masks = np.split(mask, np.cumsum(getattr(space, "nvec", [len(mask)]))[:-1])
    return (space.start + np.reshape([np.argmax(x) for x in masks], space.shape))[()]


def named(name: str) -> Pools:
    try:
        return Pools([functools.partial(gymnasium.make, name)])
    except gymnasium.error.DependencyNotInstalled as error:
        extra = "; acjax[gymnasium] brings MuJoCo" * ("mujoco" in str(error).lower())
        raise InputError(f"{name} needs a package: {error}{extra}") from None
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Gymnasium cannot make {name}: {error}") from None


def like(vector: gymnasium.vector.VectorEnv) -> Pools:
    """Evaluation and other seeds need more environments, so this takes how they were made."""
    advice = "give a function that makes one environment"
    if type(vector) is not SyncVectorEnv:
        raise InputError(
            f"acjax copies a vector environment, and cannot copy a {type(vector).__name__}; "
            f'use vectorization_mode="sync", or {advice}'
        )
    if isinstance(vector.env_fns, Sequence):
        return Pools(vector.env_fns, vector.num_envs)
    # `make_vec` uses its functions up, but each environment records how it was made.
    specs: list[Any] = [env.spec for env in vector.envs]
    if any(wrapper.kwargs is None for wrapper in specs[0].additional_wrappers):
        raise InputError(f"a wrapper does not record how it was made, so {advice}")
    return Pools([functools.partial(gymnasium.make, spec) for spec in specs], vector.num_envs)
