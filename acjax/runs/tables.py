"""Results as tidy tables: by point, by run and by setting."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from acjax.runs.record import Record
from acjax.runs.statistics import interval, iqm


def text(value: Any) -> str:
    """A setting's value as the command line reads it."""
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(text, value)) + "]"
    if isinstance(value, bool | None):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def words(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={text(value)}" for name, value in settings.items())


def metric_columns(record: Record) -> list[str]:
    return ["run", *record.plan.names, "seed", "steps", *record.metric_names]


def metric_lines(record: Record, run: int, first: int = 0) -> Iterator[dict[str, Any]]:
    """A run's completed points from `first` on, each with the run's identity."""
    identity, curves = record.plan.identify(run), record.curves(run)
    for point in zip(*(curve[first:].tolist() for curve in curves.values()), strict=True):
        yield identity | dict(zip(curves, point, strict=True))


def evaluation_columns(record: Record) -> list[str]:
    return ["run", *record.plan.names, "seed", "steps", "return"]


def evaluation_lines(record: Record, run: int, first: int = 0) -> Iterator[dict[str, Any]]:
    """A run's periodic evaluations so far, from `first` on."""
    for i, steps in enumerate(record.plan.eval_steps[first : record.evaluated(run)], first):
        score = {"steps": steps, "return": float(record.evaluations[run, i])}
        yield record.plan.identify(run) | score


def per_run(record: Record, runs: np.ndarray) -> pd.DataFrame:
    identities = [record.plan.identify(run) for run in runs]
    # As objects, so that pandas turns neither None into NaN nor 64 into 64.0.
    table = pd.DataFrame(identities, dtype=object)
    uniform = [name for name in table if table[name].map(type).nunique() == 1]
    table[uniform] = table[uniform].infer_objects()
    return table.assign(
        steps=record.taken[runs],
        final_return=record.final_returns[runs],
        training_return=[_training_return(record.curves(run)) for run in runs],
        diverged=record.diverged[runs],
    )


def per_setting(runs: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Diverged runs are counted, and kept out of the means.

    `selected` marks the best setting (within each environment): of those with the fewest failures,
    the one with the highest score. Having been picked for it, that score is optimistic.
    """
    row = (runs["run"] - runs["seed"]).to_numpy()
    groups = runs.groupby(row, sort=False)
    sound = runs.assign(row=row, training_return=runs["training_return"].mask(runs["diverged"]))
    final, training = (
        sound.pivot(index="row", columns="seed", values=name).loc[pd.unique(row)]
        for name in ("final_return", "training_return")
    )
    low, high = interval(final)
    table = (
        groups.head(1)[names]
        .reset_index(drop=True)
        .assign(
            seeds=groups.size().to_numpy(),
            diverged=groups["diverged"].sum().to_numpy(),
            iqm=iqm(final),
            low=low,
            high=high,
            worst=final.min(axis=1).to_numpy(),
            best=final.max(axis=1).to_numpy(),
            training_return=iqm(training),
        )
    )
    ranked = table.dropna(subset="iqm").sort_values(
        ["diverged", "iqm", "training_return"], ascending=[True, False, False], kind="stable"
    )
    rivals = ranked.groupby(ranked["env"] if "env" in names else np.zeros(len(ranked)))
    winners = ranked.index[(rivals.cumcount() == 0) & (rivals["iqm"].transform("size") > 1)]
    return table.assign(selected=table.index.isin(winners))


def _training_return(curves: dict[str, np.ndarray]) -> float:
    """The mean return of the episodes that ended, each weighted by the steps that it took."""
    weights = np.nan_to_num(curves["episodes"] * curves["episode_length"])
    total = (weights * np.nan_to_num(curves["episode_return"])).sum()
    return float(total / weights.sum()) if weights.any() else np.nan
