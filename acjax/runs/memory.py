"""How much memory a run takes, worked out from shapes before anything is compiled."""

import math
from collections.abc import Iterable
from typing import Any

import jax
from jax.extend.core import Jaxpr, Var, jaxprs_in_params

from acjax import loop
from acjax.agent import Agent
from acjax.errors import InputError
from acjax.runs.devices import host_memory
from acjax.state import State
from acjax.tracing import strong

RESULTS_SHARE = 0.5  # of the host's memory; saving and selecting need the rest


def size(tree: Any) -> int:
    """Bytes in the arrays, or descriptions of arrays, of a pytree."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def working(agent: Agent, state: State, episodes: int) -> int:
    """Bytes alive at the fullest moment of training or evaluating. Fusion makes it less."""
    training = _peak(jax.make_jaxpr(loop.step)(jax.tree.map(strong, agent), state).jaxpr)
    units = sum(x.size for x in jax.tree.leaves(state.params) if x.ndim == 1)  # one bias each
    episode = 3 * size(state.workers) // agent.rollout.num_envs + 4 * units
    return max(training, episodes * episode)


def check_results(runs: int, needed: int) -> None:
    limit = RESULTS_SHARE * host_memory()
    if needed > limit:
        raise InputError(
            f"the results of {runs:,} runs need {in_gb(needed)} or more, and the limit is "
            f"{in_gb(limit)}, half of this machine's memory; use fewer seeds, settings or num_envs"
        )


def in_gb(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def _inner(params: dict[str, Any]) -> Iterable[Jaxpr]:
    """The programs within an operation; of those that depend on the platform, only this one's."""
    if not (platforms := params.get("branches_platforms")):
        return jaxprs_in_params(params)
    here = [i for i, x in enumerate(platforms) if x and jax.default_backend() in x]
    return jaxprs_in_params({"branch": params["branches"][here[0] if here else -1]})


def _peak(jaxpr: Jaxpr) -> int:
    last_use = {v: i for i, eqn in enumerate(jaxpr.eqns) for v in eqn.invars if isinstance(v, Var)}
    last_use |= {v: len(jaxpr.eqns) for v in jaxpr.outvars if isinstance(v, Var)}
    freed = [0] * (len(jaxpr.eqns) + 1)
    alive = peak = 0
    for i, eqn in enumerate(jaxpr.eqns):
        made = {v: size(v.aval) for v in eqn.outvars if v in last_use and hasattr(v.aval, "shape")}
        inner = max(map(_peak, _inner(eqn.params)), default=0)
        peak = max(peak, alive + max(inner, sum(made.values())))
        for v, nbytes in made.items():
            freed[last_use[v]] += nbytes
        alive += sum(made.values()) - freed[i]
    return peak
