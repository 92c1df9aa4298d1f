"""Networks as parts.

`run` takes T × N observations as rows, time-major, and the N memories from before the first step.
`first` `[T, N]` marks the steps that begin an episode. It returns the outputs, and the memory after
each row. A feed-forward network's memory is `()`.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from acjax.envs import Spaces
from acjax.errors import InputError
from acjax.fields import internal, static
from acjax.networks.actor_critic import ACTIVATIONS, ActorCritic
from acjax.networks.convolution import SMALLEST, is_image
from acjax.networks.memory import CELLS, unroll
from acjax.networks.outputs import checked

if TYPE_CHECKING:
    from acjax.agent import Agent


@struct.dataclass
class MLP:
    """Dense layers on flattened observations, and then any memory."""

    hidden: tuple[int, ...] = static((64, 64), "widths of the hidden layers; [] is linear")
    activation: str = static("tanh", "hidden layers' activation", names=tuple(ACTIVATIONS))
    shared: bool = static(False, "one trunk with two heads, instead of two networks")
    layer_norm: bool = static(False, "normalise each hidden layer before its activation")
    initializer: str = static("orthogonal", "first weights", names=("orthogonal", "sparse"))
    memory: str = static("none", "a recurrent layer after the hidden ones", names=("none", *CELLS))
    memory_size: int = static(64, "its width")

    @property
    def apart(self) -> bool:
        """Whether actor and critic are known to share no parameter."""
        return not self.shared

    @property
    def recurrent(self) -> bool:
        return self.memory != "none"

    def zero_memory(self) -> Any:
        """One environment's, at the start of an episode."""
        if not self.recurrent:
            return ()
        zeros = jnp.zeros(CELLS[self.memory].vectors * self.memory_size)
        return dict.fromkeys(("trunk",) if self.shared else ("actor", "critic"), zeros)

    def new_params(self, spaces: Spaces, key: Array) -> Any:
        return ActorCritic(self, spaces).init(key, *_example(self, spaces), jnp.ones((1, 1), bool))

    def run(self, spaces: Spaces, params: Any, obs: Any, memory: Any, first: Array) -> Any:
        return ActorCritic(self, spaces).apply(params, obs, memory, first)


@struct.dataclass
class CNN(MLP):
    """The same, after convolutions on every observation that is an image."""

    channels: int = static(16, "of the first convolution")

    def check(self, agent: Agent) -> None:
        if not any(is_image(x.shape) for x in jax.tree.leaves(agent.env.spaces.inputs)):
            raise InputError(
                f"network=cnn needs an image of at least {SMALLEST} × {SMALLEST}, and "
                f"{agent.env.name} shows none"
            )


@struct.dataclass
class Custom:
    """A user's module: `apply(params, obs[B, ...])` returns `policy` and `value`.

    If it has `zero_memory()`, `apply(params, obs, memory)` returns them and the next memory.
    """

    flax_module: Any = internal()
    apart: ClassVar[bool] = False

    @property
    def recurrent(self) -> bool:
        return hasattr(self.flax_module, "zero_memory")

    def zero_memory(self) -> Any:
        if not self.recurrent:
            return ()
        return jax.tree.map(jnp.zeros_like, self.flax_module.zero_memory())

    def new_params(self, spaces: Spaces, key: Array) -> Any:
        obs, memory = _example(self, spaces)
        return self.flax_module.init(key, obs, *(memory,) * self.recurrent)

    def run(self, spaces: Spaces, params: Any, obs: Any, memory: Any, first: Array) -> Any:
        if not self.recurrent:
            return checked(self.flax_module.apply(params, obs), spaces, first.size), ()

        def step(obs: Any, memory: Any) -> Any:
            result = self.flax_module.apply(params, obs, memory)
            if type(result) is not tuple or len(result) != 2:
                raise InputError("a network with zero_memory must return (outputs, memory)")
            return checked(result[0], spaces, first.shape[1]), result[1]

        return unroll(step, obs, memory, first)


NETWORKS = {"mlp": MLP, "cnn": CNN}


def usual_network(spaces: Spaces) -> str:
    """A CNN for images with channels. Two axes alone are as often a table as a picture."""
    shapes = [x.shape for x in jax.tree.leaves(spaces.inputs)]
    return "cnn" if any(len(shape) > 2 and is_image(shape) for shape in shapes) else "mlp"


@functools.cache
def parameter_names(network: Any, spaces: Spaces) -> frozenset[str]:
    """The top level of a network's parameters."""
    variables = jax.eval_shape(lambda: network.new_params(spaces, jax.random.key(0)))
    if others := sorted(variables.keys() - {"params"}):
        raise InputError(f"a network may hold only params, and this one has {others[0]}")
    return frozenset(variables["params"])


def _example(network: Any, spaces: Spaces) -> tuple[Any, Any]:
    """One row of observations, and of memory."""
    obs = jax.tree.map(lambda x: jnp.zeros((1, *x.shape)), spaces.inputs)
    return obs, jax.tree.map(lambda x: x[None], network.zero_memory())
