"""One episode as a GIF, drawn by gymnax."""

import operator
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from acjax import evaluation, inference
from acjax.agent import Agent
from acjax.errors import InputError
from acjax.state import State

MOST_FRAMES = 500


def save_gif(
    path: str | os.PathLike[str], agent: Agent, state: State, key: Array, greedy: bool = False
) -> None:
    """Draw an episode, or its first 500 steps."""
    import matplotlib.pyplot as plt
    from gymnax.visualize import Visualizer

    path = Path(path)
    if path.suffix.lower() != ".gif":
        raise InputError(f"a GIF's name must end in .gif, not {path.name!r}")
    states, rewards, ended = jax.device_get(_episode(agent, state, key, greedy))
    length = int(ended.argmax()) + 1 if ended.any() else MOST_FRAMES
    frames = [jax.tree.map(operator.itemgetter(t), _innermost(states)) for t in range(length)]
    drawing = Visualizer(agent.env.simulator, agent.env.params, frames, np.cumsum(rewards))
    try:
        drawing.init()
        if not hasattr(drawing, "im"):
            raise InputError(f"gymnax cannot draw {agent.env.name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        drawing.fig.set_dpi(60)
        drawing.animate(str(path))
    except ImportError:
        raise InputError(f"drawing {agent.env.name} needs the extra: install acjax[gif]") from None
    finally:
        plt.close(drawing.fig)


@jax.jit
def _episode(agent: Agent, state: State, key: Array, greedy: Any) -> Any:
    def step(carry: Any, key: Array) -> Any:
        obs, env_state, memory = carry
        action_key, env_key = jax.random.split(key)
        action, memory = evaluation.choose(agent, state, memory, obs, action_key, greedy)
        obs, after, outcome = agent.env.step(agent.env.prepare(env_key), env_state, action)
        ended = outcome.terminated | outcome.truncated
        return (obs, after, memory), (env_state, outcome.reward, ended)

    keys = jax.random.split(key, MOST_FRAMES + 1)
    start = *agent.env.reset(keys[0]), inference.new_memory(agent, keys[0], ())
    return jax.lax.scan(step, start, keys[1:])[1]


def _innermost(env_state: Any) -> Any:
    """gymnax's wrappers keep the wrapped environment's state as `env_state`."""
    return _innermost(env_state.env_state) if hasattr(env_state, "env_state") else env_state
