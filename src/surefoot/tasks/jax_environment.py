"""The batched environment for a pure JAX engine, in which a whole rollout is one compiled scan."""

import functools
import math
from typing import Any, ClassVar, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from surefoot.core.arrays import Array
from surefoot.core.environment_types import Policy, PolicyRollout, Timestep
from surefoot.core.hyperparameters import Hyperparameters
from surefoot.core.pytree import materialise
from surefoot.core.random import RandomSampler, SeededSampler, count_random_columns
from surefoot.core.sharding import REPLICATED, BackgroundCompilation, WorldSharding, get_world_spec, get_world_specs
from surefoot.physics.engine import ControlInput, Engine
from surefoot.tasks.closed_loop import step_closed_loop
from surefoot.tasks.curriculum import TerrainData
from surefoot.tasks.environment import Environment
from surefoot.tasks.task import Task, TaskState

type PhysicsState = Any
"""The pytree of a `PureEngine`, whose structure only that engine knows."""

_MIN_RESET_POOL_SIZE = 256


class _WorldState(NamedTuple):
    task: TaskState
    physics: PhysicsState
    reset_count: Array
    """(worlds,): how many entries of the reset pool each world has used."""


type _TickState = tuple[_WorldState, Array]
"""The state of the worlds, and the index of the tick in its control period."""


class _Constants(NamedTuple):
    """The arguments that do not change during a rollout."""

    reset_pool: PhysicsState
    terrain_data: TerrainData | None
    hyperparameters: Hyperparameters


class JaxEnvironment(Environment):
    """An `Environment` whose `engine` has the capability "pure_functions".

    Resets take consecutive entries from a pool of randomised worlds, which the host samples again between calls when
    half of it is used. `max_shard_count` is as for `WorldSharding`.
    """

    # The host's step is only called once, by `reset`.
    _host_compiler_options: ClassVar[dict[str, Any]] = {"xla_backend_optimization_level": 0}

    def __init__(
        self, task: Task, engine: Engine, terrain_data: TerrainData | None, max_shard_count: int | None = None
    ) -> None:
        super().__init__(task, engine, terrain_data)
        self.sharding = WorldSharding(self.world_count, max_shard_count)
        self._pure_engine = engine.as_pure_engine()
        self._pool_size = self.world_count * math.ceil(_MIN_RESET_POOL_SIZE / self.world_count)
        self._compiled_step = jax.jit(self._step_with_seed, compiler_options=self._pure_engine.compiler_options)
        self._compiled_rollouts: dict[Policy, BackgroundCompilation] = {}

    @override
    def reset(self, rng: np.random.Generator, staggered: bool = True) -> Timestep:
        timestep = super().reset(rng, staggered)
        self._copy_state_from_host(np.zeros(self.world_count, np.int32))
        self._sample_reset_pool(rng.integers(2**63))
        return timestep

    @override
    def step(self, raw_action: ArrayLike, rng: np.random.Generator) -> Timestep:
        constants = self._prepare_constants(rng)
        seed = rng.integers(2**32, dtype=np.uint32)
        arguments = self.sharding.copy_to_host((self._world_state, raw_action, seed, constants))
        self._world_state, timestep = self._compiled_step(*arguments)
        return timestep

    def compile_policy(
        self, policy: Policy, parameters: Any, policy_state: Any, timestep: Timestep, step_count: int
    ) -> PolicyRollout:
        """Start compiling `run_policy` for arguments of these shapes, and return the shapes of its result."""
        seeds = np.zeros((step_count, self.sharding.shard_count), np.uint32)
        constants = _Constants(self._reset_pool, self.terrain_data, self.hyperparameters)
        by_world, by_time_and_world = get_world_spec(0), get_world_spec(1)
        physics_specs = get_world_specs(self._world_state.physics, self._pure_engine.world_axis)
        state_specs = _WorldState(by_world, physics_specs, by_world)
        constant_specs = _Constants(physics_specs, REPLICATED, REPLICATED)
        compilation = self._compiled_rollouts[policy] = self.sharding.compile_function(
            functools.partial(self._scan_policy, policy),
            (self._world_state, seeds, constants, parameters, policy_state, timestep._replace(extras={})),
            (state_specs, by_time_and_world, constant_specs, REPLICATED, by_world, by_world),
            (state_specs, PolicyRollout(by_time_and_world, by_time_and_world, by_world, by_world)),
            self._pure_engine.compiler_options,
        )
        self.terrain_data, self.hyperparameters = self.sharding.copy_to_devices(constants[1:], REPLICATED)
        return compilation.output_shapes[1]

    def run_policy(
        self,
        policy: Policy,
        parameters: Any,
        policy_state: Any,
        timestep: Timestep,
        step_count: int,
        rng: np.random.Generator,
    ) -> PolicyRollout:
        """Take `step_count` steps from `timestep`. Call `compile_policy` first."""
        constants = self._prepare_constants(rng)
        seeds = rng.integers(2**32, size=(step_count, self.sharding.shard_count), dtype=np.uint32)
        self._world_state, rollout = self._compiled_rollouts[policy](
            self._world_state, seeds, constants, parameters, policy_state, timestep._replace(extras={})
        )
        return rollout

    @override
    def get_snapshot(self) -> dict[str, Any]:
        self.state, physics_state, reset_count = jax.device_get(self._world_state)
        self._pure_engine.set_physics_state(physics_state)
        return super().get_snapshot() | {"reset_pool_seed": self._reset_pool_seed, "reset_count": reset_count}

    @override
    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        super().restore_snapshot(snapshot)
        self._copy_state_from_host(snapshot["reset_count"])
        self._sample_reset_pool(snapshot["reset_pool_seed"])

    def _copy_state_from_host(self, reset_count: np.ndarray) -> None:
        self._world_state = _WorldState(self.state, self._pure_engine.get_physics_state(), reset_count)

    def _sample_reset_pool(self, seed: np.int64) -> None:
        self._reset_pool_seed, rng = seed, np.random.default_rng(int(seed))
        pool = self._pure_engine.sample_reset_pool(rng, self._pool_size, self._get_reset_transform(rng))
        self._reset_pool = self.sharding.copy_to_devices(pool, get_world_specs(pool, self._pure_engine.world_axis))

    def _prepare_constants(self, rng: np.random.Generator) -> _Constants:
        """Resample the reset pool if any shard has used half of its entries, and return the arguments of a call."""
        shard_count, reset_count = self.sharding.shard_count, np.asarray(self._world_state.reset_count)
        if 2 * reset_count.reshape(shard_count, -1).sum(axis=1).max() >= self._pool_size // shard_count:
            self._sample_reset_pool(rng.integers(2**63))
            self._world_state = self._world_state._replace(reset_count=np.zeros_like(reset_count))
        return _Constants(self._reset_pool, self.terrain_data, self.hyperparameters)

    def _count_step_columns(self) -> int:
        counts = self.random_column_counts
        tick_column_count = counts.continuation + self._pure_engine.noise_column_count
        return counts.start + self.task.controller.ticks_per_period * tick_column_count + counts.finish

    def _step_with_seed(
        self, state: _WorldState, raw_action: jax.Array, seed: jax.Array, constants: _Constants
    ) -> tuple[_WorldState, Timestep]:
        sampler = SeededSampler(seed, self.world_count, self._count_step_columns())
        return self._step_worlds(state, raw_action, sampler, constants)

    def _scan_policy(
        self,
        policy: Policy,
        state: _WorldState,
        seeds: jax.Array,
        constants: _Constants,
        parameters: Any,
        policy_state: Any,
        timestep: Timestep,
    ) -> tuple[_WorldState, PolicyRollout]:
        """Run one shard. `seeds` has shape (steps, 1)."""
        world_count = len(state.reset_count)
        column_count = count_random_columns(policy, world_count, parameters, policy_state, timestep)
        column_count += self._count_step_columns()

        def run_step(carry: tuple[_WorldState, Any, Timestep], seed: jax.Array) -> tuple[Any, Any]:
            state, policy_state, timestep = carry
            sampler = SeededSampler(seed, world_count, column_count)
            action, policy_state, policy_output = policy(sampler, parameters, policy_state, timestep)
            state, timestep = self._step_worlds(state, action, sampler, constants)
            return (state, policy_state, timestep._replace(extras={})), (policy_output, timestep)

        (state, policy_state, timestep), (policy_outputs, timesteps) = jax.lax.scan(
            run_step, (state, policy_state, timestep), seeds[:, 0]
        )
        return state, PolicyRollout(policy_outputs, timesteps, timestep, policy_state)

    def _reset_worlds(self, state: _WorldState, reset_pool: PhysicsState) -> _WorldState:
        """Give each world that needs a reset the next unused entry of `reset_pool`."""
        engine, needs_reset, curriculum_state = self._pure_engine, state.task.needs_reset, state.task.curriculum_state
        spawn_poses = curriculum_state.spawn_pose if curriculum_state else None

        def reset_from_pool() -> PhysicsState:
            pool_indices = state.reset_count.sum() + jnp.cumsum(needs_reset) - 1
            initial_state = jax.tree.map(
                lambda leaf: jnp.take(leaf, pool_indices, engine.world_axis, mode="wrap"), reset_pool
            )
            return engine.reset_physics_state(state.physics, needs_reset, initial_state, spawn_poses)

        physics_state = jax.lax.cond(needs_reset.any(), reset_from_pool, lambda: state.physics)
        return _WorldState(state.task, physics_state, state.reset_count + needs_reset)

    # By default, a GPU rounds the inputs of matrix products to three significant digits.
    @jax.default_matmul_precision("highest")
    def _step_worlds(
        self, state: _WorldState, raw_action: jax.Array, sampler: RandomSampler, constants: _Constants
    ) -> tuple[_WorldState, Timestep]:
        task, engine, tick_count = self.task, self._pure_engine, self.task.controller.ticks_per_period
        shared_arguments = constants.terrain_data, constants.hyperparameters
        tick_shape = (len(raw_action), tick_count)
        continuation_count, noise_count = self.random_column_counts.continuation, engine.noise_column_count
        tick_blocks = sampler.sample_uniform(tick_count * continuation_count).reshape(*tick_shape, continuation_count)
        tick_noise = sampler.sample_normal(tick_count * noise_count, 1.0).reshape(*tick_shape, noise_count)

        def start_step(tick_state: _TickState) -> tuple[_TickState, ControlInput]:
            state, tick_index = tick_state
            task_state, control_input = task.start_step(state.task, raw_action, sampler, *shared_arguments)
            return (state._replace(task=task_state), tick_index), control_input

        def continue_step(tick_state: _TickState) -> tuple[_TickState, ControlInput]:
            state, tick_index = tick_state
            robot_state = engine.read_physics_state(state.physics)
            tick_sampler = RandomSampler(tick_blocks[:, tick_index - 1])
            task_state, control_input = task.continue_step(state.task, robot_state, tick_sampler, *shared_arguments)
            return (state._replace(task=task_state), tick_index), control_input

        def step_physics(tick_state: _TickState, control_input: ControlInput) -> _TickState:
            state, tick_index = tick_state
            physics_state = engine.step_physics_state(state.physics, control_input, tick_noise[:, tick_index])
            return state._replace(physics=physics_state), tick_index + 1

        state, _ = step_closed_loop(
            (state, jnp.int32(0)),
            start_step,
            step_physics,
            tick_count=tick_count,
            intermediate_control=continue_step,
            is_traced=True,
        )
        state = self._reset_worlds(state, constants.reset_pool)
        robot_state = materialise(engine.read_physics_state(state.physics))
        task_state, timestep = task.finish_step(state.task, robot_state, sampler, *shared_arguments)
        return state._replace(task=task_state), timestep
