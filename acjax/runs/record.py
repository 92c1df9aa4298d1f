"""Every run's state and scores, in host memory. Training fills it in, and checkpoints copy it."""

import bisect
import dataclasses
from typing import Any

import jax
import numpy as np

from acjax import counting, log, loop
from acjax.errors import InputError
from acjax.evaluation import diverged
from acjax.runs import memory
from acjax.runs.plan import Plan
from acjax.state import Learned, State
from acjax.tracing import strong

NOT_STARTED = -1
_SCORES = ("position", "finished", "final_returns", "evaluations")


@dataclasses.dataclass
class Group:
    """Runs that share one program."""

    runs: np.ndarray  # their numbers, ascending
    template: State  # the shapes of one
    states: State  # NumPy arrays `[runs, ...]`, with keys as their raw data

    def read(self, runs: Any) -> State:
        at = np.searchsorted(self.runs, runs)
        return jax.tree.map(lambda x: x[at], self.states)

    def write(self, runs: np.ndarray, states: State) -> None:
        at = np.searchsorted(self.runs, runs)
        jax.tree.map(lambda mine, new: mine.__setitem__(at, new[: len(at)]), self.states, states)


class Record:
    def __init__(self, plan: Plan, start: Learned | None = None) -> None:
        self.plan, self.start = plan, start
        members = _group_rows(plan)
        key, budget = jax.random.key(0), counting.count(plan.steps)
        agents = [jax.tree.map(strong, plan.agents[rows[0]]) for rows in members]
        templates = [jax.eval_shape(loop.init, agent, key, budget, start) for agent in agents]
        counts = [len(rows) * plan.seeds for rows in members]
        needed = sum(n * memory.size(t) for n, t in zip(counts, templates, strict=True))
        memory.check_results(plan.runs, needed + 8 * plan.runs * len(plan.eval_steps))

        self.groups: list[Group] = []
        self.group_of = np.zeros(plan.runs, int)
        for rows, n, template in zip(members, counts, templates, strict=True):
            runs = (np.array(rows)[:, None] * plan.seeds + np.arange(plan.seeds)).ravel()
            self.group_of[runs] = len(self.groups)
            self.groups.append(Group(runs, template, _zeros(template, n)))
        self.position = np.full(plan.runs, NOT_STARTED)  # the step that each was advanced to
        self.finished = np.zeros(plan.runs, bool)
        self.final_returns = np.full(plan.runs, np.nan)
        self.evaluations = np.full((plan.runs, len(plan.eval_steps)), np.nan)
        if clash := {"run", "seed", *plan.names} & set(self.metric_names):
            raise InputError(f"the metric {min(clash)} has the name of another column; rename it")

    @property
    def arrays(self) -> dict[str, Any]:
        """Everything that training changes: what a checkpoint holds."""
        scores = {name: getattr(self, name) for name in _SCORES}
        return {"states": [group.states for group in self.groups], **scores}

    @arrays.setter
    def arrays(self, arrays: dict[str, Any]) -> None:
        for group, states in zip(self.groups, arrays["states"], strict=True):
            group.states = states
        for name in _SCORES:
            setattr(self, name, arrays[name])

    @property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(name for g in self.groups for name in g.template.log.names))

    @property
    def taken(self) -> np.ndarray:
        """Environment steps, by run."""
        return self._by_run(lambda states: counting.total(states.taken), int)

    @property
    def diverged(self) -> np.ndarray:
        return self._by_run(lambda states: diverged(states, batch_axes=1), bool)

    def curves(self, run: int) -> dict[str, np.ndarray]:
        """A run's metrics, up to the last point that will not change."""
        group = self.groups[self.group_of[run]]
        at = np.searchsorted(group.runs, run)
        curves = jax.tree.map(lambda x: x[at], group.states.log).read(log.POINTS)
        reached = int(np.count_nonzero(group.states.log.steps[at].any(-1)))
        complete = reached if self.finished[run] else max(reached - 1, 0)
        return {name: curve[:complete] for name, curve in curves.items()}

    def evaluated(self, run: int) -> int:
        """How many periodic evaluations a run has had."""
        return bisect.bisect_right(self.plan.eval_steps, self.position[run])

    def _by_run(self, read: Any, dtype: type) -> np.ndarray:
        result: np.ndarray = np.zeros(self.plan.runs, dtype)
        for group in self.groups:
            result[group.runs] = read(group.states)
        return result


def raw(state: Any) -> Any:
    """With any keys, which NumPy cannot hold, as their data. An environment may keep one."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, state)


def typed(state: Any, template: Any) -> Any:
    """The inverse of `raw`."""
    return jax.tree.map(
        lambda x, like: jax.random.wrap_key_data(x) if _is_key(like) else x, state, template
    )


def _is_key(x: Any) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _zeros(template: State, count: int) -> State:
    return jax.tree.map(
        lambda x: np.zeros((count, *x.shape), x.dtype), jax.eval_shape(raw, template)
    )


def _group_rows(plan: Plan) -> list[list[int]]:
    groups: dict[Any, list[int]] = {}
    for row, agent in enumerate(plan.agents):
        leaves, structure = jax.tree.flatten(agent)
        types = tuple((x.shape, x.dtype) for x in map(strong, leaves))
        groups.setdefault((structure, types), []).append(row)
    return list(groups.values())
