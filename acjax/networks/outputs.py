"""What a network returns, and the checks that it fits the environment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from acjax.distributions import Categorical, Distribution, Gaussian, MultiCategorical, TanhGaussian
from acjax.envs import Spaces
from acjax.errors import InputError


class Outputs(NamedTuple):
    """A user's network may return any pytree with these two attributes."""

    policy: Any  # one of `acjax.distributions`, or an object with their methods
    value: Array


def with_policy(outputs: Any, policy: Any) -> Any:
    def is_old(x: Any) -> bool:
        return x is outputs.policy

    return jax.tree.map(lambda x: policy if is_old(x) else x, outputs, is_leaf=is_old)


def checked(outputs: Any, spaces: Spaces, rows: int) -> Any:
    """A network's outputs for `rows` observations, refused if they do not fit the environment."""
    if not (hasattr(outputs, "policy") and hasattr(outputs, "value")):
        raise InputError(
            "a network must return a policy and a value, as acjax.Outputs(policy, value)"
        )
    if jnp.shape(outputs.value) != (rows,):
        raise InputError(f"a network's value must have shape {(rows,)}, not {outputs.value.shape}")
    if isinstance(outputs.policy, Distribution):  # one of the user's own is taken on trust
        _check_policy(outputs.policy, spaces, rows)

    def one_per_row(x: Any) -> Any:
        if isinstance(x, Gaussian):
            return Gaussian(x.mean, jnp.broadcast_to(x.log_std, x.mean.shape))
        return x

    return jax.tree.map(one_per_row, outputs, is_leaf=lambda x: isinstance(x, Gaussian))


def _check_policy(pi: Any, spaces: Spaces, rows: int) -> None:
    several = spaces.choices and spaces.action_shape
    kind = MultiCategorical if several else Categorical if spaces.choices else Gaussian
    shape = jax.tree.leaves(pi)[0].shape
    wanted, found = spaces.choices if several else spaces.action_size, getattr(pi, "sizes", None)
    found = shape[-1] if found is None else tuple(found)
    if isinstance(pi, TanhGaussian):
        raise InputError("for squashed actions, return a Gaussian and set squash=True")
    if not isinstance(pi, kind) or shape != (rows, spaces.action_size) or found != wanted:
        raise InputError(
            f"this environment needs a {kind.__name__} policy of size {wanted}, "
            f"and the network gives a {type(pi).__name__} of size {found}"
        )
