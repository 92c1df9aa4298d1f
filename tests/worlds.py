"""Environments of a user's own, small enough that the right behaviour is plain."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class Clock:
    time: int


class Counter(environment.Environment):
    """Shows the steps taken, pays 1 for each, and is cut off after 3."""

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=3)

    def show(self, key, time):
        return jnp.full(1, time, jnp.float32)

    def pay(self, state, action):
        return 1.0

    def reset_env(self, key, params):
        return self.show(key, 0), Clock(0)

    def step_env(self, key, state, action, params):
        after = Clock(state.time + 1)
        return self.show(key, after.time), after, self.pay(state, action), False, {}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 3, (1,))


class Echo(Counter):
    """Pays the action that it is given."""

    def pay(self, state, action):
        return action[0]

    def action_space(self, params):
        return spaces.Box(-2, 2, (1,))


class Doors(Counter):
    """Of three doors, number `time % 3` is shut; trying it pays 100, and the next one pays 1."""

    def show(self, key, time):
        return {
            "time": jnp.int32(time),
            "noise": 50 + jax.random.normal(key, (2,)),
            "picture": jnp.ones((6, 6, 1)),
            "action_mask": jnp.arange(3) != time % 3,
        }

    def pay(self, state, action):
        return 100.0 * (action == state.time % 3) + (action == (state.time + 1) % 3)

    def observation_space(self, params):
        shapes = {"picture": (6, 6, 1), "action_mask": (3,)}
        entries = {name: spaces.Box(0, 1, shape) for name, shape in shapes.items()}
        return spaces.Dict(entries | {"time": spaces.Discrete(4), "noise": spaces.Box(0, 99, (2,))})

    def action_space(self, params):
        return spaces.Discrete(3)


class Dials(Counter):
    """Two dials, of which the second's last place is barred. It pays their sum."""

    def show(self, key, time):
        return {"action_mask": jnp.array([1, 1, 1, 1, 1, 0])}

    def pay(self, state, action):
        return action.sum(dtype=float)

    def observation_space(self, params):
        return spaces.Dict({"action_mask": spaces.Box(0, 1, (6,))})

    def action_space(self, params):
        return gymnasium.spaces.MultiDiscrete([2, 4])


class HostCounter(gymnasium.Env):
    """`Counter` for Gymnasium, with actions from 5. It ends early on action 6."""

    observation_space = gymnasium.spaces.Dict({"time": gymnasium.spaces.Box(0, 3, (1,), float)})
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return {"time": np.zeros(1)}, {}

    def step(self, action):
        assert action in (5, 6)
        self.time += 1
        return {"time": np.full(1, self.time, float)}, 1.0, action == 6, self.time == 3, {}
