"""How much does each step from REINFORCE to PPO gain, when each has its own tuned rate?"""

from typing import Any

import numpy as np
import pandas as pd
from _common import TUNING_SEED, Experiment, over_seeds, panels, steps_axis

import acjax

RATES = [1e-3, 3e-3, 1e-2, 3e-2]
TUNED: dict[str, Any] = {  # a bound sets the step size of traces, so their rate is 1 / kappa
    "reinforce": ("lr", RATES),
    "batch_ac": ("lr", RATES),
    "online_ac": ("lr", [3e-4, 1e-3, 3e-3, 1e-2]),
    "a2c": ("lr", RATES),
    "a3c": ("lr", RATES),
    "ac_lambda": ("kappa", [10, 3, 1, 0.3]),
    "ppo": ("lr", RATES),
}
TUNING_SEEDS, SEEDS, POINTS = 3, 12, 10  # 4 × 3 = 12 runs, so both sweeps share a program

experiment = Experiment(__doc__)
budgets = (
    {"CartPole-v1": 10_000} if experiment.quick else {"CartPole-v1": 80_000, "Acrobot-v1": 120_000}
)
names = ["reinforce", "a2c"] if experiment.quick else list(TUNED)
points = 2 if experiment.quick else POINTS
figure, axes = panels(len(budgets))
tables = []

for ax, (env, steps) in zip(axes, budgets.items(), strict=True):
    options: dict[str, Any] = {"steps": steps, "eval_every": steps // points, "episodes": 8}
    for i, name in enumerate(names):
        agent, (setting, values) = getattr(acjax, name)(env), TUNED[name]
        tried = acjax.sweep(
            agent, {setting: values}, seeds=TUNING_SEEDS, seed=TUNING_SEED, **options
        )
        best = {
            setting: values[np.nan_to_num(tried.evaluations.mean((1, 2)), nan=-np.inf).argmax()]
        }
        found = acjax.sweep(acjax.configure(agent, **best), seeds=SEEDS, **options)
        experiment.say(env, name, best, f"final return {acjax.iqm(found.final_returns):.0f}")

        x = np.arange(1, points + 1) * (steps // points)
        over_seeds(ax, i, x, found.evaluations.T, name * (ax is axes[0]))
        labels = {"env": env, "algorithm": name, "tuned": setting, "value": best[setting]}
        tables.append(found.evaluation_curves().assign(**labels).drop(columns="run"))
    ax.set(title=env, ylabel="evaluated return")
    steps_axis(ax)

figure.legend(loc="outside lower center", ncols=7)
experiment.save(figure, pd.concat(tables))
