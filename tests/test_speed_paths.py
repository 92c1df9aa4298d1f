"""Each trick for speed gives what the plain form gives."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import acjax
from acjax import compilation, estimators, loop
from acjax.networks import memory
from acjax.optimizers import Descent
from tests.toys import KEY, assert_close, small_ppo


def test_packed_descent_is_optaxs():
    rng = np.random.default_rng(0)
    shapes = {"a": (3,), "b": (40, 40), "c": (2, 2), "d": (2000,)}
    ours = theirs = {name: jnp.zeros(shape) for name, shape in shapes.items()}
    descent, plain = (
        Descent(),
        optax.chain(optax.clip_by_global_norm(0.5), optax.adam(0.1, eps=1e-5)),
    )
    our_state, their_state = descent.init(ours), plain.init(theirs)
    for _ in range(3):
        grads = {name: jnp.asarray(rng.normal(size=shape)) for name, shape in shapes.items()}
        ours, our_state, _ = jax.jit(descent.step)(ours, grads, our_state, 0.1)
        updates, their_state = jax.jit(plain.update)(grads, their_state)
        theirs = optax.apply_updates(theirs, updates)
    assert_close(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_two_cores_give_what_one_gives(env):
    agent = small_ppo(env)
    state = acjax.init(agent, KEY, 160)
    assert loop.suits_two_cores(agent, state)
    two, one = (
        acjax.advance(agent, state, 160),
        jax.jit(acjax.advance, static_argnums=2)(agent, state, 160),
    )
    assert_close(two.state, one.state, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("cell", memory.CELLS.values())
def test_backpropagation_through_time_is_jaxs(cell):
    rng = np.random.default_rng(0)
    shapes = (8, 3 * cell.gates), (3, 3 * cell.gates), (2, 3 * cell.vectors)
    inputs = [jnp.asarray(rng.normal(size=shape), float) for shape in shapes]
    first = np.array([[0, 1], [0, 0], [1, 0], [0, 0]], bool)

    def derivatives(recur):
        slope = jax.grad(lambda x: jnp.sin(recur(cell.update, *x, first)).sum())
        return jax.jit(lambda x: (slope(x), jax.grad(lambda x: slope(x)[1].sum())(x)))(inputs)

    assert_close(derivatives(memory._recur), derivatives(memory._recur_plainly), atol=1e-5)


@pytest.mark.parametrize("decay", [0.9, np.linspace(0, 1, 74, dtype=np.float32).reshape(37, 2)])
def test_the_associative_scan_is_the_sequential_one(decay):
    rng = np.random.default_rng(0)
    x, ends = rng.normal(size=(37, 2)).astype(np.float32), rng.random((37, 2)) < 0.15
    ends[19, 0], x[20, 0] = True, np.nan  # it must not cross the end

    def before_it(scan):
        def total(x, decay):
            y = scan(x, decay, ends)
            return jnp.sin(y[:, 1]).sum() + y[:20, 0].sum(), y

        return jax.jit(jax.grad(total, has_aux=True))(x, decay)

    found = before_it(estimators._by_halves)
    assert_close(found, before_it(estimators._in_order), atol=1e-5)
    assert np.isfinite(found[1][:20]).all()


@pytest.mark.parametrize("n", [1, 2, 8])
def test_a_known_n_gives_what_a_traced_one_gives(n):
    rng = np.random.default_rng(0)
    steps = *rng.normal(size=(3, 7, 5)), *(rng.random((2, 7, 5)) < 0.15)
    assert_close(*(estimators.n_step(*steps, gamma=0.9, n=x) for x in (n, jnp.int32(n))), atol=1e-5)


def test_nothing_made_for_a_cpu_reaches_cuda():
    agent = small_ppo("Breakout-MinAtar", memory="gru", num_steps=64)
    traced = jax.jit(lambda key: acjax.train(agent, key, 256).state.params).trace(KEY)
    cpu, cuda = (traced.lower(lowering_platforms=(x,)).as_text() for x in ("cpu", "cuda"))
    assert ["lapack" in cpu, "stablehlo.convolution" in cpu] == [True, False]
    assert ["lapack" in cuda, "stablehlo.convolution" in cuda] == [False, True]

    x = np.zeros(1000)
    returns = jax.jit(lambda x: estimators.reward_to_go(x, x, x, gamma=0.9)).trace(x)
    loops = ["while" in returns.lower(lowering_platforms=(x,)).as_text() for x in ("cpu", "cuda")]
    assert loops == [True, False]


def test_other_backends_get_no_cpu_option_and_no_pairing(monkeypatch):
    agent = small_ppo()
    state = acjax.init(agent, KEY, 160)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert compilation._options.__wrapped__(True) == {}
    assert not loop.suits_two_cores(agent, state)


def test_a_callback_is_not_called_on_both_cores():
    calls = []

    def metric(batch):
        jax.debug.callback(lambda: calls.append(1))
        return {}

    acjax.train(small_ppo(metrics=metric), KEY, 64)
    jax.effects_barrier()
    assert len(calls) == 2


def test_an_unknown_compiler_option_is_dropped(monkeypatch):
    monkeypatch.setitem(compilation.CPU_OPTIONS, "xla_cpu_no_such_option", True)
    options = compilation._options.__wrapped__(True)
    assert "xla_cpu_no_such_option" not in options
    assert "xla_cpu_scheduler_type" in options
