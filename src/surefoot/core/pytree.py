"""Operations on pytrees whose arrays have shape (worlds, ...)."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array

KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
"""Compiler options, without which XLA removes the barriers of `materialise`. Physics is then ten times slower."""


@jax.jit
def _stack_on_device(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def stack_trees[Tree](trees: Sequence[Tree]) -> Tree:
    """Stack the leaves of `trees` along a new leading axis. GPU arrays stay on the GPU; others become NumPy arrays."""
    on_gpu = any(
        isinstance(leaf, jax.Array) and next(iter(leaf.devices())).platform != "cpu"
        for leaf in jax.tree.leaves(trees[-1])
    )
    tree: Tree = _stack_on_device(trees) if on_gpu else jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
    return tree


def select_by_mask[Tree](mask: jax.Array, if_true: Tree, if_false: Any) -> Tree:
    """Return `if_true` in the worlds where `mask`, shape (worlds,), is true, and `if_false` elsewhere."""
    selected: Tree = jax.tree.map(
        lambda true_leaf, false_leaf: jnp.where(mask.reshape(-1, *[1] * (true_leaf.ndim - 1)), true_leaf, false_leaf),
        if_true,
        if_false,
    )
    return selected


class PytreeFlattener[Tree]:
    """Converts pytrees with the structure of `template` to and from one float32 vector.

    Each array argument adds microseconds to a compiled call. Leaves are NumPy or JAX arrays, and integers must stay
    below 2²⁴.
    """

    def __init__(self, template: Tree) -> None:
        self._leaves, self._structure = jax.tree.flatten(template)
        self._end_offsets = np.cumsum([leaf.size for leaf in self._leaves])

    def flatten(self, tree: Tree) -> Array:
        """Return the leaves of `tree`, concatenated."""
        leaves = jax.tree.leaves(tree)
        array_module = jnp if any(isinstance(leaf, jax.Array) for leaf in leaves) else np
        return array_module.concatenate([leaf.ravel() for leaf in leaves], dtype=np.float32)

    def unflatten(self, vector: Array) -> Tree:
        """Return the pytree that `vector` was flattened from."""
        parts = zip(vector.__array_namespace__().split(vector, self._end_offsets[:-1]), self._leaves, strict=True)
        tree: Tree = jax.tree.unflatten(
            self._structure, [part.reshape(template.shape).astype(template.dtype) for part, template in parts]
        )
        return tree


def materialise[Tree](tree: Tree) -> Tree:
    """Stop XLA from recomputing the arrays of `tree` inside each of their consumers.

    It has an effect only in code that is compiled with `KEEP_BARRIERS`.
    """
    return jax.tree.map(lambda leaf: jax.lax.optimization_barrier(leaf) if isinstance(leaf, jax.Array) else leaf, tree)
