"""A network's parameters as a few arrays: the large ones as they are, and the rest as one vector.

A small network's step is mostly the overhead of each operation, so its small arrays are best
handled together. Joining the large ones too would cost more than it saves.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

LARGE = 1024


def pack(tree: Any) -> list[Array]:
    leaves = jax.tree.leaves(tree)
    small = [x for x in leaves if x.size < LARGE]
    return [x for x in leaves if x.size >= LARGE] + ([ravel_pytree(small)[0]] if small else [])


def unpack(packed: list[Array], like: Any) -> Any:
    """The inverse of `pack`, for a tree with the shapes of `like`."""
    leaves, structure = jax.tree.flatten(like)
    smalls = [x for x in leaves if x.size < LARGE]
    large, small = iter(packed), iter(ravel_pytree(smalls)[1](packed[-1]) if smalls else ())
    return jax.tree.unflatten(
        structure, [next(large if x.size >= LARGE else small) for x in leaves]
    )


def squared_norm(packed: list[Array]) -> Any:
    return sum(jnp.vdot(x, x) for x in packed)
