"""Which target fits a critic best for the simulator steps spent, on the 19-state random walk?"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from _common import TUNING_SEED, Experiment, over_seeds, panels, steps_axis

import acjax
from acjax import analysis, tabular

TARGETS: dict[str, tuple[dict[str, Any], int]] = {
    "Monte Carlo, 1 sample": ({"advantage": "mc"}, 1),
    "Monte Carlo, 8 samples": ({"advantage": "mc"}, 8),
    "TD": ({"advantage": "td"}, 1),
    "n = 8": ({"advantage": "n_step", "n": 8}, 1),
    "λ = 0.8": ({"advantage": "gae", "lam": 0.8}, 1),
}
RATES = 0.001 * 2.0 ** np.arange(11)
TUNING_SEEDS = 4

experiment = Experiment(__doc__)
budget = 5_000 if experiment.quick else 50_000
mdp = tabular.random_walk(19, left_reward=-1.0)
common: dict[str, Any] = {
    "gamma": 1,
    "num_envs": 2,
    "optimizer": "sgd",
    "env.max_steps_in_episode": 400,
}
figure, (curves, tuning) = panels(2)
tables = []

for i, (name, (settings, samples)) in enumerate(
    list(TARGETS.items())[: 3 if experiment.quick else None]
):
    agent, state = analysis.from_tables(mdp, tabular.uniform_policy(mdp), **common | settings)

    def fit(
        lr: jax.Array, key: jax.Array, agent: Any = agent, state: Any = state, k: int = samples
    ) -> Any:
        found = analysis.fit_critic(acjax.configure(agent, lr=lr), state, key, budget, k)
        return found.steps, found.error

    fit_all = jax.jit(jax.vmap(fit))
    keys = jnp.tile(jax.random.split(jax.random.key(TUNING_SEED), TUNING_SEEDS), len(RATES))
    _, errors = fit_all(np.repeat(RATES, TUNING_SEEDS), keys)
    by_rate = np.nan_to_num(errors.mean(1), nan=np.inf).clip(max=9).reshape(len(RATES), -1)
    lr = RATES[by_rate.mean(1).argmin()]
    steps, errors = fit_all(np.full(len(keys), lr), jax.random.split(jax.random.key(0), len(keys)))
    experiment.say(f"{name}: lr {lr:g}, final error {acjax.iqm(errors[:, -1]):.3f}")

    over_seeds(curves, i, steps.mean(0), errors.T, f"{name} (lr {lr:g})")
    over_seeds(tuning, i, RATES, by_rate)
    seeds = np.repeat(np.arange(len(keys)), steps.shape[1])
    columns = {"seed": seeds, "steps": steps.ravel(), "error": errors.ravel()}
    tables.append(pd.DataFrame({"part": "curves", "target": name, "lr": lr, **columns}))
    rows, seeds = np.indices(by_rate.shape).reshape(2, -1)
    columns = {"lr": RATES[rows], "seed": seeds, "error": by_rate.ravel()}
    tables.append(pd.DataFrame({"part": "tuning", "target": name, **columns}))

curves.set(title=f"{len(keys)} new seeds", ylabel="root mean square error", yscale="log")
steps_axis(curves, "simulator steps")
tuning.set(title="choosing the rate", xlabel="lr", ylabel="error, averaged over the run")
tuning.set(xscale="log", ylim=(0, 0.6))
figure.legend(loc="outside lower center", ncols=3)
experiment.save(figure, pd.concat(tables))
