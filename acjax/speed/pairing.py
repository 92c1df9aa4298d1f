"""One run on two CPU cores: the actor's epochs on one, and the critic's on the other.

Small products cannot be spread over threads, as handing one over takes longer than doing it. But
separate networks learn a whole rollout without a word to each other, so two devices can each run
the loop, skip the other's half of the update, and meet once per iteration.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import partial_eval

from acjax.speed.compilation import tuned_jit
from acjax.tracing import strong

AXIS = "halves"
_CRITICS = ("critic", "value_loss")


def by_role(fn: Callable[[], tuple[dict[str, Any], ...]]) -> tuple[dict[str, Any], ...]:
    """`fn()`, with the critic's entries of each dict as one half, and the rest as the other."""

    def apart() -> tuple[Any, Any]:
        dicts = fn()
        actors = [{name: x for name, x in d.items() if name not in _CRITICS} for d in dicts]
        return actors, [{name: d[name] for name in _CRITICS if name in d} for d in dicts]

    return tuple(actors | critics for actors, critics in zip(*in_halves(apart), strict=True))


def in_halves(fn: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    """`fn()`. Under a `shard_map` over `AXIS`, each device computes only its half of the pair.

    A device keeps all that its half depends on, so the result is right even if they share work.
    """
    if AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return fn()
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)()
    leaves, structure = jax.tree.flatten(shapes)
    sides = [side for side, half in enumerate(shapes) for _ in jax.tree.leaves(half)]

    def half(side: int) -> Array:
        wanted = [s == side for s in sides]
        jaxpr, _ = partial_eval.dce_jaxpr(traced.jaxpr, wanted)
        mine = iter(jax.core.eval_jaxpr(jaxpr, traced.consts))
        found = (
            next(mine) if w else jnp.zeros_like(x) for w, x in zip(wanted, leaves, strict=True)
        )
        return jnp.concatenate([x.ravel().view(jnp.uint32) for x in found])

    # All in one array of bits, since the devices wait for each other once for every array.
    halves = [functools.partial(half, side) for side in (0, 1)]
    both = jax.lax.psum(jax.lax.switch(jax.lax.axis_index(AXIS), halves), AXIS)
    pieces = jax.lax.split(both, [x.size * x.dtype.itemsize // 4 for x in leaves])
    arrays = (bits.view(x.dtype).reshape(x.shape) for bits, x in zip(pieces, leaves, strict=True))
    return jax.tree.unflatten(structure, arrays)


def can_exchange(tree: Any) -> bool:
    """Whether `in_halves` can return this: only numbers of 32 or 64 bits."""
    types = (x.dtype for x in jax.tree.leaves(tree))
    return all(jnp.issubdtype(t, jnp.number) and t.itemsize in (4, 8) for t in types)


def paired(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, compiled for the first two devices. Sweeps put `AXIS` in a mesh of their own."""

    @functools.cache
    def program() -> tuple[Any, Any]:
        mesh, same = jax.sharding.Mesh(jax.devices()[:2], AXIS), jax.P()
        mapped = jax.shard_map(fn, mesh=mesh, in_specs=same, out_specs=same, check_vma=False)
        return tuned_jit(mapped), jax.NamedSharding(mesh, same)

    def call(*args: Any) -> Any:
        compiled, both = program()
        result = compiled(*jax.device_put(jax.tree.map(strong, args), both))
        return jax.device_put(result, jax.devices()[0])

    return call
