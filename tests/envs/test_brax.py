"""Brax's real package. Its physics is slow to compile."""

import jax
import jax.numpy as jnp
import pytest

import acjax
from tests import toys
from tests.toys import KEY, LIMIT

pytestmark = pytest.mark.slow


def test_a_time_limit_keeps_its_final_observation_and_each_start_is_new():
    env = acjax.ppo("brax/inverted_pendulum", **{LIMIT: 2}).env
    step, bare_step = jax.jit(env.step), jax.jit(env.simulator.task.step)
    (obs, state), starts, push = env.reset(KEY), [], jnp.full(1, 0.1)
    for t, key in enumerate(jax.random.split(KEY, 4)):
        starts += [tuple(obs.tolist())] * (t % 2 == 0)
        bare = bare_step(state.task, push)
        obs, state, outcome = step(env.prepare(key), state, push)
        toys.assert_close((outcome.next_obs, outcome.reward), (bare.obs, bare.reward), atol=1e-5)
        assert (outcome.terminated, outcome.truncated) == (False, t % 2 == 1)
    assert len({*starts, tuple(obs.tolist())}) == 3


def test_braxs_wrappers_are_refused():
    from brax import envs

    with pytest.raises(acjax.InputError, match="bare task"):
        acjax.ppo(envs.create("inverted_pendulum"))
    with pytest.raises(acjax.InputError, match="did you mean hopper"):
        acjax.ppo("brax/Hoper")
