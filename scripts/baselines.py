"""How well PPO learns, beside published figures: the table in docs/baselines.md.

The settings were chosen on seed 1000, and these runs use seed 0.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from scipy import stats

import acjax


class Task(NamedTuple):
    env: str
    steps: int
    seeds: int
    published: str
    settings: dict[str, Any] = {}  # noqa: RUF012
    solved: float | None = None  # the return at which a run counts as solved


MINATAR: dict[str, Any] = {
    **{"network": "mlp", "activation": "relu", "layer_norm": True},
    **{"num_envs": 64, "num_steps": 32, "epochs": 2, "minibatches": 4, "lr": 5e-3, "lam": 0.9},
    **{"entropy_coef": 0.15, "entropy_anneal": 1},
}
MUJOCO = {"epochs": 10, "lr": 5e-4, "gamma": 0.98, "entropy_coef": 0, "squash": True}
SUITES = {
    "classic": [
        Task("CartPole-v1", 100_000, 8, "500 (100k)", solved=475),
        Task("Acrobot-v1", 500_000, 8, "−73.5 (1M)", solved=-90),
        Task("Pendulum-v1", 500_000, 8, "−172 (100k)", solved=-190),
        Task("MountainCar-v0", 1_000_000, 8, "−110 (1M)", solved=-115),
        Task("MountainCarContinuous-v0", 200_000, 8, "88.3 (20k)", solved=88),
    ],
    "minatar": [
        Task(f"{game}-MinAtar", 10_000_000, 4, published, MINATAR)
        for game, published in (
            ("Breakout", "43.4"),
            ("Asterix", "15.0"),
            ("Freeway", "58.8"),
            ("SpaceInvaders", "about 168"),
        )
    ],
    "cnn": [Task("Breakout-MinAtar", 1_000_000, 4, "", MINATAR | {"network": "cnn"})],
    "memory": [
        Task("MemoryChain-bsuite", 500_000, 4, "", {"memory": memory}, solved=0.9)
        for memory in ("none", "gru", "lstm")
    ],
    "brax": [Task("brax/inverted_pendulum", 200_000, 4, "", solved=950)],
    "mujoco": [Task("gymnasium/HalfCheetah-v5", 1_000_000, 3, "1,443", MUJOCO)],
}


def row(task: Task, out: Path | None) -> list[str]:
    agent = acjax.ppo(task.env, **task.settings)
    name = task.env + "".join(f" {k}={x}" for k, x in task.settings.items() if k == "memory")
    folder = out and out / name.replace("/", "-").replace(" ", "-")
    options: dict[str, Any] = {"steps": task.steps, "seeds": task.seeds, "progress": True}
    returns = acjax.sweep(agent, out=folder, **options).final_returns

    def number(x: float) -> str:
        return f"{x:,.{2 if abs(returns).max() < 10 else 0 if abs(x) > 70 else 1}f}".replace(
            "-", "−"
        )

    half = stats.t.ppf(0.975, task.seeds - 1) * stats.sem(returns)
    return [
        name,
        f"{task.steps / 1e6:g}M",
        f"{number(returns.mean())} ± {number(half)}",
        "; ".join(map(number, returns)),
        "" if task.solved is None else f"{(returns >= task.solved).sum()} of {task.seeds}",
        task.published,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES), help="suites")
    parser.add_argument("--env", default="", help="only tasks whose name contains this")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep run folders here")
    options = parser.parse_args()
    acjax.setup()
    print("| task | steps | mean, with 95% interval | every seed | solved | published |")
    print("|---|--:|--:|---|--:|--:|")
    for suite in options.only:
        for task in SUITES[suite]:
            if options.env in task.env:
                cells = row(task, options.out and options.out / suite)
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    try:
        main()
    except acjax.InputError as error:
        raise SystemExit(f"error: {error}") from None
