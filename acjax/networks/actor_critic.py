"""The built-in module: convolutions, dense layers, memory and heads, each where asked for."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from acjax.distributions import Categorical, Gaussian, MultiCategorical
from acjax.envs import Spaces
from acjax.networks.convolution import Convolutions, is_image
from acjax.networks.initializers import orthogonal, sparse
from acjax.networks.memory import CELLS
from acjax.networks.outputs import Outputs
from acjax.speed import products

if TYPE_CHECKING:
    from acjax.networks.parts import MLP

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": nn.relu,
    "leaky_relu": nn.leaky_relu,
    "silu": nn.silu,
}


class ActorCritic(nn.Module):
    """Parameters are `actor` and `critic`, or `trunk`, `policy_head` and `value_head`."""

    config: MLP
    spaces: Spaces

    @nn.compact
    def __call__(self, x: Any, memory: Any, first: Array) -> tuple[Outputs, Any]:
        after = {}

        def layers(name: str, x: Any, **shape: Any) -> Array:
            x, new = Layers(self.config, name=name, **shape)(x, dict(memory).get(name), first)
            if new is not None:
                after[name] = new
            return x

        names, own_body = ("actor", "critic"), not self.config.shared
        if self.config.shared:
            x, names = layers("trunk", x), ("policy_head", "value_head")
        # A small last layer starts the policy near uniform.
        pi = layers(names[0], x, body=own_body, outputs=self.spaces.action_size, gain=0.01)
        value = layers(names[1], x, body=own_body, outputs=1)[:, 0]
        return Outputs(self._policy(pi), value), after or ()

    def _policy(self, pi: Array) -> Any:
        choices = self.spaces.choices
        if not choices:
            log_std = self.param("log_std", nn.initializers.zeros, pi.shape[1:], pi.dtype)
            return Gaussian(pi, jnp.broadcast_to(log_std, pi.shape))
        return MultiCategorical(pi, choices) if self.spaces.action_shape else Categorical(pi)


class Layers(nn.Module):
    """The `body` of a network, then a linear layer if `outputs` is given."""

    config: MLP
    body: bool = True
    outputs: int = 0
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Any, memory: Array | None, first: Array) -> tuple[Array, Array | None]:
        if self.body:
            x = jnp.concatenate([self._features(part) for part in jax.tree.leaves(x)], axis=1)
            for width in self.config.hidden:
                x = self._dense(width, math.sqrt(2))(x)
                if self.config.layer_norm:
                    x = jax.nn.standardize(x, epsilon=1e-5)
                x = ACTIVATIONS[self.config.activation](x)
        if memory is not None:
            x, memory = CELLS[self.config.memory](self.config.memory_size)(x, memory, first)
        return self._dense(self.outputs, self.gain)(x) if self.outputs else x, memory

    def _features(self, x: Array) -> Array:
        channels = getattr(self.config, "channels", 0)
        if channels and is_image(x.shape[1:]):
            x = Convolutions(channels, self.config.layer_norm)(x)
        return x.reshape(len(x), -1)

    def _dense(self, width: int, gain: float) -> nn.Dense:
        init = sparse if self.config.initializer == "sparse" else orthogonal(gain)
        dtype = jnp.result_type(float)
        return nn.Dense(width, kernel_init=init, param_dtype=dtype, dot_general=products.for_dense)
