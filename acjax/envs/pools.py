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
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from acjax.envs.contract import blamed
from acjax.errors import InputError

MOST_POOLS = 8  # beyond this, the one that has been idle longest is closed


class Pools:
    """Makes pools of any size from functions that each make one environment."""

    def __init__(
        self, makers: Sequence[Callable[[], gymnasium.Env]], example: gymnasium.Env
    ) -> None:
        self.makers, spec = makers, example.spec
        self.name = spec.id if spec else type(example.unwrapped).__name__
        self.time_limit = spec.max_episode_steps if spec else None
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


def named(name: str) -> Pools:
    try:
        example = gymnasium.make(name)
    except gymnasium.error.DependencyNotInstalled as error:
        extra = "; acjax[gymnasium] brings MuJoCo" * ("mujoco" in str(error).lower())
        raise InputError(f"{name} needs a package: {error}{extra}") from None
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Gymnasium cannot make {name}: {error}") from None
    return Pools([lambda: gymnasium.make(name)], example)


def like(vector: gymnasium.vector.VectorEnv) -> Pools:
    """Evaluation and other seeds need more environments, so this takes how they were made."""
    if type(vector) is not SyncVectorEnv:
        raise InputError(
            f"acjax copies a vector environment, and cannot copy a {type(vector).__name__}; "
            'give gymnasium.make_vec(..., vectorization_mode="sync", wrappers=[...])'
        )
    if isinstance(vector.env_fns, Sequence):
        return Pools(vector.env_fns, vector.envs[0])
    # `make_vec` uses its functions up, but each environment records how it was made.
    specs: list[Any] = [env.spec for env in vector.envs]
    makers = [functools.partial(gymnasium.make, spec) for spec in specs]
    with blamed("copying the vector environment"):
        return Pools(makers, makers[0]())
