"""Fast, pure-functional actor-critic research in JAX.

Names load on first use, so importing acjax is instant and touches nothing in JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acjax import advantages, analysis, distributions, envs, estimators, losses, tabular
    from acjax.agent import Agent
    from acjax.batch import Batch
    from acjax.configuration import configure
    from acjax.envs import check_env
    from acjax.errors import InputError
    from acjax.evaluation import Evaluation, act, as_tables, evaluate, policy, value
    from acjax.networks import Outputs
    from acjax.presets import a2c, a3c, ac_lambda, batch_ac, online_ac, ppo, reinforce
    from acjax.runs.devices import setup
    from acjax.runs.diagnosis import diagnose
    from acjax.runs.gif import save_gif
    from acjax.runs.plots import plot
    from acjax.runs.progress import Progress
    from acjax.runs.results import Sweep
    from acjax.runs.search import random_search
    from acjax.runs.statistics import interval, iqm, probability_of_improvement
    from acjax.runs.storage import load, save
    from acjax.runs.sweep import resume, sweep
    from acjax.state import State
    from acjax.training import Run, advance, init, step, train

_MODULES = ("advantages", "analysis", "distributions", "envs", "estimators", "losses", "tabular")
_NAMES = {
    "agent": ("Agent",),
    "batch": ("Batch",),
    "configuration": ("configure",),
    "envs": ("check_env",),
    "errors": ("InputError",),
    "evaluation": ("Evaluation", "act", "as_tables", "evaluate", "policy", "value"),
    "networks": ("Outputs",),
    "presets": ("a2c", "a3c", "ac_lambda", "batch_ac", "online_ac", "ppo", "reinforce"),
    "runs.devices": ("setup",),
    "runs.diagnosis": ("diagnose",),
    "runs.gif": ("save_gif",),
    "runs.plots": ("plot",),
    "runs.progress": ("Progress",),
    "runs.results": ("Sweep",),
    "runs.search": ("random_search",),
    "runs.statistics": ("interval", "iqm", "probability_of_improvement"),
    "runs.storage": ("load", "save"),
    "runs.sweep": ("resume", "sweep"),
    "state": ("State",),
    "training": ("Run", "advance", "init", "step", "train"),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = [*_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"acjax.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"acjax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'acjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
