"""Random numbers for traced functions.

A compiled step takes all of them from one block of uniform numbers. That runs ten times faster than a JAX key for each
use, and adds little to compile time.
"""

from collections.abc import Callable
from typing import Any, override

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.pytree import materialise


def _invert_error_function(uniform: jax.Array) -> jax.Array:
    magnitude = 1 - 1e-6  # the inverse error function is infinite at ±1
    return jax.lax.erf_inv(-magnitude + 2 * magnitude * uniform)


class RandomSampler:
    """Takes successive columns from `block`, uniform in [0, 1) with shape (worlds, columns)."""

    def __init__(self, block: Array) -> None:
        self._block = block
        self.used_column_count = 0

    def _take_columns(self, column_count: int) -> jax.Array:
        start, remaining_count = self.used_column_count, self._block.shape[1] - self.used_column_count
        if column_count > remaining_count:
            raise ValueError(f"Requested {column_count} random columns, but {remaining_count} remain.")
        self.used_column_count += column_count
        return self._block[:, start : start + column_count]

    def sample_uniform(self, column_count: int, low: Any = 0.0, high: Any = 1.0) -> jax.Array:
        """Return uniform samples in [low, high), with shape (worlds, column_count)."""
        return jnp.asarray(low + (high - low) * self._take_columns(column_count))

    def sample_symmetric(self, column_count: int, magnitude: Any) -> jax.Array:
        """Return uniform samples in ±`magnitude`, with shape (worlds, column_count)."""
        return self.sample_uniform(column_count, -magnitude, magnitude)

    def sample_bernoulli(self, probability: Any) -> jax.Array:
        """Return booleans that are true with `probability`, with shape (worlds,)."""
        return self.sample_uniform(1)[:, 0] < probability

    def sample_normal(self, column_count: int, std: Any) -> jax.Array:
        """Return zero-mean Gaussian samples, with shape (worlds, column_count)."""
        return jnp.asarray(std * 2**0.5 * self._take_inverse_error_columns(column_count))

    def _take_inverse_error_columns(self, column_count: int) -> jax.Array:
        return _invert_error_function(self._take_columns(column_count))


class SeededSampler(RandomSampler):
    """Generates its block inside compiled code, from a 32-bit `seed`."""

    def __init__(self, seed: jax.Array, world_count: int, column_count: int) -> None:
        key = jax.random.key(seed, impl="philox2x32")  # the fastest of JAX's generators on a CPU
        super().__init__(materialise(jax.random.uniform(key, (world_count, column_count))))
        # XLA vectorises this for the whole block, but not for a few columns inside their consumer.
        self._inverse_error_block = materialise(_invert_error_function(self._block))

    @override
    def _take_inverse_error_columns(self, column_count: int) -> jax.Array:
        self._take_columns(column_count)
        return self._inverse_error_block[:, self.used_column_count - column_count : self.used_column_count]


class _CountingSampler(RandomSampler):
    """A sampler with an unlimited number of columns, all zero."""

    def _take_columns(self, column_count: int) -> jax.Array:
        self.used_column_count += column_count
        return jnp.zeros((len(self._block), column_count), jnp.float32)


def count_random_columns(function: Callable[..., Any], world_count: int, *arguments: Any) -> int:
    """Return the number of columns that `function(sampler, *arguments)` takes. It is traced, and not run."""
    sampler = _CountingSampler(np.zeros((world_count, 0), np.float32))
    jax.eval_shape(lambda *traced: function(sampler, *traced), *arguments)
    return sampler.used_column_count
