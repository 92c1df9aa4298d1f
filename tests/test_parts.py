"""Distributions, running statistics, the shuffle, the optimiser and the networks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import acjax
from acjax.distributions import Categorical, Gaussian
from acjax.normalization import Moments
from acjax.optimizers import SGD, Descent
from acjax.speed.shuffle import permutations
from tests.toys import KEY


def test_a_forbidden_action():
    logits = jnp.array([0, -jnp.inf, 0, 0])
    assert_allclose(Categorical(logits).entropy(), np.log(3), rtol=1e-6)
    slope = jax.grad(lambda x: Categorical(x).entropy() + Categorical(x).log_prob(0))(logits)
    assert_allclose(slope, [2 / 3, 0, -1 / 3, -1 / 3], atol=1e-6)
    assert set(np.unique(Categorical(jnp.tile(logits, (5000, 1))).sample(KEY))) == {0, 2, 3}


def test_categorical_draws_follow_the_probabilities():
    p = np.array([0.1, 0.2, 0.7])
    draws = Categorical(jnp.log(np.tile(p, (20_000, 1)))).sample(KEY)
    assert stats.chisquare(np.bincount(draws), 20_000 * p).pvalue > 1e-3


def test_what_is_no_action():
    assert Categorical(jnp.zeros(2)).log_prob(7) == -jnp.inf
    with pytest.raises(ValueError, match="must end in shape"):
        Gaussian(jnp.zeros((3, 1)), jnp.zeros(1)).log_prob(jnp.zeros(3))


def test_gaussian_against_scipy():
    mean, std, x = np.array([0.5, -1]), np.array([2, 0.3]), np.array([3, -1.2])
    pi, reference = Gaussian(jnp.array(mean), jnp.log(std)), stats.norm(mean, std)
    assert_allclose(pi.log_prob(x), reference.logpdf(x).sum(), rtol=1e-5)
    assert_allclose(pi.entropy(), reference.entropy().sum(), rtol=1e-5)
    draws = pi.draw(pi.noise(KEY, (5000,)))
    assert stats.kstest(draws[:, 1], stats.norm(-1, 0.3).cdf).pvalue > 1e-3


def test_moments_keep_their_digits():
    moments = Moments.empty(()).update(jnp.array([1800.0])).update(jnp.array([1801.0, 1802]))
    assert_allclose([moments.mean, moments.var**0.5], [1801, 0.8165], rtol=1e-4)


def test_moments_still_move_after_2_to_the_24_samples():
    old = Moments(jnp.array([2.0**25, 1800, 1]), jnp.zeros(3))
    new = jax.lax.fori_loop(0, 2**15, lambda _, m: m.update(jnp.array([1810.0])), old)
    assert new.totals[0] == 2**25 + 2**15
    assert_allclose(new.mean - 1800, 10 / 1025, rtol=0.02)


def test_masked_samples_are_left_out():
    moments = Moments.empty(()).update(jnp.array([1.0, 99, 3]), jnp.array([True, False, True]))
    assert_allclose(moments.totals, [2, 2, 1])


@pytest.mark.parametrize("n", [1, 2, 7, 96, 513])
def test_every_order_is_a_permutation(n):
    assert (np.sort(permutations(KEY, 5, n)) == np.arange(n)).all()


@pytest.mark.parametrize("n", [12, 100, 512])
def test_the_shuffle_mixes(n):
    orders = np.asarray(permutations(KEY, 20 * n, n))
    assert stats.chisquare(np.bincount(orders[:, 0], minlength=n)).pvalue > 1e-3
    gaps = (orders[:, 1] - orders[:, 0]) % n  # neighbours must not stay together
    assert stats.chisquare(np.bincount(gaps, minlength=n)[1:]).pvalue > 1e-3


def test_clipping_is_by_global_norm():
    descent = Descent(max_grad_norm=1.0, optimizer=SGD())
    params, grads = (
        {"a": jnp.zeros(1), "b": jnp.zeros(1)},
        {"a": jnp.full(1, 3.0), "b": jnp.full(1, 4.0)},
    )
    new, _, norm = descent.step(params, grads, descent.init(params), 1.0)
    assert_allclose([new["a"][0], new["b"][0], norm], [-0.6, -0.8, 5], rtol=1e-6)


def test_the_rate_anneals_and_the_critic_follows():
    descent = Descent(lr=0.1, critic_lr_scale=3, anneal=0.5)
    assert_allclose([descent.rate("actor", 0.5), descent.rate("critic", 1.0)], [0.075, 0.15])


def test_sparse_units_read_a_tenth_of_their_inputs():
    agent = acjax.a2c("CartPole-v1", hidden=(40, 8), initializer="sparse")
    actor = agent.new_params(KEY)["params"]["actor"]
    assert set(np.count_nonzero(actor["Dense_0"]["kernel"], axis=0)) == {1}
    assert set(np.count_nonzero(actor["Dense_1"]["kernel"], axis=0)) == {4}
