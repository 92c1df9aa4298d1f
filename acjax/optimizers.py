"""From a gradient to a step: clipping by global norm, an optax transformation, annealing."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from acjax.errors import InputError, blamed
from acjax.fields import FRACTION, LIMIT, NON_NEGATIVE, POSITIVE, choice, internal, setting
from acjax.speed.packing import pack, squared_norm, unpack

# Under a square root, so that its slope is finite where a gradient is exactly zero and
# meta-gradients are not NaN.
_TINY = 1e-20


@struct.dataclass
class Adam:
    adam_eps: float = setting(1e-5, "Adam's ε", POSITIVE)

    def transformation(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(eps=self.adam_eps, eps_root=_TINY)


@struct.dataclass
class RMSProp:
    def transformation(self) -> optax.GradientTransformation:
        return optax.scale_by_rms(decay=0.99, eps=1e-10, bias_correction=True)


@struct.dataclass
class SGD:
    def transformation(self) -> optax.GradientTransformation:
        return optax.identity()


@struct.dataclass
class Optax:
    """A user's optimiser: whole, or a function from the rate to one, such as `optax.adamw`.

    It sees each network's plain tree of parameters, as masks and per-layer rules need.
    """

    optax_source: Any = internal()

    @property
    def has_rate(self) -> bool:
        return not callable(self.optax_source)

    def at(self, rate: Any) -> optax.GradientTransformation:
        return self.optax_source if self.has_rate else self.optax_source(rate)

    def checked(self) -> "Optax":
        with blamed("calling optimizer(lr)"):
            if not isinstance(self.at(1e-3), optax.GradientTransformation):
                raise InputError("optimizer must be an optax optimiser, or a function of lr to one")
        return self


OPTIMIZERS = {"adam": Adam, "rmsprop": RMSProp, "sgd": SGD}


@struct.dataclass
class Descent:
    """Gradient descent on one network."""

    lr: float = setting(1e-3, "learning rate", NON_NEGATIVE)
    critic_lr_scale: float = setting(1.0, "the critic's rate is lr times this", NON_NEGATIVE)
    anneal: float = setting(1.0, "share of the rate lost, linearly, by the end", FRACTION)
    max_grad_norm: float = setting(0.5, "each network's gradient is clipped to this norm", LIMIT)
    optimizer: Any = choice(Adam(), "how gradients become steps", OPTIMIZERS)

    def init(self, params: Any) -> optax.OptState:
        if isinstance(self.optimizer, Optax):
            return self.optimizer.at(self.lr).init(params)
        return self.optimizer.transformation().init(pack(params))

    def ignored(self) -> dict[str, str]:
        names = ("lr", "critic_lr_scale", "anneal") * getattr(self.optimizer, "has_rate", False)
        why = "this optimizer has its own rate; give a function of lr instead, such as optax.adamw"
        return dict.fromkeys(names, why)

    def rate(self, role: str, progress: Array) -> Array:
        scale = self.critic_lr_scale if role == "critic" else 1
        return self.lr * scale * (1 - self.anneal * progress)

    def step(
        self, params: Any, grads: Any, opt_state: optax.OptState, rate: Array
    ) -> tuple[Any, optax.OptState, Array]:
        """The new parameters, the new optimiser state and the gradient's norm before clipping."""
        g = pack(grads)
        norm = jnp.sqrt(squared_norm(g) + _TINY)
        g = [x / jnp.maximum(1, norm / self.max_grad_norm) for x in g]
        if isinstance(self.optimizer, Optax):
            updates, opt_state = self.optimizer.at(rate).update(unpack(g, grads), opt_state, params)
            return optax.apply_updates(params, updates), opt_state, norm
        direction, opt_state = self.optimizer.transformation().update(g, opt_state, pack(params))
        params = jax.tree.map(lambda p, d: p - rate * d, params, unpack(direction, params))
        return params, opt_state, norm


@struct.dataclass
class BoundedStep:
    """A step size that cannot overshoot (ObGD: Elsayed, Vasan and Mahmood, 2024).

    It is α, or 1 / (κ max(|δ|, 1) ‖e‖₁) if that is less. It keeps no statistics of past gradients.
    """

    lr: float = setting(1.0, "α: the largest step size; the bound usually decides", NON_NEGATIVE)
    critic_lr_scale: float = setting(1.0, "the critic's α is lr times this", NON_NEGATIVE)
    anneal: float = setting(1.0, "share of the step lost, linearly, by the end", FRACTION)
    kappa: float = setting(10.0, "κ: the actor's caution; 0 is no bound", NON_NEGATIVE)
    critic_kappa: float = setting(1.0, "the critic's κ", NON_NEGATIVE)

    def ignored(self) -> dict[str, str]:
        return {}

    def size(self, role: str, length: Array, progress: Array) -> Array:
        """`length` is max(|δ|, 1) ‖e‖₁."""
        critic = role == "critic"
        alpha = self.lr * (self.critic_lr_scale if critic else 1)
        kappa = self.critic_kappa if critic else self.kappa
        return (1 - self.anneal * progress) * alpha / jnp.maximum(1, alpha * kappa * length)


def split_roles(params: Any, apart: bool = True) -> dict[str, Any]:
    """A Flax tree as `actor` and `critic` if it has a top-level `critic`, or else as `actor`.

    Unless they are known to be `apart`, an update that steps them in turn must give each all of it.
    """
    layers = dict(params["params"])
    critic = {"critic": layers.pop("critic")} if apart and "critic" in layers else {}
    return {"actor": layers, **critic}


def owner(role: str, roles: dict[str, Any]) -> str:
    """Which of `roles` holds the parameters of `role`. A shared network is all `actor`."""
    return role if role in roles else "actor"


def join_roles(roles: dict[str, Any]) -> Any:
    """The inverse of `split_roles`."""
    critic = {"critic": roles["critic"]} if "critic" in roles else {}
    return {"params": {**roles["actor"], **critic}}
