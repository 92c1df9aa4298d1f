"""Do a shared trunk's savings in time cost return, or make the learning rate harder to set?"""

import pandas as pd
from _common import COLOURS, Experiment, over_seeds, panels

import acjax

RATES = [3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2]

experiment = Experiment(__doc__)
steps, seeds = (2048, 2) if experiment.quick else (40_000, 12)
figure, (final, training, speed) = panels(3)
tables = []

for i, name in enumerate(("separate", "shared")):
    experiment.say(name)
    reports: list[acjax.Progress] = []
    agent = acjax.ppo("CartPole-v1", shared=name == "shared")
    grid = acjax.sweep(
        agent,
        {"lr": RATES},
        steps=steps,
        seeds=seeds,
        episodes=16,
        progress=True,
        callback=reports.append,
    )
    table = grid.table().assign(network=name, steps_per_second=reports[-1].rate)
    over_seeds(final, i, RATES, grid.final_returns, name)
    over_seeds(training, i, RATES, table["training_return"].to_numpy().reshape(len(RATES), -1))
    speed.bar(name, reports[-1].rate / 1e3, 0.5, color=COLOURS[i])
    tables.append(table)

final.set(title=f"return after {steps:,} steps", xlabel="lr", xscale="log")
training.set(title="mean return while training", xlabel="lr", xscale="log")
speed.set(title="thousands of steps per second")
final.legend()
experiment.save(figure, pd.concat(tables))
