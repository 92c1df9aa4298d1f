"""Policy evaluation: fitting V to a fixed policy by minimising ½ (V(s) − y)²."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from acjax import evaluation, inference, rollout, tabular
from acjax.agent import Agent
from acjax.analysis.simulation import Simulator, random_steps
from acjax.analysis.tables import exact_model
from acjax.errors import InputError
from acjax.fields import COUNT, number
from acjax.optimizers import BoundedStep
from acjax.speed.compilation import tuned_jit
from acjax.state import State
from acjax.updates.common import with_estimates

POINTS = 50
MINIBATCH = 32  # states behind each step, so that long episodes get as many steps as short ones


class Fit(NamedTuple):
    """A fitted critic, and curves of 50 points over the budget."""

    critic: State  # for `acjax.value` and `objective`; its policy is not the evaluated one
    steps: Array  # simulator steps taken
    objective: Array  # J = E[V(s_1)], from the critic
    error: Array  # root mean square over the non-terminal states; NaN unless it is an MDP


def objective(agent: Agent, state: State, key: Array, starts: int = 1024) -> Array:
    """J = E[V(s_1)] by the critic: over `starts` sampled start states, or exactly on an MDP."""
    if (mdp := exact_model(agent)) is not None:
        return evaluation.as_tables(agent, state)[1] @ mdp.start  # type: ignore[operator]
    obs, _ = jax.vmap(agent.env.reset)(jax.random.split(key, starts))
    return evaluation.value(agent, state, obs).mean()


def monte_carlo_values(
    agent: Agent, state: State, obs: Array, env_states: Any, key: Array, samples: int = 64
) -> tuple[Array, Array]:
    """v(s) for N simulator states and their observations, and the standard errors.

    Each is the mean of `samples` returns, with the simulator put back in s for every one.
    """
    _refuse_memory(agent)
    workers = rollout.begin(agent, obs, env_states, key, len(jax.tree.leaves(obs)[0]))
    samples = number("samples", samples, int, COUNT)
    found = Simulator.of(agent, state).returns_from(workers, key, samples)[0] * state.reward_scale
    return found.mean(0), found.std(0, ddof=1) / samples**0.5


def fit_critic(agent: Agent, state: State, key: Array, steps: int, samples: int = 1) -> Fit:
    """Fit a new critic to the policy in `state`, for about `steps` simulator steps.

    Each iteration plays `num_envs` episodes and passes over their states once, with a step of the
    agent's optimiser for every 32, toward its target: `mc`, `td`, `n_step` or `gae`. With `samples`
    above 1 it instead picks one state from each episode, and aims at the mean of that many returns
    from there. Works under `jit` and `vmap`.
    """
    if not agent.has_critic or isinstance(agent.descent, BoundedStep):
        raise InputError("fit_critic needs an agent with a critic and an optimiser, such as a2c")
    _refuse_memory(agent)
    samples, steps = number("samples", samples, int, COUNT), number("steps", steps, int, COUNT)
    # `samples` sets a shape, so it travels as one.
    return _fit(Simulator.of(agent, state, tail=False), key, float(steps), jnp.zeros(samples))


def _refuse_memory(agent: Agent) -> None:
    if agent.network.recurrent:
        raise InputError("this agent has memory, so its values are of histories, not of states")


@tuned_jit
def _fit(sim: Simulator, key: Array, budget: Array, samples: Array) -> Fit:
    # Clipping would weigh long episodes down, and so bias the fit.
    agent, descent = sim.agent, sim.agent.descent.replace(max_grad_norm=jnp.inf)
    init_key, score_key, key = jax.random.split(key, 3)
    first = agent.new_params(init_key)
    mdp = exact_model(agent)
    if mdp is not None:
        truth = tabular.state_values(mdp, evaluation.as_tables(agent, sim.state)[0], agent.gamma)

    def iterate(carry: Any) -> Any:
        params, opt_state, taken, key = carry
        key, data_key, order_key = jax.random.split(key, 3)
        *examples, cost = _examples(sim, params, data_key, len(samples))
        real, rate = examples[-1] > 0, descent.rate("critic", taken / budget)
        order = jnp.argsort(jax.random.uniform(order_key, real.shape) + ~real)  # padding last

        def step(i: Array, carry: Any) -> Any:
            places = i * MINIBATCH + jnp.arange(MINIBATCH)
            obs, targets, weights = jax.tree.map(lambda x: x[order[places]], examples)

            def loss(params: Any) -> Array:
                values = inference.forward(agent, params, obs)[0].value
                squares = weights * (values - targets) ** 2
                # Per episode: dividing by the random number of steps would bias the fit.
                return 0.5 * squares.sum(where=places < real.sum()) / agent.rollout.num_envs

            return descent.step(carry[0], jax.grad(loss)(carry[0]), carry[1], rate)[:2]

        steps = -(-real.sum() // MINIBATCH)
        return *jax.lax.fori_loop(0, steps, step, (params, opt_state)), taken + cost, key

    def stretch(carry: Any, stop: Array) -> Any:
        carry = jax.lax.while_loop(lambda carry: carry[2] < stop, iterate, carry)
        critic, error = sim.state.replace(params=carry[0]), jnp.full((), jnp.nan)
        if mdp is not None:
            gaps = evaluation.as_tables(agent, critic)[1] - truth  # type: ignore[operator]
            error = jnp.sqrt(jnp.mean(gaps**2, where=~mdp.terminal))
        return carry, (carry[2], objective(agent, critic, score_key), error)

    stops = budget * jnp.arange(1, POINTS + 1) / POINTS
    (params, *_), curves = jax.lax.scan(
        stretch, (first, descent.init(first), jnp.int32(0), key), stops
    )
    return Fit(sim.state.replace(params=params), *curves)


def _examples(sim: Simulator, critic: Any, key: Array, samples: int) -> tuple[Array, ...]:
    """Observations, their targets and weights, and the simulator steps that they cost."""
    start_key, play_key, probe_key, sample_key = jax.random.split(key, 4)
    workers = sim.start(start_key, sim.agent.rollout.num_envs)
    random = sim.randomness(workers, play_key)
    b = sim.play(workers, random, critic)
    if samples == 1:
        b = with_estimates(sim.agent, b).flatten()
        return b.obs, b.targets, b.mask, b.mask.sum()
    t, weights = random_steps(b, probe_key)
    found, lengths = sim.returns_from(sim.replay(workers, random, t), sample_key, samples, critic)
    obs = jax.tree.map(lambda x: x[t, jnp.arange(len(t))], b.obs)
    return obs, found.mean(0), weights, b.mask.sum() + lengths.sum()
