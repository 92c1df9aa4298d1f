"""An environment on the host, stepped from the compiled loop by callbacks."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.experimental import io_callback

from acjax.envs.core import Env, Transition
from acjax.envs.pools import Pools
from acjax.envs.spaces import read_spaces
from acjax.errors import InputError
from acjax.fields import internal

_TICKET = jax.ShapeDtypeStruct((3,), np.uint32)


class TimeLimit(struct.PyTreeNode):
    """The environment's own. acjax only reads it, so it is no setting."""

    max_steps_in_episode: int = internal()


class HostEnv(Env):
    """Its `simulator` is a `Pools`, and each of N environments' states is the pool's ticket."""

    on_host: ClassVar[bool] = True

    @classmethod
    def of(cls, pools: Pools) -> "HostEnv":
        declared = pools.observation_space()
        spaces = read_spaces(_shapes(declared, ()), declared, pools.action_space())
        limit = () if pools.time_limit is None else TimeLimit(pools.time_limit)
        return cls(limit, pools, spaces, resets_ahead=False)

    def reset_all(self, keys: Array) -> tuple[Any, Array]:
        seeds = jax.vmap(lambda key: jax.random.bits(key, (), jnp.uint32))(keys)
        obs, ticket = _call(self.simulator.reset, (self._obs(len(keys)), _TICKET), seeds)
        return obs, jnp.tile(ticket, (len(keys), 1))

    def step_all(self, prepared: Any, states: Array, actions: Array) -> tuple[Any, Any, Transition]:
        n = len(states)
        reward, flag = (jax.ShapeDtypeStruct((n,), jnp.result_type(x)) for x in (float, bool))
        shapes = self._obs(n), _TICKET, self._obs(n), reward, flag, flag
        obs, ticket, *step = _call(self.simulator.step, shapes, states[0], self.executable(actions))
        return obs, jnp.tile(ticket, (n, 1)), self.transition(*step, info={})  # type: ignore[misc]

    def is_current(self, states: Array) -> Array:
        """Whether the environments are where `states` left them. If not, it warns."""
        return _call(self.simulator.is_current, jax.ShapeDtypeStruct((), bool), states[0])

    def release(self, states: Array) -> None:
        _call(self.simulator.release, None, states[0])

    def reset(self, key: Array) -> Any:
        raise InputError(f"{self.name} runs on the host; this needs a JAX environment")

    def prepare(self, key: Array) -> tuple[()]:
        return ()

    def unread_params(self) -> set[str]:
        return set()

    def _obs(self, n: int) -> Any:
        return _shapes(self.simulator.observation_space(), (n,))


def _call(fn: Callable[..., Any], shapes: Any, *arguments: Array) -> Any:
    @functools.wraps(fn)
    def on_host(*arguments: Array) -> Any:
        result = fn(*map(np.asarray, arguments))
        return jax.tree.map(lambda like, x: np.asarray(x, like.dtype), shapes, result)

    return io_callback(on_host, shapes, *arguments, ordered=True)


def _shapes(space: Any, lead: tuple[int, ...], nested: bool = False) -> Any:
    if hasattr(space, "keys") and not nested:
        return {name: _shapes(entry, lead, True) for name, entry in space.items()}
    if space.shape is None:
        raise InputError(
            f"observations must be arrays or a dict of arrays, not a {type(space).__name__}; "
            "gymnasium.wrappers.FlattenObservation makes them so"
        )
    return jax.ShapeDtypeStruct(lead + space.shape, jax.dtypes.canonicalize_dtype(space.dtype))
