"""Returns and advantages as pure functions of arrays.

Arrays are time-major, `[T, ...]`, and all have one shape. Step t holds a reward, V(s_t) in
`values`, V of its true successor (before any reset) in `next_values`, and two flags:

    step                    bootstrap from the successor?   sum runs on into t + 1?
    ordinary                yes                             yes
    terminated (wins)       no                              no
    truncated (time limit)  yes                             no
    last of the array       yes, unless terminated          no

Masked values are selected away, never multiplied by zero, so a NaN there reaches neither a
result nor a gradient. `gamma`, `lam` and `n` may be traced.
"""

import numbers
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

__all__ = ["gae", "n_step", "reward_to_go", "td_error", "vtrace"]

_SHORT = 32  # steps
_FEW = 8  # terms


class VTrace(NamedTuple):
    targets: Array  # the critic's
    advantages: Array  # the actor's


def reward_to_go(
    rewards: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike,
    next_values: ArrayLike | None = None,
) -> Array:
    """G_t = r_t + γ G_{t+1}. An episode cut short bootstraps from `next_values`, or from zero."""
    _check_fractions(gamma=gamma)
    r, *_ = _arrays(rewards, terminated, truncated)
    ends = _ends(terminated, truncated)
    if next_values is not None:
        r, v_next = _arrays(r, next_values)
        r = r + gamma * jnp.where(ends & ~jnp.asarray(terminated, bool), v_next, 0)
    return _discounted_sum(r, gamma, ends)


def td_error(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    *,
    gamma: ArrayLike,
) -> Array:
    """δ_t = r_t + γ V(s'_t) − V(s_t)."""
    _check_fractions(gamma=gamma)
    r, v, v_next, terminated = _arrays(rewards, values, next_values, terminated)
    return r + gamma * jnp.where(terminated, 0, v_next) - v


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike,
    lam: ArrayLike,
) -> Array:
    """A_t = Σ_l (γλ)^l δ_{t+l}. Add `values` for the λ-return."""
    _check_fractions(lam=lam)
    delta = td_error(rewards, values, next_values, terminated, gamma=gamma)
    return _discounted_sum(delta, gamma * lam, _ends(terminated, truncated))


def n_step(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: ArrayLike,
    n: ArrayLike,
) -> Array:
    """A_t = Σ_{l<n} γ^l δ_{t+l}, with fewer terms where the episode or the array ends."""
    chex.assert_rank(n, 0)
    if isinstance(n, numbers.Real):
        if not (n >= 1 and (n % 1 == 0 or n == float("inf"))):
            raise ValueError(f"n must be a whole number of at least 1, not {n}")
        n = min(n, jnp.iinfo(jnp.int32).max)
    delta = td_error(rewards, values, next_values, terminated, gamma=gamma)
    ends = _ends(terminated, truncated)
    if isinstance(n, numbers.Real) and n <= _FEW:
        return _few_terms(delta, gamma, ends, int(n))
    return _window_sum(delta, gamma, ends, n)


def vtrace(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    log_ratios: ArrayLike,
    *,
    gamma: ArrayLike,
    lam: ArrayLike,
    rho_max: ArrayLike = 1.0,
    c_max: ArrayLike = 1.0,
) -> VTrace:
    """GAE for a policy π from actions that μ took, with w = π/μ = exp(`log_ratios`).

    A_t = min(ρ̄, w_t) δ_t + γλ min(c̄, w_t) A_{t+1}. The critic's target is V + A, and the actor's
    advantage is min(ρ̄, w_t) (δ_t + γλ A_{t+1}).
    """
    _check_fractions(lam=lam)
    v, log_w = _arrays(values, log_ratios)
    rho, c = (jnp.exp(jnp.minimum(log_w, jnp.log(most))) for most in (rho_max, c_max))
    delta = td_error(rewards, v, next_values, terminated, gamma=gamma)
    ends = _ends(terminated, truncated)
    a = _discounted_sum(rho * delta, gamma * lam * c, ends)
    a_next = jnp.where(ends, 0, jnp.roll(a, -1, axis=0))
    return VTrace(v + a, rho * (delta + gamma * lam * a_next))


@jax.jit
def _discounted_sum(x: Array, decay: ArrayLike, ends: Array) -> Array:
    """y_t = x_t + decay_t y_{t+1}, starting afresh at each of `ends`."""
    x = x.astype(jnp.result_type(x, decay))
    if not isinstance(x.shape[0], int) or x.shape[0] <= _SHORT:  # `jax.export` may leave T open
        return _in_order(x, decay, ends)
    # A CPU is quickest in order at every size. An accelerator launches a kernel for each step.
    return jax.lax.platform_dependent(x, decay, ends, cpu=_in_order, default=_by_halves)


def _in_order(x: Array, decay: ArrayLike, ends: Array) -> Array:
    def back(y: Array, step: tuple[Array, Any, Array]) -> tuple[Array, Array]:
        x_t, decay_t, end = step
        y = x_t + (decay if decay_t is None else decay_t) * jnp.where(end, 0, y)
        return y, y

    steps = x, decay if jnp.ndim(decay) else None, ends
    unroll = 4 if x.ndim == 1 else 1  # with no batch, the loop's own work is most of a step
    return jax.lax.scan(back, jnp.zeros_like(x[0]), steps, reverse=True, unroll=unroll)[1]


def _by_halves(x: Array, decay: ArrayLike, ends: Array) -> Array:
    """The same in log T rounds. A stretch of steps is its sum, its decay and whether it ends."""

    def join(later: Any, earlier: Any) -> tuple[Array, Array, Array]:
        y, d, end = earlier
        return y + d * jnp.where(end, 0, later[0]), d * jnp.where(end, 0, later[1]), end | later[2]

    steps = x, jnp.zeros_like(x) + decay, ends
    return jax.lax.associative_scan(join, steps, reverse=True)[0]


def _few_terms(x: Array, gamma: ArrayLike, ends: Array, n: int) -> Array:
    """`_window_sum` as it is written, which is quicker for a small n that is known."""
    x, ends = (jnp.pad(a, [(0, n - 1)] + [(0, 0)] * (x.ndim - 1)) for a in (x, ends))
    length = x.shape[0] - n + 1
    y = x[n - 1 :]
    for lag in reversed(range(n - 1)):
        y = x[lag : lag + length] + gamma * jnp.where(ends[lag : lag + length], 0, y)
    return y


@jax.jit
def _window_sum(x: Array, gamma: ArrayLike, ends: Array, n: ArrayLike) -> Array:
    """y_t = Σ_{l<n} γ^l x_{t+l}, stopping at `ends`, at a cost that does not depend on n.

    With time cut into blocks of n steps, every window is the tail of one block plus the head of
    the next. Nothing is subtracted, so long episodes at γ = 1 lose no precision.
    """
    t = jax.lax.broadcasted_iota(jnp.int32, x.shape, 0)
    n = jnp.minimum(n, len(x)).astype(jnp.int32)
    offset = t % n
    tails = _discounted_sum(x, gamma, ends | (offset == n - 1))
    heads = _discounted_sum((gamma**offset * x)[::-1], 1, (offset == 0)[::-1])[::-1]
    last = jnp.minimum(t + n - 1, jax.lax.cummin(jnp.where(ends, t, len(x)), reverse=True))
    head = jnp.where(last >= t - offset + n, jnp.take_along_axis(heads, last, axis=0), 0)
    return tails + gamma ** (n - offset) * head


def _ends(terminated: ArrayLike, truncated: ArrayLike) -> Array:
    """Where a sum stops: at either flag, and at the last step."""
    # Not `_arrays`: by way of floats, XLA splits this over threads, which doubles a short call.
    flags = [jnp.asarray(x, bool) for x in (terminated, truncated)]
    chex.assert_equal_shape(flags)
    ends = jnp.logical_or(*flags)
    return ends | (jax.lax.broadcasted_iota(jnp.int32, ends.shape, 0) == ends.shape[0] - 1)


def _arrays(*inputs: ArrayLike) -> list[Array]:
    """The inputs as floats of at least single precision, refused if they would broadcast."""
    arrays = [jnp.asarray(x) for x in inputs]
    chex.assert_equal_shape(arrays)
    return [x.astype(jnp.promote_types(x.dtype, jnp.float32)) for x in arrays]


def _check_fractions(**fractions: ArrayLike) -> None:
    for name, x in fractions.items():
        chex.assert_rank(x, 0, custom_message=f"{name} must be a scalar")
        if isinstance(x, numbers.Real) and not 0 <= x <= 1:
            raise ValueError(f"{name} must be in [0, 1], not {x}")
