"""A convolution as one product of patches. On a CPU, XLA's own gradient is 50 times slower."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from acjax.speed.products import product


def convolve(x: Array, kernel: Array, strides: Any, *rest: Any, **options: Any) -> Array:
    """As the `conv_general_dilated` of a Flax `Conv` that is square and has no padding."""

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
