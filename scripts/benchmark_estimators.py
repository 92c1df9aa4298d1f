"""The estimators alone, against rlax's: uv run --with rlax python scripts/benchmark_estimators.py

Each cell is rlax's time over acjax's, so above 1 acjax is quicker. rlax is given its discounts
ready made, and `vmap` for the batch. The two must agree before they are timed.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import rlax

from acjax import estimators

GAMMA, LAM, N = 0.99, 0.95, 5
LENGTHS = (16, 128, 1024, 10_000, 100_000)

OURS: dict[str, Callable[..., Any]] = {
    "gae": lambda r, v, v2, end, cut, w: estimators.gae(r, v, v2, end, cut, gamma=GAMMA, lam=LAM),
    "n_step": lambda r, v, v2, end, cut, w: estimators.n_step(r, v, v2, end, cut, gamma=GAMMA, n=N),
    "reward_to_go": lambda r, v, v2, end, cut, w: estimators.reward_to_go(
        r, end, cut, gamma=GAMMA, next_values=v2
    ),
    "vtrace": lambda r, v, v2, end, cut, w: estimators.vtrace(
        r, v, v2, end, cut, w, gamma=GAMMA, lam=LAM
    ),
}


def _their_vtrace(r: Any, v: Any, discount: Any, log_w: Any) -> Any:
    w = jax.numpy.exp(log_w)
    found = rlax.vtrace_td_error_and_advantage(v[:-1], v[1:], r, discount, w, LAM)
    return v[:-1] + found.errors, found.pg_advantage


THEIRS: dict[str, Callable[..., Any]] = {
    "gae": lambda r, v, d, w: rlax.truncated_generalized_advantage_estimation(r, d, LAM, v),
    "n_step": lambda r, v, d, w: rlax.n_step_bootstrapped_returns(r, d, v[1:], N) - v[:-1],
    "reward_to_go": lambda r, v, d, w: rlax.discounted_returns(r, d, v[1:]),
    "vtrace": _their_vtrace,
}


def speedup(name: str, shape: tuple[int, ...], rounds: int) -> float:
    rng = np.random.default_rng(0)
    r, log_w = rng.normal(size=(2, *shape)).astype(np.float32)
    v = rng.normal(size=(shape[0] + 1, *shape[1:])).astype(np.float32)
    end = rng.random(shape) < 0.01
    theirs = THEIRS[name] if len(shape) == 1 else jax.vmap(THEIRS[name], 1, 1)
    calls = [
        (jax.jit(OURS[name]), jax.device_put((r, v[:-1], v[1:], end, np.zeros_like(end), log_w))),
        (jax.jit(theirs), jax.device_put((r, v, np.float32(GAMMA) * ~end, log_w))),
    ]
    a, b = (np.asarray(fn(*inputs)) for fn, inputs in calls)
    np.testing.assert_allclose(a, b, atol=1e-3)

    repeats, seconds = max(1, min(200, 200_000 // r.size)), np.zeros((rounds, 2))
    for i in np.ndindex(seconds.shape):
        (fn, inputs), begun = calls[i[1]], time.perf_counter()
        for _ in range(repeats):
            jax.block_until_ready(fn(*inputs))
        seconds[i] = time.perf_counter() - begun
    return float(np.median(seconds[:, 1] / seconds[:, 0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    print("| estimator | batch |", " | ".join(f"T = {t:,}" for t in LENGTHS), "|")
    print("|---|--:|" + "--:|" * len(LENGTHS))
    for name in OURS:
        for batch in ((), (64,)):
            cells = (f"{speedup(name, (t, *batch), rounds):.2f}" for t in LENGTHS)
            print(
                f"| `{name}` | {batch[0] if batch else 'none'} |",
                " | ".join(cells),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
