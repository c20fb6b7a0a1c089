"""Divides a rollout into minibatches, and computes the gradient of each."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

# The activations of this many samples fit into a core's L2 cache.
_MAX_BLOCK_SIZE = 128
_MIN_ACCUMULATED_BLOCK_SIZE = 64


@dataclass(frozen=True, kw_only=True)
class MinibatchPlan:
    """Shuffles `item_count` items in blocks of `block_size` consecutive ones.

    `minibatch_count` must divide the number of blocks, so that each item is used once in each epoch. Consecutive
    samples of a rollout come from different worlds, so they are as independent as shuffled ones.
    """

    item_count: int
    minibatch_count: int
    epoch_count: int
    block_size: int = 1
    accumulates_blocks: bool = False
    """Whether a minibatch's gradient is summed over one block at a time."""

    @classmethod
    def from_sample_count(cls, sample_count: int, minibatch_count: int, epoch_count: int, is_on_cpu: bool) -> Self:
        """Return the fastest plan for `sample_count` samples."""
        block_size = math.gcd(sample_count // minibatch_count, _MAX_BLOCK_SIZE)
        return cls(
            item_count=sample_count,
            minibatch_count=minibatch_count,
            epoch_count=epoch_count,
            block_size=block_size,
            accumulates_blocks=is_on_cpu and block_size >= _MIN_ACCUMULATED_BLOCK_SIZE,
        )

    def sample_indices(self, rng: np.random.Generator) -> np.ndarray:
        """Return one row of block indices for each gradient step."""
        block_count = self.item_count // self.block_size
        epochs = [rng.permutation(block_count).reshape(self.minibatch_count, -1) for _ in range(self.epoch_count)]
        return np.concatenate(epochs).astype(np.int32)

    def compute_minibatch_mean[Data](self, function: Callable[[Data], Any], dataset: Data, indices: jax.Array) -> Any:
        """Return `function`, which averages over its items, of the minibatch that a row of `sample_indices` selects."""
        blocks = jax.tree.map(lambda array: array.reshape(-1, self.block_size, *array.shape[1:]), dataset)
        if not self.accumulates_blocks:
            selected = jax.tree.map(lambda array: array.at[indices].get(mode="promise_in_bounds"), blocks)
            return function(jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), selected))

        @jax.jit  # so that it is traced once for both uses
        def evaluate_block(index: jax.Array) -> Any:
            return function(jax.tree.map(lambda array: array[index], blocks))

        def add_block(total: Any, index: jax.Array) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, evaluate_block(index)), None

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate_block, indices[0]))
        return jax.tree.map(lambda total: total / len(indices), jax.lax.scan(add_block, zeros, indices)[0])
