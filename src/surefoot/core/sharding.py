"""Divides the worlds among CPU cores, and compiles functions of them in the background."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from surefoot.core.cpu_count import count_allowed_cores

_AXIS_NAME = "worlds"
_MIN_WORLDS_PER_SHARD = 64  # with fewer, the overhead of each kernel exceeds the gain
# Each shard has its own core, so a matrix product must not use the threads of the others.
_CPU_COMPILER_OPTIONS = {"xla_cpu_multi_thread_eigen": False, "xla_cpu_experimental_ynn_fusion_type": ""}

REPLICATED: Any = PartitionSpec()
"""The partition specification that replicates an array, or all arrays of a subtree, on every shard."""


def get_world_specs(tree: Any, world_axis: int) -> Any:
    """Return the specification that splits each array of `tree` along `world_axis`, which may be negative."""
    return jax.tree.map(lambda leaf: get_world_spec(world_axis % leaf.ndim), tree)


def get_world_spec(world_axis: int) -> Any:
    """Return the specification that splits all arrays of a pytree along a non-negative `world_axis`."""
    return PartitionSpec(*[None] * world_axis, _AXIS_NAME)


class BackgroundCompilation:
    """A function that is compiled in a thread. The first call waits for it, and `output_shapes` does not."""

    def __init__(self, lowered: jax.stages.Lowered, compiler_options: Mapping[str, Any]) -> None:
        self.output_shapes = lowered.out_info
        executor = ThreadPoolExecutor(1)  # Python joins its thread at exit, which XLA's compiler needs
        self._executable = executor.submit(lowered.compile, dict(compiler_options))
        executor.shutdown(wait=False)

    def __call__(self, *arguments: Any) -> Any:
        """Call the function, with arguments of the shapes that it was compiled for."""
        return self._executable.result()(*arguments)


def _list_shard_devices() -> list[Any]:
    default_device = jax.device_put(0).device
    return jax.local_devices(backend="cpu") if default_device.platform == "cpu" else [default_device]


def select_shard_count(world_count: int, max_shard_count: int | None = None, minibatch_size: int | None = None) -> int:
    """Return the largest number of shards that divides `world_count` and any `minibatch_size`.

    It is at most the number of devices, and `max_shard_count`, whose default is the number of allowed cores.
    """
    device_count = len(_list_shard_devices())
    max_count = min(device_count, max_shard_count or count_allowed_cores(), world_count // _MIN_WORLDS_PER_SHARD)
    common_divisor = math.gcd(world_count, minibatch_size or world_count)
    return max((count for count in range(1, max_count + 1) if common_divisor % count == 0), default=1)


class WorldSharding:
    """A partition of `world_count` worlds into equal shards, one on each CPU device. On a GPU there is one shard.

    The arguments are those of `select_shard_count`.
    """

    def __init__(self, world_count: int, max_shard_count: int | None = None) -> None:
        devices = _list_shard_devices()
        self.is_on_cpu: bool = devices[0].platform == "cpu"
        self.shard_count = select_shard_count(world_count, max_shard_count)
        self._mesh = Mesh(devices[: self.shard_count], (_AXIS_NAME,))

    def _get_shardings(self, specs: Any) -> Any:
        return jax.tree.map(lambda spec: NamedSharding(self._mesh, spec), specs)

    def copy_to_devices[Tree](self, tree: Tree, specs: Any) -> Tree:
        """Return `tree` on the devices, partitioned by `specs`, so that later calls do not transfer it."""
        return jax.device_put(tree, self._get_shardings(specs) if self.shard_count > 1 else None)

    def copy_to_host[Tree](self, tree: Tree) -> Tree:
        """Return `tree` as host arrays, for a function that is not sharded. With one shard, return it unchanged."""
        return jax.device_get(tree) if self.shard_count > 1 else tree

    def compute_mean[Tree](self, tree: Tree) -> Tree:
        """Return the mean of `tree` over the shards. Call it inside a function that `compile_function` compiles."""
        if self.shard_count == 1:
            return tree
        vector, unflatten = ravel_pytree(tree)  # each collective operation synchronises the threads
        return unflatten(jax.lax.pmean(vector, _AXIS_NAME))

    def divide_computation[Tree](self, function: Callable[[], Tree]) -> Tree:
        """Return the result of `function`, which must be the same in every shard. Each leaf is computed by one shard.

        Call it inside a function that `compile_function` compiles. XLA removes the work that a shard does not use.
        """
        if self.shard_count == 1:
            return function()
        traced_function = jax.jit(function)
        shapes, structure = jax.tree.flatten(jax.eval_shape(traced_function))
        element_counts, shard_indices = np.zeros(self.shard_count), {}
        for leaf_index in np.argsort([-shape.size for shape in shapes], stable=True):
            shard_indices[leaf_index] = element_counts.argmin()
            element_counts[shard_indices[leaf_index]] += shapes[leaf_index].size

        def compute_assigned_leaves(shard_index: int) -> list[jax.Array]:
            leaves = enumerate(jax.tree.leaves(traced_function()))
            return [leaf if shard_indices[index] == shard_index else jnp.zeros_like(leaf) for index, leaf in leaves]

        branches = [partial(compute_assigned_leaves, shard_index) for shard_index in range(self.shard_count)]
        vector, unflatten = ravel_pytree(jax.lax.switch(jax.lax.axis_index(_AXIS_NAME), branches))
        return structure.unflatten(unflatten(jax.lax.psum(vector, _AXIS_NAME)))

    def compile_function(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        input_specs: tuple[Any, ...],
        output_specs: Any,
        compiler_options: Mapping[str, Any] | None = None,
    ) -> BackgroundCompilation:
        """Start compiling `function`, which each shard runs on its own worlds.

        Args:
            function: A pure function.
            arguments: Arrays or shapes like those of the calls, with all the worlds.
            input_specs: For each argument, `REPLICATED` or the result of `get_world_spec` or `get_world_specs`.
            output_specs: The same for the result.
            compiler_options: Options for XLA on a CPU.
        """
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arguments)
        options = {**_CPU_COMPILER_OPTIONS, **(compiler_options or {})} if self.is_on_cpu else {}
        if self.shard_count == 1:
            return BackgroundCompilation(jax.jit(function).lower(*shapes), options)
        sharded = jax.shard_map(
            function, mesh=self._mesh, in_specs=input_specs, out_specs=output_specs, check_vma=False
        )
        return BackgroundCompilation(
            jax.jit(sharded, in_shardings=self._get_shardings(input_specs)).lower(*shapes), options
        )
