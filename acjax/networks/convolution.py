"""Convolutions that suit an image's size."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from acjax.networks.initializers import orthogonal
from acjax.speed.products import product

SMALLEST = 5  # pixels on an image's shorter side
GRID = 12  # a larger image is halved until its shorter side is no longer than this


def is_image(shape: tuple[int, ...]) -> bool:
    """`[H, W]`, `[H, W, C]`, `[C, H, W]`, or a stack of frames `[F, H, W, C]`."""
    return len(shape) in (2, 3, 4) and min(shape[_stacked(shape) :][:2]) >= SMALLEST


class Convolutions(nn.Module):
    """4 × 4 layers of stride 2 while the image is large, then a 3 × 3 layer; ReLU after each."""

    channels: int
    layer_norm: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = jnp.moveaxis(x, 1, -1) if _stacked(x.shape[1:]) else x
        x, channels = x.reshape(*x.shape[:3], -1), self.channels
        while min(x.shape[1:3]) > GRID:
            x, channels = self._layer(x, channels, 4, 2), 2 * self.channels
        return self._layer(x, channels, 3, 1)

    def _layer(self, x: Array, channels: int, size: int, stride: int) -> Array:
        x = nn.Conv(
            channels,
            (size, size),
            stride,
            "VALID",
            kernel_init=orthogonal(math.sqrt(2)),
            param_dtype=jnp.result_type(float),
            conv_general_dilated=_convolve,
        )(x)
        return nn.relu(jax.nn.standardize(x, epsilon=1e-5) if self.layer_norm else x)


def _convolve(x: Array, kernel: Array, strides: Any, *rest: Any, **options: Any) -> Array:
    """On a CPU, one product of patches: XLA's gradient of a convolution is 50 times slower."""

    def usual(x: Array, kernel: Array) -> Array:
        return jax.lax.conv_general_dilated(x, kernel, strides, *rest, **options)

    def by_patches(x: Array, kernel: Array) -> Array:
        size, stride, (height, width) = len(kernel), strides[0], x.shape[1:3]
        shifted = [
            x[:, i : height - size + i + 1 : stride, j : width - size + j + 1 : stride]
            for i in range(size)
            for j in range(size)
        ]
        patches = jnp.concatenate(shifted, -1)
        terms = patches.shape[-1]
        rows = product(patches.reshape(-1, terms), kernel.reshape(terms, -1))
        return rows.reshape(*patches.shape[:3], -1)

    return jax.lax.platform_dependent(x, kernel, cpu=by_patches, default=usual)


def _stacked(shape: Any) -> bool:
    """Whether the first axis holds channels or frames: of three axes, the shorter end does."""
    if len(shape) != 3:
        return len(shape) == 4
    return shape[0] < shape[2] and shape[0] != shape[1]
